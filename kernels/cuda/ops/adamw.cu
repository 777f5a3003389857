#include <bit>

#include "core/random.h"
#include "kernels/cuda/ops/update.cuh"

namespace lockstep::cuda {
namespace {

// The hyperparameters as the update uses them, worked out in fp64.
struct Coefficients {
  float shrink;  // of decayed weights
  float first_rate;
  float beta2;
  float second_rate;
  float deviation_scale;
  float epsilon;
  float step_size;

  explicit Coefficients(const kernels::AdamW& k)
      : shrink(static_cast<float>(1 - k.learning_rate * k.weight_decay)),
        first_rate(static_cast<float>(1 - k.beta1)),
        beta2(static_cast<float>(k.beta2)),
        second_rate(static_cast<float>(1 - k.beta2)),
        deviation_scale(static_cast<float>(1 / std::sqrt(bias_correction(k.beta2, k.update)))),
        epsilon(static_cast<float>(k.epsilon)),
        step_size(static_cast<float>(k.learning_rate / bias_correction(k.beta1, k.update))) {}

  static double bias_correction(double beta, int64_t update) {
    return 1 - std::pow(beta, static_cast<double>(update));
  }
};

__device__ void store_working(const Tensor& working, int64_t i, const Floats<1>& w) {
  store_element(working, i, w[0]);
}

__device__ void store_working(const Tensor& working, int64_t i, const Floats<4>& w) {
  const uint2 bits = working.dtype == DType::f16
                         ? uint2{pack<__half>(w[0], w[1]), pack<__half>(w[2], w[3])}
                         : uint2{pack<__nv_bfloat16>(w[0], w[1]), pack<__nv_bfloat16>(w[2], w[3])};
  store_aligned(elements<uint16_t>(working) + i, bits);
}

template <int n>
__device__ __forceinline__ Floats<n> load_moment(const Tensor& moment, int64_t i) {
  if (moment.dtype == DType::f32) return load_floats<n>(elements<float>(moment) + i);
  if constexpr (n == 1) {
    return {load_element(moment, i)};
  } else {
    const auto bits = load_aligned<uint2>(elements<uint16_t>(moment) + i);
    const float2 a = unpack<__nv_bfloat16>(bits.x), b = unpack<__nv_bfloat16>(bits.y);
    return {a.x, a.y, b.x, b.y};
  }
}

// In bf16 it goes up or down as 16 random bits decide, and on average stays the same.
template <size_t n>
__device__ __forceinline__ void store_moment(const Tensor& moment, int64_t i,
                                             std::array<float, n> values, uint32_t stream,
                                             int half) {
  if (moment.dtype == DType::f32) return store_floats(elements<float>(moment) + i, values);
#pragma unroll
  for (size_t e = 0; e < n; ++e) {
    const uint32_t bits = dropout::pair_bits(stream, static_cast<uint32_t>(i + e)) >> 16 * half;
    const uint32_t moved = std::bit_cast<uint32_t>(values[e]) + (bits & 0xffff);
    values[e] = std::bit_cast<float>(moved & 0xffff0000);
  }
  store_working(moment, i, values);
}

__global__ void __launch_bounds__(elementwise_threads)
    update_weights(kernels::AdamW k, Coefficients c, FlatRange range) {
  if (overflowed(k.grad_squares)) return;
  const float grad_scale = gradient_scale(k);

  range.for_each<Packed<float>>([&](auto access, int64_t i) {
    constexpr int n = decltype(access)::width;
    const auto grads = load_floats<n>(elements<float>(k.grads) + i);
    auto weights = load_floats<n>(elements<float>(k.weights) + i);
    auto first = load_moment<n>(k.first_moment, i), second = load_moment<n>(k.second_moment, i);
    // Every fused operation is spelled out, so that a weight's bits do not depend on whether a
    // shard's end leaves it in a chunk or in the tail.
#pragma unroll
    for (int e = 0; e < n; ++e) {
      const float grad = grads[e] * grad_scale;
      first[e] = fmaf(c.first_rate, fmaf(grads[e], grad_scale, -first[e]), first[e]);
      second[e] = fmaf(c.second_rate * grad, grad, c.beta2 * second[e]);
      const float direction = first[e] / fmaf(sqrtf(second[e]), c.deviation_scale, c.epsilon);
      weights[e] = fmaf(-c.step_size, direction, weights[e] * (i + e < k.decayed ? c.shrink : 1));
    }
    store_floats(elements<float>(k.weights) + i, weights);
    store_moment(k.first_moment, i, first, k.rounding, 0);
    store_moment(k.second_moment, i, second, k.rounding, 1);
    if (present(k.working)) store_working(k.working, i, weights);
  });
}

}  // namespace

void run(const Context& context, const kernels::AdamW& k) {
  constexpr int width = Packed<float>::width;
  const FlatRange range =
      flat_range(context, width, {k.weights, k.grads, k.first_moment, k.second_moment, k.working});
  const Grid grid = elementwise_grid(context, range.items(width));
  launch(context, update_weights, grid, k, Coefficients(k), range);
}

}  // namespace lockstep::cuda
