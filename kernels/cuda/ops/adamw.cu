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

__global__ void __launch_bounds__(elementwise_threads)
    update_weights(kernels::AdamW k, Coefficients c, FlatRange range) {
  if (overflowed(k.grad_squares)) return;
  const float grad_scale = gradient_scale(k);

  range.for_each<Packed<float>>([&](auto access, int64_t i) {
    constexpr int n = decltype(access)::width;
    const auto grads = load_floats<n>(elements<float>(k.grads) + i);
    auto weights = load_floats<n>(elements<float>(k.weights) + i);
    auto first = load_floats<n>(elements<float>(k.first_moment) + i);
    auto second = load_floats<n>(elements<float>(k.second_moment) + i);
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
    store_floats(elements<float>(k.first_moment) + i, first);
    store_floats(elements<float>(k.second_moment) + i, second);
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
