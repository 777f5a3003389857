#include <numbers>

#include "tests/kernels/reference_parts.h"

namespace lockstep::testing::reference {
namespace {

// That of a bias in x, from x's gradient as the reference has left it, unrounded.
void sum_rows_of(const Tensor& grad_x, const Gradient& gradient, Mirror& m) {
  const Matrix grads = m[grad_x];
  sum_rows(gradient, grad_x.rows, m, [&](int64_t i, int64_t j) {
    return Total{grads(i, j), grads.at(i, j).slack / fp32_slack};
  });
}

// Most nonlinearities are x times a gate between 0 and 1.
struct Gate {
  double value = 0;
  double slope = 0;
};

Gate gate(Nonlinearity function, double x) {
  using std::numbers::pi;
  if (function == Nonlinearity::relu) return {x > 0 ? 1.0 : 0.0, 0};
  if (function == Nonlinearity::silu) {
    const double sigmoid = 1 / (1 + std::exp(-x));
    return {sigmoid, sigmoid * (1 - sigmoid)};
  }
  if (function == Nonlinearity::gelu_erf) {
    return {std::erfc(-x / std::sqrt(2)) / 2, std::exp(-x * x / 2) / std::sqrt(2 * pi)};
  }
  const double tanh = std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x));
  return {(1 + tanh) / 2, (1 - tanh * tanh) / 2 * std::sqrt(2 / pi) * (1 + 3 * 0.044715 * x * x)};
}

struct Point {
  double value;
  double slope;
  double size;  // what its error scales with
};

Point evaluate(Nonlinearity function, double x) {
  if (function == Nonlinearity::tanh) return {std::tanh(x), 1 / std::pow(std::cosh(x), 2), 1};
  const bool is_sigmoid = function == Nonlinearity::sigmoid;
  const auto [value, slope] = gate(is_sigmoid ? Nonlinearity::silu : function, x);
  return is_sigmoid ? Point{value, slope, 1} : Point{x * value, value + x * slope, std::abs(x)};
}

}  // namespace

void compute(const Dropout& k, Mirror& m) {
  const Matrix x = m[k.x], residual = m[k.residual], row_keys = m[k.mask.row_keys];
  fill(k.out, m, [&](int64_t i, int64_t j) {
    Total total = starting_from(residual, static_cast<bool>(k.residual), i, j);
    total.add(x(i, j) * keep_factor(k.mask, row_keys, i, j));
    return total.cell();
  });
}

void compute(const Norm& k, Mirror& m) {
  if (k.sum) compute(Dropout{k.x, k.residual, k.mask, k.sum}, m);
  const Matrix sum = m[k.sum ? k.sum : k.x], weight = m[k.weight], bias = m[k.bias];
  const Matrix out = m[k.out], moments = m[k.moments];
  const int64_t width = k.x.cols;
  for (int64_t i = 0; i < k.x.rows; ++i) {
    const auto x = [&](int64_t j) { return round_to((k.sum ? k.sum : k.x).dtype, sum(i, j)); };
    Total mean;
    for (int64_t j = 0; j < width && k.centred; ++j) mean.add(x(j) / width);
    double variance = 0;
    for (int64_t j = 0; j < width; ++j) variance += std::pow(x(j) - mean.value, 2) / width;
    const double scale = 1 / std::sqrt(variance + k.epsilon);
    moments.at(i, 0) = mean.cell();
    moments.at(i, 1) = {scale, fp32_slack * scale * (1 + mean.size * scale / 16)};
    for (int64_t j = 0; j < width; ++j) {
      const double size = (std::abs(x(j)) + mean.size) * scale * std::abs(weight(0, j));
      const double shift = k.bias ? bias(0, j) : 0;
      out.at(i, j) = {(x(j) - mean.value) * scale * weight(0, j) + shift,
                      fp32_slack * (size + std::abs(shift))};
    }
  }
}

void compute(const NormBackward& k, Mirror& m) {
  const Matrix grad_out = m[k.grad_out], grad_sum = m[k.grad_sum], sum = m[k.sum];
  const Matrix moments = m[k.moments], weight = m[k.weight], row_keys = m[k.mask.row_keys];
  const Matrix grad_residual = m[k.grad_residual], grad_x = m[k.grad_x];
  const int64_t width = k.sum.cols;
  const auto normalised = [&](int64_t i, int64_t j) {
    return (sum(i, j) - moments(i, 0)) * moments(i, 1);
  };
  for (int64_t i = 0; i < k.sum.rows; ++i) {
    Total mean, product;
    for (int64_t j = 0; j < width; ++j) {
      if (k.centred) mean.add(grad_out(i, j) * weight(0, j) / width);
      product.add(grad_out(i, j) * weight(0, j) * normalised(i, j) / width);
    }
    for (int64_t j = 0; j < width; ++j) {
      Total grad = starting_from(grad_sum, static_cast<bool>(k.grad_sum), i, j);
      grad.add(moments(i, 1) * grad_out(i, j) * weight(0, j));
      grad.value -= moments(i, 1) * (mean.value + normalised(i, j) * product.value);
      grad.size += moments(i, 1) * (mean.size + std::abs(normalised(i, j)) * product.size);
      grad_residual.at(i, j) = grad.cell();
      const double keep = keep_factor(k.mask, row_keys, i, j);
      // A back end may scale the rounded gradient, and a subnormal one is off by a fixed amount.
      const double subnormal = k.grad_x.dtype == DType::f16 ? 0x1p-25 : 0;
      if (k.grad_x) grad_x.at(i, j) = {grad.value * keep, (grad.cell().slack + subnormal) * keep};
    }
  }
  sum_rows(k.grad_weight, k.sum.rows, m,
           [&](int64_t i, int64_t j) { return one_term(grad_out(i, j) * normalised(i, j)); });
  sum_rows(k.grad_bias, k.sum.rows, m,
           [&](int64_t i, int64_t j) { return one_term(grad_out(i, j)); });
  sum_rows_of(k.grad_x ? k.grad_x : k.grad_residual, k.grad_x_bias, m);
}

void compute(const Activation& k, Mirror& m) {
  const Matrix x = m[k.x], row_keys = m[k.mask.row_keys];
  fill(k.out, m, [&](int64_t i, int64_t j) {
    const double factor =
        (k.gated() ? x(i, k.out.cols + j) : 1) * keep_factor(k.mask, row_keys, i, j);
    const Point point = evaluate(k.function, x(i, j));
    return Cell{factor * point.value, fp32_slack * std::abs(factor) * point.size};
  });
}

void compute(const ActivationBackward& k, Mirror& m) {
  const Matrix x = m[k.x], grad_out = m[k.grad_out], row_keys = m[k.mask.row_keys];
  const int64_t width = k.grad_out.cols;
  fill(k.grad_x, m, [&](int64_t i, int64_t col) {
    const int64_t j = col % width;
    const auto [value, slope, size] = evaluate(k.function, x(i, j));
    double grad = grad_out(i, j) * keep_factor(k.mask, row_keys, i, j);
    if (col >= width) return Cell{grad * value, fp32_slack * std::abs(grad) * size};
    if (k.gated()) grad *= x(i, width + j);
    return Cell{grad * slope, fp32_slack * std::abs(grad) * (1 + size)};
  });
  sum_rows_of(k.grad_x, k.grad_x_bias, m);
}

}  // namespace lockstep::testing::reference
