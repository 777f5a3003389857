#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "comm/world.h"
#include "core/progress.h"
#include "core/stopwatch.h"

// What the benchmarks that run as a job share.
namespace lockstep::bench {

// Bytes a second, at the best of three.
inline double best_rate(int64_t bytes, const std::function<void()>& work) {
  double fastest = INFINITY;
  for (int run = 0; run < 3; ++run) {
    const Stopwatch clock;
    work();
    fastest = std::min(fastest, clock.seconds());
    progress::beat();
  }
  return static_cast<double>(bytes) / fastest;
}

// Times `work`, which handles so many bytes, and gives its rate as a share of `ceiling`.
inline void time_against(benchmark::State& state, double ceiling, int64_t bytes,
                         const std::function<void()>& work) {
  const Stopwatch clock;
  for ([[maybe_unused]] auto _ : state) {
    work();
    progress::beat();
  }
  const double rate = static_cast<double>(bytes * state.iterations()) / clock.seconds();
  state.counters["MB/s"] = rate / 1e6;
  state.counters["ceiling_MB/s"] = ceiling / 1e6;
  state.counters["percent_of_ceiling"] = 100 * rate / ceiling;
}

// Rank 0 reports. Iteration counts must be fixed, so that all ranks issue the same collectives.
inline void run_benchmarks(const World& world) {
  class Silence : public benchmark::BenchmarkReporter {
    bool ReportContext(const Context& /*context*/) override { return true; }
    void ReportRuns(const std::vector<Run>& /*runs*/) override {}
  } silence;
  benchmark::RunSpecifiedBenchmarks(world.rank() == 0 ? nullptr : &silence);
}

}  // namespace lockstep::bench
