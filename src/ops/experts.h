#pragma once

#include "ops/ops.h"

// The ops of a mixture of experts. No token is dropped: the rows of all experts lie end to end, in
// room for the worst case.
namespace lockstep::ops {

struct RouterOptions {
  int64_t choices = 0;      // experts for each token
  bool normalises = false;  // as in kernels::Route
  double balancing = 0;     // the balancing loss's coefficient
};

// Tokens on their way to the experts.
struct Routed {
  Value x;
  Value choices;
  Value weights;
};
// `router` is [experts, width], and `tokens` has their ids, by which padding is known.
Routed route(Graph& graph, const std::string& name, Value x, Value router, Value tokens,
             const RouterOptions& options);

// This rank's among so many experts.
Range own_experts(const Mesh& mesh, int64_t experts);

// Gives each token the weighted sum of what its experts make of it, on whichever ranks they are.
// `apply` gets the rows of this rank's.
Value mix_experts(Graph& graph, const std::string& name, Routed routed, int64_t experts,
                  const std::function<Value(Value x, const Grouping&)>& apply);

// `weight` has a matrix [out, in] for each group, one below the other.
Value grouped_linear(Graph& graph, const std::string& name, Value x, Value weight,
                     const Grouping& grouping, ColumnLayout columns);

}  // namespace lockstep::ops
