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

// The lists that a pipeline's stage runs for one micro-batch, in their order. Without a pipeline,
// everything is in `forward`.
enum class Leg {
  receive_forward,
  forward,
  send_forward,
  receive_backward,
  backward,
  send_backward,
  finish
};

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
  int stage = 0;
  Leg leg = Leg::forward;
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
  bool splits_model = false;             // it has a collective with other peers than replicas

  bool transfers = false;  // it moves offloaded values

  bool meets_replicas() const { return !collectives.empty() && !splits_model; }

  // For people: "backward of block 7".
  std::string place() const;
};

using Nodes = std::vector<Node>;

}  // namespace lockstep
