#pragma once

#include "models/model.h"
#include "ops/two_streams.h"

namespace lockstep {

// Sequences as two streams of rows, laid out as ops/two_streams.h says.
struct Streams {
  ops::Ids tokens;  // negative in the query stream
  ops::Ids masks;   // 0 in the query stream, and negative in the other
  ops::Selection content;
  ops::Selection queries;
  ops::StreamLayout layout;
  Value distances;
};

// A query predicts the token at its own position, which it does not see.
class TwoStreamModel : public Model {
 public:
  // The final states of the query stream, [queries, width].
  virtual Value states(Graph& graph, const Streams& streams) const = 0;
};

}  // namespace lockstep
