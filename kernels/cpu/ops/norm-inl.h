#include <cmath>

#include "kernels/cpu/runtime/team.h"
#include "kernels/cpu/runtime/workspace.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// A row stays in the first-level cache, so only the first of its passes waits for memory.
inline void norm_row(const kernels::Norm& k, int64_t row) {
  if (k.sum) dropout_row({.x = k.x, .residual = k.residual, .mask = k.mask, .out = k.sum}, row);
  const Row x(k.sum ? k.sum : k.x, row), weight(k.weight), bias(k.bias), out(k.out, row);
  const int64_t width = k.x.cols;

  const auto element = [&](Columns at) LOOP_BODY { return x[at]; };
  const float mean = k.centred ? sum_over(0, width, element) / width : 0;
  const double squares = sum_over(0, width, [&](Columns at) LOOP_BODY {
    const Floats centred = x[at] - splat(mean);
    return centred * centred;
  });
  const float scale = 1 / std::sqrt(squares / width + k.epsilon);
  each_vector(0, width, [&](Columns at) LOOP_BODY {
    const Floats normalised = (x[at] - splat(mean)) * splat(scale);
    out.store(at, hn::MulAdd(normalised, weight[at], bias ? bias[at] : splat(0)));
  });
  k.moments.as<float>()[2 * row] = mean;
  k.moments.as<float>()[2 * row + 1] = scale;
}

inline void run(const kernels::Norm& k, const Team& team) {
  team.each_row(k.x, [&](int64_t row) { norm_row(k, row); });
}

// With n the normalised row and g = grad_out * weight, the row's gradient is
// scale * (g - mean(g) - n * mean(g * n)). RMS norm has no mean(g).
inline void norm_backward_row(const kernels::NormBackward& k, int64_t row,
                              const std::array<float*, 3>& partial_sums) {
  const int64_t width = k.sum.cols;
  const Row x(k.sum, row), weight(k.weight), grad_out(k.grad_out, row), grad_sum(k.grad_sum, row);
  const Row grad_residual(k.grad_residual, row), grad_x(k.grad_x, row);
  const Row grad_weight(partial_sums[0]), grad_bias(partial_sums[1]), grad_x_bias(partial_sums[2]);
  const Floats mean = splat(k.moments.as<float>()[2 * row]);
  const Floats scale = splat(k.moments.as<float>()[2 * row + 1]);

  Floats sums = splat(0);
  Floats products = splat(0);
  each_vector(0, width, [&](Columns at) LOOP_BODY {
    const Floats normalised = (x[at] - mean) * scale;
    const Floats grad = grad_out[at];
    const Floats weighted = grad * weight[at];
    sums += weighted;
    products = hn::MulAdd(weighted, normalised, products);
    if (grad_weight) grad_weight.store(at, hn::MulAdd(grad, normalised, grad_weight[at]));
    grad_bias.add(at, grad);
  });
  const Floats mean_weighted = splat(k.centred ? sum_of_lanes(sums) / width : 0);
  const Floats mean_product = splat(sum_of_lanes(products) / width);

  const RowDropout drop(k.mask, row);
  each_vector(0, width, [&](Columns at) LOOP_BODY {
    const Floats normalised = (x[at] - mean) * scale;
    const Floats centred = grad_out[at] * weight[at] - mean_weighted;
    Floats grad = scale * hn::NegMulAdd(normalised, mean_product, centred);
    if (grad_sum) grad += grad_sum[at];
    grad_residual.store(at, grad);
    grad = drop(at, grad);
    if (grad_x) grad_x.store(at, grad);
    grad_x_bias.add(at, grad);
  });
}

inline void run(const kernels::NormBackward& k, const Team& team) {
  sum_rows(k.sum, std::array{k.grad_weight, k.grad_bias, k.grad_x_bias}, team,
           [&](int64_t row, const auto& sums) { norm_backward_row(k, row, sums); });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
