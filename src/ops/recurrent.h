#pragma once

#include "ops/ops.h"

// The ops of linear attention. They follow a sequence token by token, so every rank that shares a
// micro-batch runs them on all of its rows.
namespace lockstep::ops {

// As in kernels::CausalConvolution. When generating, it keeps x in the cache.
Value causal_convolution(Graph& graph, const std::string& name, Value x, Value weight,
                         Value positions);

// As in kernels::DeltaRule.
struct DeltaInputs {
  Value qkv;
  Value gates;
  Value log_rates;
  Value step_biases;
  Value boundaries;
  Value positions;
  int64_t key_heads = 0;
  int64_t key_size = 0;
};
Value delta_rule(Graph& graph, const std::string& name, DeltaInputs in);

}  // namespace lockstep::ops
