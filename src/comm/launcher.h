#pragma once

#include <string>
#include <vector>

// What the environment says of whoever started this process, and whether that can work.
namespace lockstep::launcher {

bool under_mpirun();
// Whether mpirun, or srun with PMIx, started this process.
bool is_present();
// The rank that any launcher, even one that MPI cannot use, takes this process for. For messages
// from before MPI is up.
int presumed_rank();

// Notes how many ranks the user asked for (0: no number given), and how many would be started here.
void expect_ranks(int requested, int available);

// Why MPI must not even be started, with the command that would work; or nothing.
std::string refusal_before_start(char** argv);
// Throws an InputError if the environment or --ranks promised another number of ranks.
void check_size(char** argv, int size);

// For ranks that belong on this machine alone. Open MPI would spread them over a Slurm allocation,
// or insist on Slurm's PMIx. What Slurm says of GPUs stays.
void forget_slurm();

// When a node is cut off, mpirun waits for its daemon there until TCP gives up, and the daemon for
// mpirun. This kills whichever of the two started this rank, unless it ends within 2.5 s.
void end_if_it_lingers();

// mpirun pipes its ranks' output. If its own goes to a terminal, this tells the log its width.
void inherit_terminal();

// As one would type it in a shell.
std::string quoted_command(std::vector<std::string> words);

}  // namespace lockstep::launcher
