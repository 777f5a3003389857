#include "tasks/packing.h"

#include <algorithm>
#include <numeric>

#include "core/random.h"
#include "graph/totals.h"

namespace lockstep {

ops::Ids id_inputs(Graph& graph, const std::string& name, Extent rows) {
  return {graph.input(name, rows), graph.input(name + ".order", rows)};
}

void sort_ids(Feed& feed, const std::string& name) {
  feed.columns[name + ".order"] = ops::order_of(feed.columns[name]);
}

Text text_inputs(Graph& graph) {
  return {.tokens = id_inputs(graph, "tokens", extents::tokens),
          .positions = id_inputs(graph, "positions", extents::tokens),
          .types = id_inputs(graph, "types", extents::typed_tokens),
          .boundaries = graph.input("boundaries", extents::boundaries)};
}

ops::Selection scored_selection(Graph& graph) {
  if (graph.mode() == Mode::generating)
    return {graph.input("predicted_rows", extents::predictions)};
  return {graph.input("target_rows", extents::targets),
          graph.input("target_slots", extents::tokens)};
}

Value scored_rows(Graph& graph, Value states) {
  return ops::select_rows(graph, "the scored rows", states, scored_selection(graph));
}

void score_words(Graph& graph, const Head& head) {
  if (graph.mode() == Mode::generating) {
    return ops::logits(graph, "logits", head.features, head.classifier);
  }
  ops::cross_entropy(graph, "the output head", head.features, head.classifier,
                     graph.input("labels", extents::targets), graph.total(loss_total),
                     graph.mode() == Mode::evaluating ? graph.total("hits") : Value{});
}

void pad_columns(Feed& feed, const Sizes& padded, const Graph& graph,
                 std::span<const Value> inputs) {
  static_assert(kernels::padding_label == -1);
  for (const Value input : inputs) {
    const ValueInfo& info = graph[input];
    const auto column = feed.columns.find(info.name);
    if (column == feed.columns.end()) continue;
    const bool holds_offsets = info.rows.is(Extent::Kind::offsets);
    std::vector<int32_t>& values = column->second;
    values.resize(info.rows.in(padded)*info.cols, holds_offsets ? int32_t{values.back()} : -1);
  }
  for (const Value input : inputs) {
    if (feed.columns.contains(graph[input].name + ".order")) sort_ids(feed, graph[input].name);
  }
  feed.sizes = padded;
}

Packer::Packer() { column("boundaries").push_back(0); }

void Packer::add(const Example& sequence, uint64_t random_key, int64_t first_position) {
  std::vector<int32_t>& tokens = column("tokens");
  std::vector<int32_t>& types = column("types");
  start_ = std::ssize(tokens);
  tokens.insert(tokens.end(), sequence.tokens.begin(), sequence.tokens.end());
  types.insert(types.end(), sequence.type_ids.begin(), sequence.type_ids.end());
  column("boundaries").push_back(static_cast<int32_t>(tokens.size()));
  column("target_slots").resize(tokens.size(), -1);

  std::vector<int32_t>& positions = column("positions");
  std::vector<int32_t>& row_keys = column(keys_column(extents::tokens));
  const int64_t length = std::ssize(sequence.tokens);
  for (int64_t position = first_position; position < first_position + length; ++position) {
    positions.push_back(static_cast<int32_t>(position));
    row_keys.push_back(static_cast<int32_t>(draw(random_key, position)));
  }
  feed_.sizes[extents::longest] = std::max(feed_.sizes[extents::longest], length);
}

void Packer::add_target(int64_t token, int32_t label) {
  std::vector<int32_t>& labels = column("labels");
  column("target_slots")[start_ + token] = static_cast<int32_t>(labels.size());
  column("target_rows").push_back(static_cast<int32_t>(start_ + token));
  labels.push_back(label);
}

void Packer::add_prediction(int64_t token) {
  column("predicted_rows").push_back(static_cast<int32_t>(start_ + token));
}

Feed Packer::finish() && {
  for (const char* name : {"tokens", "positions", "types"}) sort_ids(feed_, name);
  feed_.sizes[extents::predictions] = std::ssize(column("predicted_rows"));
  feed_.sizes[extents::tokens] = std::ssize(column("tokens"));
  feed_.sizes[extents::typed_tokens] = std::ssize(column("types"));
  feed_.sizes[extents::targets] = std::ssize(column("labels"));
  feed_.sizes[extents::boundaries] = std::ssize(column("boundaries"));
  return std::move(feed_);
}

}  // namespace lockstep
