#pragma once

#include <string>

#include "comm/world.h"
#include "core/error.h"

// A thread in every rank that sends heartbeats to two monitors (monitor.h), and ends the process on
// their order. While it has no monitor, it keeps the deadline itself. run_job starts and ends it.
namespace lockstep::watchdog {

void start();
// On all ranks together, once MPI is up.
void connect(World& world);
// After MPI has ended.
void finish();

// Seconds without progress; 120 until set, on all ranks. Set before run_job, it bounds MPI's start.
void set_timeout(double seconds);
double timeout();
// Where a failure leaves its record. Set it only once the folder is this job's to change.
void set_folder(const std::string& folder);
std::string folder();

// Has the cause printed, once however many ranks fail, and ends the job. For any thread.
[[noreturn]] void fail(ExitCode code, const std::string& cause);
// The same for a signal handler, but it returns.
void report_signal(int signal);

}  // namespace lockstep::watchdog
