#include "job/self_launch.h"

#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "comm/launcher.h"
#include "core/error.h"
#include "core/log.h"
#include "job/signals.h"
#include "kernels/device.h"

namespace lockstep {
namespace {

using Words = std::vector<std::string>;

// The bundle starts the loader as the program, and passes its launcher as argv[0].
bool is_own_loader() { return getauxval(AT_BASE) == 0; }

// The ranks share out the cores themselves, so mpirun is told neither to count nor to bind them.
Words mpirun_command(char** argv, int ranks) {
  std::error_code unreadable;
  const std::string program = std::filesystem::read_symlink(own_program(), unreadable);
  Words words = {"mpirun", "-n", std::to_string(ranks), "--bind-to", "none", "--oversubscribe"};
  if (geteuid() == 0) words.emplace_back("--allow-run-as-root");
  words.emplace_back(is_own_loader() || unreadable ? argv[0] : program);
  for (char** word = argv + 1; *word != nullptr; ++word) words.emplace_back(*word);
  return words;
}

[[noreturn]] void become_mpirun(Words words) {
  setpgid(0, 0);  // out of reach of the terminal's Ctrl-C, on which mpirun would kill the ranks
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  std::signal(SIGUSR1, SIG_IGN);  // until mpirun is ready to forward it
  std::signal(SIGTTOU, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);

  setenv("OMPI_MCA_orte_execute_quiet", "1", 0);  // --quiet, which Open MPI 5 would refuse
  words.insert(words.begin() + 1, {"--stdin", "none"});
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  execvp(pointers[0], pointers.data());
  log::always(fmt::format("error: several ranks need Open MPI's mpirun on the PATH: {}",
                          std::strerror(errno)));
  _exit(static_cast<int>(ExitCode::bad_input));
}

// mpirun answers TERM and INT by killing its ranks within a second or two, too soon for a
// checkpoint. So this process stays, and hands them on as USR1. Returns mpirun's wait status.
int supervise(pid_t mpirun, const sigset_t& signals, bool& interrupted) {
  const timespec second{.tv_sec = 1};
  bool stopping = stop::requested();
  int status = 0;
  while (waitpid(mpirun, &status, WNOHANG) == 0) {
    const int signal = sigtimedwait(&signals, nullptr, &second);
    if (signal == SIGINT && stopping) {
      interrupted = true;
      kill(mpirun, SIGTERM);
    } else if (signal == SIGTSTP || signal == SIGCONT) {
      kill(mpirun, signal);
      if (signal == SIGTSTP) raise(SIGSTOP);
    } else if (signal == SIGINT || signal == SIGTERM || signal == SIGUSR1) {
      if (signal == SIGINT) log::always("stopping with a checkpoint; Ctrl-C again ends at once");
      stopping = true;
    }
    // Again and again, because a request is lost while the ranks have not started.
    if (stopping && signal != SIGCHLD) kill(mpirun, SIGUSR1);
  }
  return status;
}

ExitCode run_under_mpirun(const Words& command) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGUSR1, SIGTSTP, SIGCONT}) {
    sigaddset(&signals, signal);
  }
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  launcher::forget_slurm();
  // One machine: skip the search for network cards.
  setenv("OMPI_MCA_pml", "ob1", 0);
  setenv("OMPI_MCA_btl", "self,vader", 0);

  const pid_t mpirun = fork();
  if (mpirun == 0) become_mpirun(command);
  if (mpirun < 0) {
    log::always(fmt::format("error: cannot start mpirun: {}", std::strerror(errno)));
    return ExitCode::failure;
  }
  bool interrupted = false;
  const int status = supervise(mpirun, signals, interrupted);
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  for (const ExitCode ours :
       {ExitCode::done, ExitCode::bad_input, ExitCode::failure, ExitCode::stopped}) {
    if (code == static_cast<int>(ours)) return ours;
  }
  if (!interrupted) {
    log::always(fmt::format("mpirun ended with code {}. To see its own messages, run: {}", code,
                            launcher::quoted_command(command)));
  }
  return ExitCode::failure;
}

}  // namespace

std::string own_program() { return is_own_loader() ? program_invocation_name : "/proc/self/exe"; }

void launch_ranks(char** argv, int ranks, std::string_view device) {
  const bool alone = !launcher::is_present();
  const int gpus = alone && ranks == 0 && device != "cpu" ? visible_gpus().count : 0;
  const int count = std::max({ranks, gpus, 1});
  launcher::expect_ranks(ranks, count);
  if (!alone || count == 1 || !launcher::refusal_before_start(argv).empty()) return;
  std::exit(static_cast<int>(run_under_mpirun(mpirun_command(argv, count))));
}

}  // namespace lockstep
