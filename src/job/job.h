#pragma once

#include <functional>

#include "comm/world.h"
#include "core/error.h"

namespace lockstep {

// Runs a command's body as one rank of a job, and returns the process's exit code. Once per
// process. It checks the launch, starts MPI under a deadline, and keeps a watchdog on all ranks.
//
// - If the body returns, or throws a SharedError, it must do so on all ranks. They leave in order.
// - Any other exception, a fatal signal or a stall is printed once, with rank, host and step, and
//   ends all ranks: with 2 for an InputError, else with 3.
//
// Do not call it inside a try block. An exception that nothing catches is reported before any
// destructor runs, and a destructor that frees a stuck GPU's memory would never return.
//
// `argv` is main's, for the messages that show a command that would work. --local_rank is refused
// here, so a parser that runs earlier must let it through.
int run_job(char** argv, const std::function<ExitCode(World&)>& body);

}  // namespace lockstep
