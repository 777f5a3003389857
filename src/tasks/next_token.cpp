#include "tasks/next_token.h"

#include <algorithm>

#include "tasks/packing.h"

namespace lockstep {
namespace {

// Some models allow 100,000 positions, and a run of them all at once would fit nowhere.
constexpr int64_t ample_context = 4096;

const std::vector<int32_t>& labels_of(const Example& example) {
  return example.labels.empty() ? example.tokens : example.labels;
}

// Tokens that follow the `known` ones, whose keys and values the graph has kept.
Feed continuation(const Example& more, int64_t known) {
  Packer packer;
  packer.add(more, 0, known);
  packer.add_prediction(std::ssize(more.tokens) - 1);
  Feed feed = std::move(packer).finish();
  feed.sizes[extents::context] = known + std::ssize(more.tokens);
  feed.columns["context_boundaries"] = {0, static_cast<int32_t>(feed.sizes[extents::context])};
  return feed;
}

}  // namespace

NextTokenTask::NextTokenTask(const TaskSetup& setup)
    : Task(setup), model_(setup.model_as<Decoder>("a left-to-right model, such as gpt2")) {}

int64_t NextTokenTask::count_targets(const Example& example) const {
  const std::vector<int32_t>& labels = labels_of(example);
  if (labels.empty()) return 0;
  return std::ssize(labels) - 1 - std::count(labels.begin() + 1, labels.end(), no_label);
}

void NextTokenTask::build(Graph& graph) const {
  const Value states = model_.states(graph, text_inputs(graph));
  score_words(graph, model_.word_head(graph, scored_rows(graph, states)));
}

Feed NextTokenTask::pack(std::span<const Drawn> examples) const {
  Packer packer;
  for (const Drawn& drawn : examples) {
    packer.add(drawn.example, drawn.key);
    const std::vector<int32_t>& labels = labels_of(drawn.example);
    for (int64_t next = 1; next < std::ssize(labels); ++next) {
      if (labels[next] != no_label) packer.add_target(next - 1, labels[next]);
    }
  }
  return std::move(packer).finish();
}

int64_t NextTokenTask::context_length() const {
  return std::max(setup().max_length, std::min(model_.sizes().positions, ample_context));
}

std::vector<int32_t> NextTokenTask::go_on(const Example& prompt, std::vector<int32_t> end_tokens,
                                          Runner& runner, uint64_t key) const {
  const int64_t length = std::ssize(prompt.tokens);
  const Generation generation{sampling_for(deck()),
                              std::min(deck().predict.max_tokens, context_length() - length),
                              model_.sizes().vocabulary, std::move(end_tokens)};
  return generate(runner, generation, key, [&](std::span<const int32_t> chosen) {
    if (chosen.empty()) return continuation(prompt, 0);
    Example last{.tokens = {chosen.back()}};
    if (!prompt.type_ids.empty()) last.type_ids = {prompt.type_ids.back()};
    return continuation(last, length + std::ssize(chosen) - 1);
  });
}

}  // namespace lockstep
