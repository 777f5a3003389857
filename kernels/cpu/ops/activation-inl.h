#include "kernels/cpu/runtime/team.h"
#include "kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

struct ValueAndSlope {
  Floats value;
  Floats slope;
};

// x sigmoid(z), given z and its slope at x.
HWY_INLINE ValueAndSlope self_gated(Floats x, Floats z, Floats z_slope) {
  const Floats decay = exponential(hn::Neg(hn::Abs(z)));
  const Floats upper = splat(1) / (splat(1) + decay);  // sigmoid(|z|)
  const Floats lower = decay * upper;                  // sigmoid(-|z|)
  const Floats gate = hn::IfThenElse(x < splat(0), lower, upper);
  return {x * gate, hn::MulAdd(x * (upper * lower), z_slope, gate)};
}

// Here z is twice the argument of the usual tanh.
HWY_INLINE ValueAndSlope gelu_tanh(Floats x) {
  constexpr float linear = 1.59576912f;  // 2 sqrt(2 / pi)
  constexpr float cubic = linear * 0.044715f;
  return self_gated(x, x * hn::MulAdd(x * x, splat(cubic), splat(linear)),
                    hn::MulAdd(x * x, splat(3 * cubic), splat(linear)));
}

// x Phi(x), with erfc from Abramowitz and Stegun's 7.1.26, which is within 1.5e-7.
HWY_INLINE ValueAndSlope gelu_erf(Floats x) {
  const Floats t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.3275911f * 0.70710678f), splat(1));
  Floats series = hn::MulAdd(t, splat(1.061405429f), splat(-1.453152027f));
  series = hn::MulAdd(t, series, splat(1.421413741f));
  series = hn::MulAdd(t, series, splat(-0.284496736f));
  series = hn::MulAdd(t, series, splat(0.254829592f));
  const Floats bell = exponential(x * x * splat(-0.5f));
  const Floats tail = splat(0.5f) * t * series * bell;
  const Floats gate = hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
  return {x * gate, hn::MulAdd(x * splat(0.39894228f), bell, gate)};
}

HWY_INLINE ValueAndSlope relu(Floats x) {
  // Written so that a NaN passes, which Max would drop.
  return {hn::IfThenZeroElse(x < splat(0), x), hn::IfThenZeroElse(x <= splat(0), splat(1))};
}

HWY_INLINE ValueAndSlope sigmoid(Floats x) {
  const Floats decay = exponential(hn::Neg(hn::Abs(x)));
  const Floats upper = splat(1) / (splat(1) + decay), lower = decay * upper;
  return {hn::IfThenElse(x < splat(0), lower, upper), upper * lower};
}

HWY_INLINE ValueAndSlope hyperbolic_tangent(Floats x) {
  const auto [value, slope] = sigmoid(x + x);
  return {hn::MulSub(value, splat(2), splat(1)), slope * splat(4)};
}

HWY_INLINE ValueAndSlope evaluate(kernels::Nonlinearity function, Floats x) {
  if (function == kernels::Nonlinearity::gelu_tanh) return gelu_tanh(x);
  if (function == kernels::Nonlinearity::silu) return self_gated(x, x, splat(1));
  if (function == kernels::Nonlinearity::gelu_erf) return gelu_erf(x);
  if (function == kernels::Nonlinearity::relu) return relu(x);
  return function == kernels::Nonlinearity::sigmoid ? sigmoid(x) : hyperbolic_tangent(x);
}

// What follows a tensor's first `width` columns: the right half if it is gated, or else nothing.
inline Row beyond(const Tensor& tensor, int64_t width, int64_t row) {
  return Row(tensor.slice_cols(width, tensor.cols - width), row);
}

inline void run(const kernels::Activation& k, const Team& team) {
  team.each_row(k.x, [&](int64_t row) HWY_ATTR {
    const Row x(k.x, row), factors = beyond(k.x, k.out.cols, row), out(k.out, row);
    const RowDropout drop(k.mask, row);
    each_vector(0, k.out.cols, [&, function = k.function](Columns at) LOOP_BODY {
      const Floats value = evaluate(function, x[at]).value;
      out.store(at, drop(at, factors ? value * factors[at] : value));
    });
  });
}

inline void run(const kernels::ActivationBackward& k, const Team& team) {
  const int64_t width = k.grad_out.cols;
  sum_rows(k.x, std::array{k.grad_x_bias}, team, [&](int64_t row, const auto& sums) HWY_ATTR {
    const Row x(k.x, row), grad_out(k.grad_out, row), grad_x(k.grad_x, row), bias(sums[0]);
    const Row factors = beyond(k.x, width, row), grad_factors = beyond(k.grad_x, width, row);
    const RowDropout drop(k.mask, row);
    each_vector(0, width, [&, function = k.function](Columns at) LOOP_BODY {
      const auto [value, slope] = evaluate(function, x[at]);
      Floats grad = drop(at, grad_out[at]);
      if (factors) {
        grad_factors.store(at, grad * value);
        bias.add({at.first + width, at.count}, grad * value);
        grad *= factors[at];
      }
      grad_x.store(at, grad * slope);
      bias.add(at, grad * slope);
    });
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
