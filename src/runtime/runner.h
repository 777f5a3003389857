#pragma once

#include "runtime/replica.h"
#include "tasks/runner.h"

namespace lockstep {

// Under ZeRO 3 no rank can run the model alone. So before each run the ranks count who wants one,
// and those that are done keep handing out their weights until all are.
class ReplicaRunner final : public Runner {
 public:
  explicit ReplicaRunner(Replica& replica) : replica_(replica) {}

  void evaluate(const Feed& feed);
  const Sizes& capacity() const override { return replica_.plan().graph.settings().capacity; }
  void run(Feed feed) override;
  std::vector<float> scores(const std::string& name, int64_t columns) override;
  std::vector<int32_t> chosen_tokens() override;
  std::vector<float> chosen_scores() override;
  // Collective: this rank has no more runs for now.
  void finish();

 private:
  // In the next run, where ranks need each other for it; else this one's.
  int64_t most_tokens_of_any_rank(int64_t own);
  Tensor result(const std::string& name) const;
  [[noreturn]] void refuse_scores() const;

  Replica& replica_;
  Sizes sizes_;  // of the last run
};

}  // namespace lockstep
