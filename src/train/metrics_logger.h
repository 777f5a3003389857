#pragma once

#include "checkpoint/run_state.h"
#include "formats/event_file.h"
#include "profile/gpu_sensors.h"
#include "runtime/replica.h"
#include "train/records.h"

namespace lockstep {

// What a run records as it goes: metrics.jsonl, ranks.jsonl and tensorboard/. Rank 0 writes them,
// and the methods are collective.
class MetricsLogger {
 public:
  // Forgets what was recorded after `state` was saved, so that each step stands once.
  MetricsLogger(const fs::path& output, Replica& replica, const RunState& state,
                int64_t total_steps);

  // `busy_seconds` is this rank's time for the step, without its waits for the others.
  void add(const StepRecord& record, double busy_seconds);
  void add(const EvalRecord& record);

  // For the progress line, as of the last record of the ranks. It is not collective.
  const std::string& gpu_summary() const { return gpu_summary_; }

 private:
  void add_ranks(int64_t step);
  OrderedJson gather_gpu_readings();

  struct Files {
    GrowingFile metrics;
    GrowingFile ranks;
    EventFile events;
  };

  Replica& replica_;
  fs::path output_;
  int64_t first_step_;
  int64_t total_steps_;
  std::optional<Files> files_;
  std::optional<GpuSensors> sensors_;
  std::string gpu_summary_;
  // Since the last record of the ranks.
  double busy_seconds_ = 0;
  double steps_ = 0;
};

}  // namespace lockstep
