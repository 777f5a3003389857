#pragma once

#include "kernels/cuda/simt/access.cuh"

// What the optimizers share.
namespace lockstep::cuda {

__device__ inline double squared_norm(const Tensor& grad_squares) {
  return elements<double>(grad_squares)[0] + elements<double>(grad_squares)[1];
}

__device__ inline bool overflowed(const Tensor& grad_squares) {
  return !(fabs(squared_norm(grad_squares)) < INFINITY);
}

// What unscales and clips the gradients.
template <class Update>
__device__ float gradient_scale(const Update& k) {
  const double norm = sqrt(greater(squared_norm(k.grad_squares), 0));
  return static_cast<float>(k.unscale * (k.clip > 0 ? lesser(k.clip / (norm + 1e-6), 1) : 1));
}

}  // namespace lockstep::cuda
