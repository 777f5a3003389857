#include "tasks/encoder_task.h"

#include <algorithm>

namespace lockstep {

EncoderTask::EncoderTask(const TaskSetup& setup)
    : Task(setup), model_(setup.model_as<Encoder>("an encoder: bert, roberta or xlm-roberta")) {}

Feed EncoderTask::pack(std::span<const Drawn> examples) const {
  Packer packer;
  for (const Drawn& drawn : examples) add(labelled(drawn), drawn.key, packer);
  return std::move(packer).finish();
}

void EncoderTask::add(Example sequence, uint64_t key, Packer& packer) const {
  const int64_t length = std::ssize(sequence.tokens);
  sequence.type_ids.resize(length);  // without any, all are of type 0
  packer.add(sequence, key);
  if (const std::optional<int32_t> padding = model_.customs().positions_after) {
    int32_t last = *padding;
    std::ranges::transform(sequence.tokens, packer.column("positions").end() - length,
                           [&](int32_t token) { return token == *padding ? *padding : ++last; });
  }
  const std::span<const int32_t> row_keys =
      std::span(packer.column(keys_column(extents::tokens))).last(length);
  for (int64_t token = 0; token < std::ssize(sequence.labels); ++token) {
    if (sequence.labels[token] == no_label) continue;
    packer.add_target(token, sequence.labels[token]);
    packer.add_prediction(token);
    packer.column(keys_column(extents::targets)).push_back(row_keys[token]);
  }
}

Value EncoderTask::labelled_states(Graph& graph) const {
  return model_.states(graph, text_inputs(graph), scored_selection(graph));
}

std::vector<float> EncoderTask::scores_for(const Example& prompt, int64_t columns,
                                           Runner& runner) const {
  Packer packer;
  add(prompt, 0, packer);
  runner.run(std::move(packer).finish());
  return runner.scores("logits", columns);
}

int32_t EncoderTask::opening() const {
  return tokenizer().find_token(TokenRole::cls).value_or(closing());
}

int32_t EncoderTask::closing() const {
  return tokenizer().token(TokenRole::sep, "task " + deck().task);
}

int64_t count_labels(const Example& example) {
  return std::ssize(example.labels) - std::ranges::count(example.labels, no_label);
}

}  // namespace lockstep
