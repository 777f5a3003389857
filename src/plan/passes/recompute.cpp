#include <algorithm>
#include <set>

#include "core/error.h"
#include "plan/passes/passes.h"

namespace lockstep::passes {
namespace {

// The block's forward nodes that its backward ones depend on.
Nodes needed_again(const Nodes& nodes, int block) {
  std::set<int> wanted;
  std::set<int> changed;  // in place, by nodes that run again
  const auto is_wanted = [&](Value value) { return wanted.contains(value.id); };
  Nodes again;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (node->block != block) continue;
    if (node->phase == Phase::forward) {
      using std::ranges::none_of;
      if (none_of(node->writes, is_wanted) && none_of(node->updates, is_wanted)) continue;
      again.emplace_back(*node).phase = Phase::recompute;
      for (const Value value : node->updates) changed.insert(value.id);
      for (const Value value : node->writes) changed.erase(value.id);
    }
    for (const Value value : node->reads) wanted.insert(value.id);
  }
  if (!changed.empty()) {
    throw RunError("block {} cannot run twice, since it changes a value that it did not make",
                   block);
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
