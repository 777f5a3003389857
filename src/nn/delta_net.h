#pragma once

#include "nn/layers.h"

namespace lockstep::nn {

// Linear attention with a fading memory, with Qwen3.5's names. Tensor ranks each keep all of it.
struct GatedDeltaNet {
  int64_t key_heads = 0;
  int64_t heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t taps = 0;
  kernels::Nonlinearity function{};  // after the convolution
  float epsilon = 0;
  float deviation = 0;

  Value operator()(Graph& graph, const std::string& name, Value x, Value boundaries,
                   Value positions) const;
};

}  // namespace lockstep::nn
