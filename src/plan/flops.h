#pragma once

#include "graph/feed.h"
#include "plan/plan.h"

namespace lockstep {

// Whether a phase counts towards MFU. Recomputing is overhead, and so is the optimizer.
inline bool is_model_work(Phase phase) {
  return phase == Phase::forward || phase == Phase::backward;
}

// Of each node, with every sequence at its full length.
std::vector<double> flops_of(const Graph& graph, const Nodes& nodes, const Sizes& sizes);

// MFU's numerator: the FLOPs of training on a micro-batch, which has no padding yet. The plan must
// not split the model, since what several ranks repeat counts once.
double model_flops(const Plan& plan, const Feed& feed);

}  // namespace lockstep
