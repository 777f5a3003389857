#pragma once

#include "plan/units.h"

// The passes that turn a differentiated graph into what one rank of many runs. Each takes a list of
// nodes and gives a longer one. No model knows of them.
namespace lockstep::passes {

struct Context {
  Graph& graph;
  const PlanRequest& request;
  const Strategy& strategy;
  const std::vector<Unit>& units;
  const Stages& stages;

  // A flat one in the arena, for what is on its way between ranks.
  Value buffer(std::string name, DType dtype, int64_t count) const {
    return graph.add_value({std::move(name), dtype, 1, count, Storage::arena, Role::communication});
  }
};

// Runs each block's forward nodes again before its backward ones. They write the same values anew,
// so what they wrote the first time is freed early.
Nodes recompute_blocks(const Nodes& nodes);

// Ends an inference, so that the ranks that have shared it agree on its totals and results.
Nodes share_results(const Context& context, Nodes nodes, bool has_totals);

// This stage's part of all stages' nodes, with the messages that carry whatever lives across a cut.
// `prepare` is applied to its forward and to its backward pass, and `complete` to both together.
// An inference's `results` go back from the last stage to all others.
using Pass = std::function<Nodes(Nodes)>;
Nodes cut_stage(const Context& context, Nodes nodes, const std::vector<Value>& results,
                const Pass& prepare, const Pass& complete);
// What the host reads after these nodes.
std::vector<Value> results_of(const Graph& graph, const Nodes& nodes);

// Sums each unit's gradients over micro-batches and ranks, starting as soon as its last writer has
// run, while the backward pass goes on.
Nodes reduce_gradients(const Context& context, Nodes nodes);

// For sharded weights: gathers each block's while the block before it runs.
Nodes gather_weights(const Context& context, Nodes nodes);

// For quantised weights: widens each block's for as long as it runs.
Nodes dequantize_weights(const Context& context, Nodes nodes);

// Brings each offloaded value to the device while the one before it is in use, and sends it back if
// it has changed. It comes after all other passes.
Nodes stream_offloaded(const Context& context, Nodes nodes);

// From summed gradients to new weights. It leaves them on their way to the other ranks.
Nodes update_weights(const Context& context);
// Makes the next step wait for each unit's only where it first reads them.
Nodes await_weights(const Context& context, Nodes nodes);
// Its part for those of Muon's units that have the same peers, up to the new values of what each
// rank keeps.
struct Gradients {
  const Unit* unit;
  Value grads;  // fp32, for the unit's kept range
};
using AddNode = std::function<void(std::string name, Work work)>;
void update_by_muon(const Context& context, const std::vector<Gradients>& units,
                    const AddNode& add);
// Its part for parameters that several tensor ranks or stages hold: adds up their gradients, and
// calls `measure` while only the first copy has the sum.
void sum_copies(const Context& context, const Gradients& of, const AddNode& add,
                const std::function<void()>& measure);

// Its end alone: from loaded weights to working ones.
Nodes publish_weights(const Context& context);

}  // namespace lockstep::passes
