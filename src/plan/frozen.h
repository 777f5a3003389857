#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace lockstep {

// The parameters that model.freeze keeps from training. A pattern is a shell's, and matches whole
// words between the dots of a name: "embeddings", "layer.[0-5]", "*.bias".
struct Frozen {
  std::vector<std::string> patterns;
  std::string where;  // starts errors about them

  bool operator()(const std::string& parameter) const;
  // Refuses a pattern that matches nothing, and those that leave nothing to train.
  void check(const Graph& graph) const;
};

}  // namespace lockstep
