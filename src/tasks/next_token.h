#pragma once

#include "tasks/task.h"

namespace lockstep {

// What the tasks share in which a decoder predicts each labelled token from those before it.
class NextTokenTask : public Task {
 public:
  explicit NextTokenTask(const TaskSetup& setup);

  int64_t count_targets(const Example& example) const override;
  void reserve(Sizes& capacity, Mode mode) const override;
  void build(Graph& graph) const override;
  Feed pack(std::span<const Drawn> examples) const override;
  int64_t context_length() const override;

 protected:
  // For the rows that are scored.
  Head next_words(Graph& graph) const;
  // The tokens that follow each prompt, given its request. They take its last type.
  std::vector<std::vector<int32_t>> go_on(std::span<const Prompt> prompts,
                                          std::span<const GenerationRequest> requests,
                                          Runner& runner) const;

 private:
  const Decoder& model_;
};

}  // namespace lockstep
