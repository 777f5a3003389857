#include <algorithm>
#include <map>

#include "plan/passes/passes.h"

namespace lockstep::passes {
namespace {

// A run of nodes for which a unit's weights must be whole.
struct Use {
  const Unit* unit;
  const Node* from;
};

// Shared units are gathered once and held. The last block's forward and backward are one use.
std::vector<Use> uses_in(const Nodes& nodes, const std::vector<Unit>& units) {
  std::vector<Use> uses;
  for (const Unit& unit : units) {
    if (unit.block == no_block) uses.push_back({&unit, &nodes.front()});
  }
  int block = no_block;
  for (const Node& node : nodes) {
    if (node.block == no_block || std::exchange(block, node.block) == node.block) continue;
    for (const Unit& unit : units) {
      if (unit.block == block) uses.push_back({&unit, &node});
    }
  }
  return uses;
}

Work start_gather(const Unit& unit) {
  return [whole = unit.stored, own = unit.kept_weights, slice = unit.as_stored(unit.slice),
          peers = unit.peers](Frame& f) {
    f.run(kernels::Copy{f.read(own), f.write(whole).slice_cols(slice.first, slice.count)});
    f.start(Collective::all_gather, whole, peers);
  };
}

}  // namespace

Nodes gather_weights(const Context& context, Nodes nodes) {
  if (nodes.empty()) return nodes;
  const std::vector<Use> uses = uses_in(nodes, context.units);
  Nodes result;
  auto use = uses.begin();
  for (Node& node : nodes) {
    const auto add = [&](const char* verb, const Unit& unit, Work work) {
      result.push_back(
          context.graph.trace(verb + unit.name, node.phase, node.block, std::move(work)));
    };
    const auto start = [&](const Unit& unit) { add("start gathering ", unit, start_gather(unit)); };
    for (; use != uses.end() && use->from == &node; ++use) {
      const Unit& unit = *use->unit;
      if (use == uses.begin()) start(unit);
      add("finish gathering ", unit, [whole = unit.stored](Frame& f) { f.wait(whole); });
      if (use + 1 != uses.end()) start(*(use + 1)->unit);
    }
    result.push_back(std::move(node));
  }
  return result;
}

Nodes dequantize_weights(const Context& context, Nodes nodes) {
  if (!context.request.lora.quantizes) return nodes;
  const Graph& graph = context.graph;
  std::map<int, const Unit*> waiting;  // of the current block's, by their weights
  int block = no_block;
  Nodes result;
  for (Node& node : nodes) {
    if (node.block != no_block && std::exchange(block, node.block) != node.block) {
      for (const Unit& unit : context.units) {
        if (unit.is_quantized && unit.block == block) waiting[unit.weights.id] = &unit;
      }
    }
    for (const Value read : node.reads) {
      const auto found = waiting.extract(graph.owner(read).id);
      if (found.empty()) continue;
      const Unit& unit = *found.mapped();
      result.push_back(graph.trace("dequantize " + unit.name, node.phase, node.block,
                                   [packed = unit.stored, weights = unit.weights](Frame& f) {
                                     f.run(kernels::Dequantize{f.read(packed), f.write(weights)});
                                   }));
    }
    result.push_back(std::move(node));
  }
  return result;
}

}  // namespace lockstep::passes
