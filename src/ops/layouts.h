#pragma once

#include "graph/graph.h"

// Moving values between the ranks of the tensor and context axes. With one rank on an axis, each of
// these gives its argument back.
//
// One rule keeps the derivatives right: where ranks hold copies of a value, each holds one term of
// its gradient. So a gather goes back as a reduce-scatter, and a parameter's copies are summed.
namespace lockstep::ops {

// How finely the ranks share a value's rows.
enum class Spread { whole, over_context, over_all };

// All of them, for an extent that cannot be shared.
Rows spread_rows(const Graph& graph, const Rows& rows, Spread spread);
Value spread(Graph& graph, Value x, Spread to);
Value spread_like(Graph& graph, Value x, const Share& to);

// Adds up a partial value, and leaves each rank its own rows.
Value sum_parts(Graph& graph, Value x);

Value take_columns(Graph& graph, Value x, Range columns);
// Those of each head.
Value take_columns(Graph& graph, Value x, Range columns, int64_t head_size);

// DeepSpeed-Ulysses: Jacobs et al., 2023. Around attention, the context ranks trade their rows for
// heads. `heads` counts each of x's segments. One with fewer heads than ranks repeats them.
Value rows_for_heads(Graph& graph, Value x, const std::vector<int64_t>& heads, int64_t head_size);
Value heads_for_rows(Graph& graph, Value x, int64_t head_size);

// The ids of those rows that lie in a window, counted from its start, and -1 for the others.
using Window = std::function<Range(const Sizes&)>;
Graph::Derivation ids_within(const std::string& column, const Rows& rows, Window window);

// For an op that knows only whole columns.
void require_whole_columns(const ValueInfo& x, const std::string& op);

}  // namespace lockstep::ops
