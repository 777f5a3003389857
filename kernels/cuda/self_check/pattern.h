#pragma once

#include "kernels/cuda/runtime/context.h"

// For checking large matrices without the host: x[i, j] against pattern[i % rows, j % cols]. The
// pattern is fp32, and x may be strided.
namespace lockstep::cuda {

void repeat_pattern(const Context& context, const Tensor& pattern, const Tensor& x);

// If any element is off by more than that share of its size, sets `found` to its index plus one.
void find_departure(const Context& context, const Tensor& pattern, const Tensor& x, float share,
                    int64_t* found);

}  // namespace lockstep::cuda
