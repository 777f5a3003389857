#pragma once

namespace lockstep {

// While MPI starts, a TERM goes to the watchdog, which sees the launcher out.
void report_early_termination();
// From now on a crash, an uncaught exception on any thread, or a TERM or INT that nothing listens
// for is reported through the watchdog.
void report_fatal_events(int rank);
// Once the watchdog has gone, a crash has its usual effect again.
void stop_reporting_fatal_events();

}  // namespace lockstep
