#pragma once

#include "tasks/packing.h"
#include "tasks/task.h"

namespace lockstep {

// What the tasks share in which a model scores some of its tokens, each by its own label.
class LabelTask : public Task {
 public:
  LabelTask(const TaskSetup& setup, const Backbone& model) : Task(setup), model_(model) {}

  Feed pack(std::span<const Drawn> examples) const override;

 protected:
  // The example as the model is to see it, with its labels.
  virtual Example labelled(const Drawn& drawn) const { return drawn.example; }

  // Of the tokens that have a label.
  Value labelled_states(Graph& graph) const;
  // The model's classes for those tokens. Outside training their scores are kept as "logits".
  Head labelled_classes(Graph& graph) const;
  // Calls take(logits) for each sequence in turn, with those of its labelled tokens, whatever the
  // labels. A run takes as many sequences as it has room for.
  void score_each(std::span<const Example> sequences, int64_t columns, Runner& runner,
                  const std::function<void(std::span<const float>)>& take) const;

  // The same for prompts of several rows each: the logits of each one's rows, end to end.
  std::vector<std::vector<float>> score_rows(std::span<const Prompt> prompts, int64_t columns,
                                             Runner& runner) const;

  // One or two texts among the tokenizer's special tokens, with the texts' labels.
  Example wrapped(std::span<const Example> texts) const;
  // How many of their own tokens so many texts may have within data.max_length.
  int64_t room_for(size_t texts) const;

 private:
  void add(Example sequence, uint64_t key, Packer& packer) const;

  const Backbone& model_;
};

int64_t count_labels(const Example& example);

}  // namespace lockstep
