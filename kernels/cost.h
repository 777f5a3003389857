#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "kernels/kernels.h"

namespace lockstep::kernels {

// The work that a kernel cannot avoid.
struct Cost {
  std::string_view kind;  // "matmul"
  double flops = 0;  // of matrix products alone; attention's backward pass is twice its forward
  double bytes = 0;  // every operand read or written once
};

// The host's copy of a tensor of sequence offsets, or null. Without one, sequences count as long
// as they may be.
using HostCopy = std::function<const int32_t*(const Tensor&)>;

Cost cost_of(const Kernel& kernel, const HostCopy& host_copy = {});

// What tells apart kernels of one kind in one node: "NT" for a product with b transposed.
std::string variant_of(const Kernel& kernel);
// A product's "M x N x K"; empty for the other kinds.
std::string shape_of(const Kernel& kernel);

}  // namespace lockstep::kernels
