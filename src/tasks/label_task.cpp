#include "tasks/label_task.h"

#include <algorithm>

#include "core/error.h"

namespace lockstep {

Feed LabelTask::pack(std::span<const Drawn> examples) const {
  Packer packer;
  for (const Drawn& drawn : examples) add(labelled(drawn), drawn.key, packer);
  return std::move(packer).finish();
}

void LabelTask::add(Example sequence, uint64_t key, Packer& packer) const {
  const int64_t length = std::ssize(sequence.tokens);
  if (model_.needs_types()) sequence.type_ids.resize(length);
  packer.add(sequence, key);
  if (const std::optional<int32_t> padding = model_.positions_after()) {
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

Value LabelTask::labelled_states(Graph& graph) const {
  return model_.states(graph, text_inputs(graph), scored_selection(graph));
}

Head LabelTask::labelled_classes(Graph& graph) const {
  const Head head = model_.label_head(graph, labelled_states(graph));
  if (graph.mode() != Mode::training) ops::logits(graph, "logits", head.features, head.classifier);
  return head;
}

void LabelTask::score_each(std::span<const Example> sequences, int64_t columns, Runner& runner,
                           const std::function<void(std::span<const float>)>& take) const {
  const Sizes& capacity = runner.capacity();
  while (!sequences.empty()) {
    Packer packer;
    int64_t count = 0, tokens = 0, predictions = 0;
    for (const Example& sequence : sequences) {
      tokens += std::ssize(sequence.tokens);
      predictions += count_labels(sequence);
      const bool is_full = tokens > capacity[extents::tokens] ||
                           predictions > capacity[extents::predictions] ||
                           count + 1 == capacity[extents::boundaries];
      if (is_full && count > 0) break;
      add(sequence, 0, packer);
      ++count;
    }
    runner.run(std::move(packer).finish());
    const std::vector<float> scores = runner.scores("logits", columns);
    std::span<const float> rest = scores;
    for (const Example& sequence : sequences.first(count)) {
      const int64_t own = count_labels(sequence) * columns;
      take(rest.first(own));
      rest = rest.subspan(own);
    }
    sequences = sequences.subspan(count);
  }
}

std::vector<std::vector<float>> LabelTask::score_rows(std::span<const Prompt> prompts,
                                                      int64_t columns, Runner& runner) const {
  std::vector<Example> rows;
  std::vector<size_t> owners;
  for (size_t i = 0; i < prompts.size(); ++i) {
    int64_t start = 0;
    for (const int32_t length : prompts[i].example.row_lengths) {
      rows.push_back(prompts[i].example.slice(start, start + length));
      owners.push_back(i);
      start += length;
    }
  }
  std::vector<std::vector<float>> scores(prompts.size());
  auto owner = owners.begin();
  score_each(rows, columns, runner, [&](std::span<const float> logits) {
    std::ranges::copy(logits, std::back_inserter(scores[*owner++]));
  });
  return scores;
}

Example LabelTask::wrapped(std::span<const Example> texts) const {
  Example row;
  const bool has_labels = !texts[0].labels.empty();
  for (const auto [id, type] : tokenizer().text_template(texts.size() == 2)) {
    const Example marker{{id}, {no_label}};
    const Example& part = id >= 0                           ? marker
                          : id == TemplatePiece::first_text ? texts.front()
                                                            : texts.back();
    std::ranges::copy(part.tokens, std::back_inserter(row.tokens));
    if (has_labels) std::ranges::copy(part.labels, std::back_inserter(row.labels));
    if (model_.needs_types()) row.type_ids.resize(row.tokens.size(), type);
  }
  return row;
}

int64_t LabelTask::room_for(size_t texts) const {
  const int64_t markers = std::ranges::count_if(tokenizer().text_template(texts == 2),
                                                [](auto piece) { return piece.id >= 0; });
  if (setup().max_length - markers >= static_cast<int64_t>(texts))
    return setup().max_length - markers;
  throw InputError("{}: it leaves no room beside the tokenizer's {} special tokens",
                   deck().where("data.max_length"), markers);
}

int64_t count_labels(const Example& example) {
  return std::ssize(example.labels) - std::ranges::count(example.labels, no_label);
}

}  // namespace lockstep
