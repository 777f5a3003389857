#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graph/frame.h"

namespace lockstep {

class Backward;

using Work = std::function<void(Frame&)>;
// Adds the nodes that take the gradients of a node's outputs to those of its inputs.
using Derivative = std::function<void(Backward&)>;

enum class Phase { forward, recompute, backward, update };
std::string_view name_of(Phase phase);

inline constexpr int no_block = -1;

// y = x * weight + bias, for passes that treat such nodes specially.
struct Projection {
  Value x;
  Value y;
  Value weight;
  Value bias;
  bool weight_is_out_by_in = false;
};

struct Node {
  std::string name;
  Phase phase = Phase::forward;
  int block = no_block;
  Work work;  // empty for a loss, whose derivative computes the loss too
  Derivative derivative;
  std::optional<Projection> projection;

  // Traced from `work`.
  std::vector<Value> reads;        // what it needs the contents of
  std::vector<Value> writes;       // what it fills afresh, scratch included
  std::vector<Value> updates;      // those of `reads` that it changes in place
  std::vector<Value> collectives;  // those of `updates` whose collective it starts or waits for
  std::vector<Value> results;      // the activations and gradients that it computes
  std::vector<kernels::Kernel> kernels;  // at the largest sizes, without data

  // For people: "backward of block 7".
  std::string place() const;
};

using Nodes = std::vector<Node>;

}  // namespace lockstep
