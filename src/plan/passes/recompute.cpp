#include <algorithm>
#include <set>

#include "plan/passes/passes.h"

namespace lockstep::passes {
namespace {

// The block's forward nodes that its backward ones depend on.
Nodes needed_again(const Nodes& nodes, int block) {
  std::set<int> wanted;
  const auto is_wanted = [&](Value value) { return wanted.contains(value.id); };
  Nodes again;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (node->block != block) continue;
    if (node->phase == Phase::forward) {
      if (std::ranges::none_of(node->writes, is_wanted)) continue;
      again.emplace_back(*node).phase = Phase::recompute;
    }
    for (const Value value : node->reads) wanted.insert(value.id);
  }
  std::ranges::reverse(again);
  return again;
}

}  // namespace

Nodes recompute_blocks(const Nodes& nodes) {
  Nodes result;
  int recomputed = no_block;
  for (const Node& node : nodes) {
    if (node.phase == Phase::backward && node.block != no_block && node.block != recomputed) {
      recomputed = node.block;
      for (Node& again : needed_again(nodes, node.block)) result.push_back(std::move(again));
    }
    result.push_back(node);
  }
  return result;
}

}  // namespace lockstep::passes
