#include "plan/stages.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "plan/flops.h"

namespace lockstep {
namespace {

// Calls visit(node, block), with the next block for a node that has none, and `blocks` for the
// head.
template <class Visit>
void each_with_its_block(Nodes& nodes, int blocks, const Visit& visit) {
  int next = blocks;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (node->block != no_block) next = node->block;
    visit(*node, next);
  }
}

// Each item's stage, with the least sum of the squares of the stages' costs.
std::vector<int> cut_evenly(const std::vector<double>& costs, int stages) {
  const int items = static_cast<int>(costs.size());
  struct Best {
    double squares = INFINITY;
    int first = 0;  // item of its last stage
  };
  std::vector best(stages + 1, std::vector<Best>(items + 1));  // by stages and items so far
  best[0][0].squares = 0;
  for (int stage = 1; stage <= stages; ++stage) {
    for (int end = stage; end <= items; ++end) {
      double cost = 0;
      for (int first = end - 1; first >= stage - 1; --first) {
        cost += costs[first];
        // A tie spares the earlier stages, which hold more micro-batches.
        const double squares = best[stage - 1][first].squares + cost * cost;
        if (squares <= best[stage][end].squares * (1 + 1e-12)) best[stage][end] = {squares, first};
      }
    }
  }
  std::vector<int> stage_of(items);
  for (int stage = stages, end = items; stage > 0; end = best[stage--][end].first) {
    std::fill(stage_of.begin() + best[stage][end].first, stage_of.begin() + end, stage - 1);
  }
  return stage_of;
}

}  // namespace

Stages::Stages(const Graph& graph, Nodes& recording, const Sizes& micro_batch)
    : holders_(graph.parameters().size(), {0}) {
  const int stages = graph.mesh().pipeline;
  if (stages == 1) return;
  const int blocks = std::ranges::max_element(recording, {}, &Node::block)->block + 1;
  if (stages > blocks)
    throw MeshRefusal("the model has only {} blocks for {} stages", blocks, stages);

  std::vector<double> flops(blocks + 1);
  const std::vector<double> of_nodes = flops_of(graph, recording, micro_batch);
  each_with_its_block(recording, blocks, [&](const Node& node, int block) {
    flops[block] += of_nodes[&node - recording.data()];
  });
  stage_of_ = cut_evenly(flops, stages);
  blocks_.resize(stages);
  flops_.resize(stages);
  for (int block = 0; block < blocks; ++block) ++blocks_[stage_of_[block]];
  for (int block = 0; block <= blocks; ++block) flops_[stage_of_[block]] += flops[block];

  assign(recording);
  std::map<int, std::set<int>> readers;
  for (const Node& node : recording) {
    for (const Value value : node.reads) {
      if (graph[value].storage == Storage::view) readers[value.id].insert(node.stage);
    }
  }
  for (size_t i = 0; i < holders_.size(); ++i) {
    const Parameter& parameter = graph.parameters()[i];
    if (parameter.is_elsewhere) continue;
    const std::set<int>& own = readers[(parameter.whole ? parameter.whole : parameter.value).id];
    holders_[i].assign(own.begin(), own.end());
    if (own.size() == 1) continue;
    if (tied_.empty()) tied_ = holders_[i];
    // An update adds up copies along one axis.
    if (own.empty() || holders_[i] != tied_ || parameter.shard.parts < graph.mesh().tensor) {
      throw MeshRefusal("{} is shared in a way that a pipeline cannot follow", parameter.name);
    }
  }
}

void Stages::assign(Nodes& recording) const {
  if (stage_of_.empty()) return;
  each_with_its_block(recording, static_cast<int>(stage_of_.size()) - 1,
                      [&](Node& node, int block) { node.stage = stage_of_[block]; });
}

std::vector<int> Stages::telling() const {
  if (blocks_.empty()) return {};
  const auto first_with_most = [](const auto& amounts) {
    return static_cast<int>(std::ranges::max_element(amounts) - amounts.begin());
  };
  std::set stages{static_cast<int>(blocks_.size()) - 1, first_with_most(blocks_),
                  first_with_most(flops_)};
  stages.erase(0);
  return {stages.begin(), stages.end()};
}

}  // namespace lockstep
