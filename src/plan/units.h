#pragma once

#include <string>
#include <vector>

#include "core/nf4.h"
#include "plan/request.h"
#include "plan/stages.h"

namespace lockstep {

// Parameters that are updated by one rule, end to end in flat buffers: first the ones that decay,
// then the rest. A unit is reduced, updated and gathered as a whole, and cut into one equal slice
// per replica. Each block has one, and what lies outside the blocks or has another rule is shared.
// A block's frozen, quantised or divided experts' parameters form further ones.
struct Unit {
  // Keeps parameters and slices on 256 bytes, as cuBLASLt likes them.
  static constexpr int64_t alignment = 128;

  enum class Rule { frozen, adamw, muon };
  struct Slot {
    int parameter;  // in Graph::parameters
    Range range;    // with any padding rows
  };

  std::string name;
  int block = no_block;
  Rule rule = Rule::frozen;
  bool is_tied = false;  // other stages have a copy
  bool is_quantized = false;
  Peers peers = Peers::replicas;  // those that have it too
  int replicas = 1;
  int replica = 0;  // this rank's place among them
  std::vector<Slot> slots;
  int64_t count = 0;
  int64_t decayed = 0;
  Range slice;  // this rank's
  Range kept;   // what this rank loads and updates: its slice under ZeRO, else everything

  Value weights;       // all of them, in the working type
  Value stored;        // the same as they are kept and gathered: `weights` itself, or their NF4
  Value kept_weights;  // as stored
  Value master;        // what is loaded and saved: fp32, or kept_weights if nothing is saved

  // A frozen unit has none of the rest.
  Value grads;  // all of them, where the backward pass writes
  Value sums;   // where micro-batches add up; `grads` itself when that is lasting
  Value kept_sums;
  Value first_moment;   // both cover `kept`
  Value second_moment;  // AdamW's alone

  bool trains() const { return rule != Rule::frozen; }
  // The place of some weights in `stored`.
  Range as_stored(Range range) const {
    return is_quantized ? Range{nf4::words_for(range.first), nf4::words_for(range.count)} : range;
  }
};

// Gives this stage's parameters and gradients their places, and makes the state that the request
// needs. `forward` is the recording for training, if there is one.
std::vector<Unit> lay_out_units(Graph& graph, const Nodes& forward, const Stages& stages,
                                const PlanRequest& request, const Strategy& strategy);

}  // namespace lockstep
