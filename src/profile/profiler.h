#pragma once

#include "deck/deck.h"
#include "runtime/replica.h"

namespace lockstep {

// train.profile: times the first steps of a launch, and writes profile.txt, profile.json and
// trace.json. Its methods are collective, and do nothing if the deck does not ask for a profile.
class Profiler {
 public:
  Profiler(const Deck& deck, Replica& replica);

  void begin_step(int64_t step);
  void end_step(double model_flops);
  // Writes what there is, if the run ends before all the steps were timed.
  void finish();

 private:
  const Deck& deck_;
  Replica& replica_;
  bool active_;
  std::vector<TimedStep> steps_;
};

}  // namespace lockstep
