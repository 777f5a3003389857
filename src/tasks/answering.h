#pragma once

#include "models/encoder_decoder.h"
#include "tasks/task.h"

namespace lockstep {

// What the tasks share in which an encoder reads an example's rows, each apart, and a decoder sees
// them all while it writes an answer.
class AnsweringTask : public Task {
 public:
  explicit AnsweringTask(const TaskSetup& setup);

  void build(Graph& graph) const override;
  Feed pack(std::span<const Drawn> examples) const override;
  bool generates_to_score() const override { return true; }

 protected:
  // The rows for the encoder.
  virtual Example source_of(const Example& example) const { return example; }
  // With its end token.
  virtual std::span<const int32_t> answer_of(const Drawn& drawn) const = 0;

  const EncoderDecoder& model() const { return model_; }
  // For `reserve`, once extents::answer_tokens and longest_answer have training's capacities. So
  // many answers of `request` are written at once.
  void reserve_answers(Sizes& capacity, int64_t at_once, const GenerationRequest& request) const;
  GenerationRequest request_for(int64_t max_tokens, DecodingRules rules) const {
    return {.prompt = start_, .max_tokens = max_tokens, .rules = std::move(rules)};
  }

  // For the examples that were just evaluated, whose keys and values the model still has.
  std::vector<std::vector<int32_t>> answer(const Evaluated& done, const GenerationRequest& request,
                                           Runner& runner) const;
  // A prompt's example has only its source. Each is encoded once.
  std::vector<std::vector<int32_t>> answer(std::span<const Prompt> prompts,
                                           const GenerationRequest& request, Runner& runner) const;

 private:
  Feed pack_evaluated(std::span<const Drawn> examples) const;
  std::vector<std::vector<int32_t>> write(Feed sources, std::span<const GenerationRequest> requests,
                                          Runner& runner) const;

  const EncoderDecoder& model_;
  const std::array<int32_t, 1> start_{model_.start_token()};
};

}  // namespace lockstep
