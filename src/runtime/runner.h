#pragma once

#include "runtime/replica.h"
#include "tasks/generation.h"

namespace lockstep {

// Under ZeRO 3 no rank can run the model alone. So before each run the ranks count who wants one,
// and those that are done keep handing out their weights until all are.
class ReplicaRunner final : public Runner {
 public:
  explicit ReplicaRunner(Replica& replica) : replica_(replica) {}

  void evaluate(const Feed& feed);
  void run(const Feed& feed) override;
  std::vector<float> scores(const std::string& name, int64_t columns) override;
  // Collective: this rank has no more runs for now.
  void finish();

 private:
  bool any_rank_runs(bool this_one);

  Replica& replica_;
  Sizes sizes_;  // of the last run
};

}  // namespace lockstep
