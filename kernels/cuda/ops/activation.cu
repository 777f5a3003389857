#include "kernels/cuda/ops/column_sum.h"
#include "kernels/cuda/ops/row_slices.cuh"
#include "kernels/cuda/runtime/workspace.h"
#include "kernels/cuda/simt/mask.cuh"

namespace lockstep::cuda {
namespace {

using kernels::Nonlinearity;

// x (1 + tanh(u)) / 2 is x sigmoid(2u), which is cheaper and does not cancel for negative x.
struct GeluTanh {
  static constexpr float linear = 1.5957691216057308f;  // 2 sqrt(2 / pi)
  static constexpr float cubic = linear * 0.044715f;

  static __device__ float gate(float x) {
    return fast_reciprocal(1 + fast_exp2(x * (-log2_e * linear - log2_e * cubic * x * x)));
  }
  static __device__ float value(float x) { return x * gate(x); }
  static __device__ float gradient(float x, float grad) {
    const float s = gate(x);
    return grad * (s + x * s * (1 - s) * (linear + 3 * cubic * x * x));
  }
};

struct GeluErf {
  static __device__ float normal_cdf(float x) {
    return 0.5f + 0.5f * erff(x * 0.7071067811865475f);
  }
  static __device__ float normal_density(float x) {
    return 0.3989422804014327f * fast_exp2(-0.5f * log2_e * x * x);
  }
  static __device__ float value(float x) { return x * normal_cdf(x); }
  static __device__ float gradient(float x, float grad) {
    return grad * (normal_cdf(x) + x * normal_density(x));
  }
};

// The comparisons are false for NaN, which therefore gets through.
struct Relu {
  static __device__ float value(float x) { return x < 0 ? 0 : x; }
  static __device__ float gradient(float x, float grad) { return x <= 0 ? 0 : grad; }
};

struct Silu {
  static __device__ float gate(float x) { return fast_reciprocal(1 + fast_exp2(-log2_e * x)); }
  static __device__ float value(float x) { return x * gate(x); }
  static __device__ float gradient(float x, float grad) {
    const float s = gate(x);
    return grad * (s + x * s * (1 - s));
  }
};

// sigmoid(x), or with a `gain` of 2 tanh(x), which is 2 sigmoid(2x) - 1.
struct Squash {
  float gain;

  __device__ float value(float x) const { return gain * Silu::gate(gain * x) - (gain - 1); }
  __device__ float gradient(float x, float grad) const {
    const float s = Silu::gate(gain * x);
    return grad * gain * gain * s * (1 - s);
  }
};

template <class Use>
__device__ __forceinline__ void with_function(Nonlinearity function, Use use) {
  switch (function) {
    case Nonlinearity::gelu_tanh: return use(GeluTanh{});
    case Nonlinearity::gelu_erf: return use(GeluErf{});
    case Nonlinearity::relu: return use(Relu{});
    case Nonlinearity::silu: return use(Silu{});
    case Nonlinearity::sigmoid:
    case Nonlinearity::tanh: return use(Squash{function == Nonlinearity::tanh ? 2.0f : 1.0f});
  }
}

template <class Access>
__global__ void __launch_bounds__(slice_warps* warp_size)
    activate(kernels::Activation k, Mask mask, RowSlices cut) {
  const bool gated = k.x.cols != cut.cols;
  cut.for_each(Access::width, [&](int64_t row, int64_t col) {
    const int64_t at = row * k.x.cols + col;
    const auto x = Access::fetch(k.x, at);
    typename Access::Bits right{};
    if (gated) right = Access::fetch(k.x, at + cut.cols);
    const uint32_t stream = mask.stream(row);

    auto values = Access::widen(x);
    with_function(k.function, [&](auto function) {
#pragma unroll
      for (int e = 0; e < Access::width; ++e) values[e] = function.value(values[e]);
    });
    if (gated) values *= Access::widen(right);
    mask.apply(values, stream, col);
    Access::store(k.out, row * cut.cols + col, values);
  });
}

template <class Access, bool gated>
__global__ void __launch_bounds__(slice_warps* warp_size)
    activate_backward(kernels::ActivationBackward k, Mask mask, RowSlices cut, Tensor partials) {
  typename Access::Values left_totals{}, right_totals{};
  cut.for_each(Access::width, [&](int64_t row, int64_t col) {
    const int64_t at = row * k.x.cols + col;
    const auto x = Access::load(k.x, at);
    auto grads = Access::load(k.grad_out, row * cut.cols + col);
    typename Access::Values right{};
    if constexpr (gated) right = Access::load(k.x, at + cut.cols);
    mask.apply(grads, mask.stream(row), col);

    with_function(k.function, [&](auto function) {
#pragma unroll
      for (int e = 0; e < Access::width; ++e) {
        const float grad = grads[e];
        grads[e] = function.gradient(x[e], gated ? grad * right[e] : grad);
        right[e] = grad * function.value(x[e]);
      }
    });
    Access::store(k.grad_x, at, grads);
    left_totals += grads;
    if constexpr (gated) {
      Access::store(k.grad_x, at + cut.cols, right);
      right_totals += right;
    }
  });
  if (!present(partials)) return;
  cut.store_sums(left_totals, partials, 0);
  if constexpr (gated) cut.store_sums(right_totals, partials, cut.cols);
}

}  // namespace

void run(const Context& context, const kernels::Activation& k) {
  with_access(context, {k.x, k.out}, [&]<class Access>(Access) {
    const RowSlices cut(k.out, Access::width, ceil_div(k.x.rows, 4 * slice_warps));
    launch(context, activate<Access>, cut.grid(), k, Mask(k.mask), cut);
  });
}

void run(const Context& context, const kernels::ActivationBackward& k) {
  const int64_t slices = activation_slices(k.x.rows);
  const PartialSums sums(context, slices, {k.grad_x_bias});
  with_access(context, {k.x, k.grad_out, k.grad_x}, [&]<class Access>(Access) {
    const RowSlices cut(k.grad_out, Access::width, slices);
    const auto kernel =
        k.gated() ? activate_backward<Access, true> : activate_backward<Access, false>;
    launch(context, kernel, cut.grid(), k, Mask(k.mask), cut, sums[0]);
  });
  sums.finish();
}

}  // namespace lockstep::cuda
