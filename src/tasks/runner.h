#pragma once

#include "graph/feed.h"

namespace lockstep {

// The model with its weights, as a task sees it. Ranks may use it as often as each likes.
class Runner {
 public:
  virtual ~Runner() = default;

  // The most that one run can take.
  virtual const Sizes& capacity() const = 0;
  // Runs what was recorded in Mode::generating.
  virtual void run(Feed feed) = 0;

  // Results of the last run or evaluation. A score that is not finite is an error.
  // The leading columns of every row that ops::logits kept under `name`.
  virtual std::vector<float> scores(const std::string& name, int64_t columns) = 0;
  // Those of ops::choose_tokens.
  virtual std::vector<int32_t> chosen_tokens() = 0;
  // With `ranked`. A banned token's is -infinity.
  virtual std::vector<float> chosen_scores() = 0;
};

}  // namespace lockstep
