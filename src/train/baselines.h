#pragma once

#include "comm/agreement.h"
#include "data/sharing.h"
#include "runtime/transfer.h"

namespace lockstep {

// Gives data sets the numbers of Task::baselines. The starting model scores each example once,
// before the weights change, so no second copy of them is ever in memory. All of it is collective.
class Baselines {
 public:
  // With a `folder` they are kept there, under a name that follows from the rows and the model's
  // facts, and a later launch scores only what is missing.
  Baselines(Replica& replica, std::function<Source()> starting_weights, fs::path folder = {},
            const std::vector<Fact>& definition = {}, WantsStop wants_stop = {});

  // Both return false if they were stopped. The second takes only the examples of those steps.
  bool fill(Dataset& data);
  bool fill(Dataset& data, const Sampler& sampler, int64_t first_step, int64_t last_step);

  bool has_loaded_weights() const { return has_loaded_weights_; }

 private:
  std::vector<float> read(const fs::path& file, int64_t examples) const;
  bool score(const Dataset& data, const Sampler& sampler, const std::vector<int64_t>& steps,
             std::vector<float>& values);

  Replica& replica_;
  std::function<Source()> starting_weights_;
  fs::path folder_;
  uint64_t model_digest_ = 0;
  WantsStop wants_stop_;
  bool has_loaded_weights_ = false;
};

}  // namespace lockstep
