#include "tasks/next_token.h"

#include <algorithm>

#include "tasks/packing.h"

namespace lockstep {
namespace {

// Some models allow 100,000 positions, and a run of them all at once would fit nowhere.
constexpr int64_t ample_context = 4096;

// A range of an example's tokens that attends to no other.
struct Sequence {
  int64_t first;
  int64_t length;
  std::span<const int32_t> next;  // the label to predict at each token but the last
};

std::vector<Sequence> sequences_in(const Example& example) {
  const std::span<const int32_t> labels = example.labels.empty() ? example.tokens : example.labels;
  const std::vector whole{static_cast<int32_t>(labels.size())};
  std::vector<Sequence> sequences;
  int64_t first = 0;
  for (const int32_t length : example.row_lengths.empty() ? whole : example.row_lengths) {
    sequences.push_back({first, length, labels.subspan(first, length).subspan(length > 0 ? 1 : 0)});
    first += length;
  }
  return sequences;
}

Feed pack_continuations(std::span<const Prompt> prompts, std::span<const Running> running) {
  Packer packer;
  for (const Running& one : running) {
    const Example& prompt = prompts[one.request].example;
    Example last;
    if (!one.chosen.empty()) last.tokens = {one.chosen.back()};
    if (!prompt.type_ids.empty()) last.type_ids = {prompt.type_ids.back()};
    const Example& fed = one.chosen.empty() ? prompt : last;
    const int64_t count = std::ssize(fed.tokens);
    const int64_t known = std::ssize(prompt.tokens) + std::ssize(one.chosen) - count;
    packer.add(fed, 0, known);
    packer.add_prediction(count - 1);
    add_to_cache(packer.feed(), one.first_row, known, count);
  }
  return std::move(packer).finish();
}

}  // namespace

NextTokenTask::NextTokenTask(const TaskSetup& setup)
    : Task(setup), model_(setup.model_as<Decoder>("a left-to-right model, such as gpt2")) {}

int64_t NextTokenTask::count_targets(const Example& example) const {
  int64_t targets = 0;
  for (const Sequence& sequence : sequences_in(example)) {
    targets += std::ssize(sequence.next) - std::ranges::count(sequence.next, no_label);
  }
  return targets;
}

void NextTokenTask::reserve(Sizes& capacity, Mode /*mode*/) const {
  reserve_choices(capacity, model_.sizes().vocabulary);
}

Head NextTokenTask::next_words(Graph& graph) const {
  const Text text = text_inputs(graph);
  return model_.word_head(graph, model_.states(graph, text, scored_selection(graph)));
}

void NextTokenTask::build(Graph& graph) const {
  score_or_choose_words(graph, next_words(graph), deck());
}

Feed NextTokenTask::pack(std::span<const Drawn> examples) const {
  Packer packer;
  for (const Drawn& drawn : examples) {
    for (const auto& [first, length, next] : sequences_in(drawn.example)) {
      packer.add(drawn.example.slice(first, first + length),
                 first == 0 ? drawn.key : drawn.choice(first));
      for (int64_t token = 0; token < std::ssize(next); ++token) {
        if (next[token] != no_label) packer.add_target(token, next[token]);
      }
    }
  }
  return std::move(packer).finish();
}

int64_t NextTokenTask::context_length() const {
  return std::max(setup().max_length, std::min(model_.sizes().positions, ample_context));
}

std::vector<std::vector<int32_t>> NextTokenTask::go_on(std::span<const Prompt> prompts,
                                                       std::span<const GenerationRequest> requests,
                                                       Runner& runner) const {
  return generate(runner, {model_.sizes().vocabulary, std::bind_front(pack_continuations, prompts)},
                  requests);
}

}  // namespace lockstep
