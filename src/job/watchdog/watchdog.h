#pragma once

#include <string>

#include "comm/world.h"
#include "core/error.h"

// A thread in every rank that sends heartbeats to two monitors (monitor.h), and ends the process on
// their order. While it has no monitor, it keeps the deadline itself. Only run_job drives it.
namespace lockstep::watchdog {

void start();
// On all ranks together, once MPI is up.
void connect(World& world);
// After MPI has ended.
void finish();

void set_timeout(double seconds);
double timeout();
void set_folder(const std::string& folder);
std::string folder();

// Has the cause printed, once however many ranks fail, and ends the job. For any thread.
[[noreturn]] void fail(ExitCode code, const std::string& cause);
// The same for a signal handler, but it returns.
void report_signal(int signal);

}  // namespace lockstep::watchdog
