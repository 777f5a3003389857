#pragma once

#include "checkpoint/run_state.h"
#include "job/stragglers.h"
#include "runtime/replica.h"
#include "train/audit.h"
#include "train/loader.h"
#include "train/records.h"

namespace lockstep {

// Takes training steps. Everything that it decides, it decides from values reduced over all ranks.
class Stepper {
 public:
  Stepper(const Deck& deck, Replica& replica, const Dataset& data, int64_t model_width,
          RunState& state);

  struct Outcome {
    StepRecord record;
    double busy_seconds = 0;  // this rank's, without its waits for the others
    double flops = 0;         // this rank's
    bool stop = false;        // some rank wants to
    bool save = false;        // likewise
    std::string failure;      // if the run cannot go on, why
  };
  // Collective. `wants_stop` is asked as late as can be.
  Outcome step(const std::function<bool()>& wants_stop, bool wants_save);
  // Collective, on the last step's data.
  AuditFinding audit();

  int64_t total_steps() const { return total_steps_; }

 private:
  Totals compute(const Batch& batch, const StepInfo& step_info, Routing& routing);
  void notice_starving(double seconds_reading, double seconds);
  std::string handle_overflow(const StepRecord& record, const Batch& batch,
                              const StepInfo& step_info);

  const Deck& deck_;
  Replica& replica_;
  int64_t model_width_;
  RunState& state_;
  int64_t total_steps_;
  Counts discards_;
  DataLoader loader_;
  LossScaler scaler_;
  std::map<int, Stragglers> stragglers_;  // by each stage's first rank
  double seconds_ = 0;                    // since the last look at this rank's waits for data
  double seconds_reading_ = 0;
};

}  // namespace lockstep
