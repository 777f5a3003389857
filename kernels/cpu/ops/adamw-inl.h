#include <cmath>

#include "kernels/cpu/runtime/team.h"
#include "kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// Without gradients a moment decays until it is subnormal, and sticks there. Many CPUs would take a
// hundred cycles for each operation on it, in every later step.
HWY_INLINE Floats without_subnormals(Floats moment) {
  return hn::IfThenZeroElse(hn::Abs(moment) < splat(std::numeric_limits<float>::min()), moment);
}

// To a bf16 value, up or down as 16 random bits decide. On average it stays the same.
HWY_INLINE Floats rounded_at_random(Floats moment, Words bits) {
  return hn::BitCast(f32s, hn::And(hn::BitCast(u32s, moment) + bits, splat_word(0xffff0000)));
}

template <bool is_narrow>
void update_weights(const kernels::AdamW& k, float grad_scale, int64_t first, int64_t end,
                    double weight_decay) {
  const Floats scale = splat(grad_scale);
  const Floats shrink = splat(1 - k.learning_rate * weight_decay);
  const Floats rest1 = splat(1 - k.beta1);
  const Floats beta2 = splat(k.beta2);
  const Floats rest2 = splat(1 - k.beta2);
  const Floats step_size = splat(k.learning_rate / (1 - std::pow(k.beta1, k.update)));
  const Floats unbias = splat(1 / std::sqrt(1 - std::pow(k.beta2, k.update)));
  const Floats epsilon = splat(k.epsilon);
  const Row weights(k.weights.as<float>()), grads(k.grads.as<float>()), working(k.working);
  constexpr DType of_moments = is_narrow ? DType::bf16 : DType::f32;
  const Row means(k.first_moment.data, of_moments), squares(k.second_moment.data, of_moments);
  each_vector(first, end, [&](Columns at) LOOP_BODY {
    const Floats grad = grads[at] * scale;
    const Floats old_mean = means[at];
    const Floats mean = hn::MulAdd(grad - old_mean, rest1, old_mean);
    const Floats square = hn::MulAdd(grad * rest2, grad, squares[at] * beta2);
    const Floats direction = mean / hn::MulAdd(hn::Sqrt(square), unbias, epsilon);
    const Floats weight = hn::NegMulAdd(step_size, direction, weights[at] * shrink);
    if constexpr (is_narrow) {
      const Words places = hn::Iota(u32s, 0) + splat_word(at.first);
      const Words bits = mix32(splat_word(k.rounding) + places * splat_word(dropout::pair_step));
      const Words low = hn::And(bits, splat_word(0xffff)), high = hn::ShiftRight<16>(bits);
      means.store(at, rounded_at_random(without_subnormals(mean), low));
      squares.store(at, rounded_at_random(without_subnormals(square), high));
    } else {
      means.store(at, without_subnormals(mean));
      squares.store(at, without_subnormals(square));
    }
    weights.store(at, weight);
    if (working) working.store(at, weight);
  });
}

inline double gradient_norm(const Tensor& grad_squares) {
  return std::sqrt(grad_squares.as<double>()[0] + grad_squares.as<double>()[1]);
}

// What unscales and clips the gradients.
template <class Update>
float gradient_scale(const Update& k) {
  const double clipping = k.clip / (gradient_norm(k.grad_squares) + 1e-6);
  return k.unscale * (k.clip > 0 ? std::min(1.0, clipping) : 1.0);
}

inline void run(const kernels::AdamW& k, const Team& team) {
  if (!std::isfinite(gradient_norm(k.grad_squares))) return;
  const float grad_scale = gradient_scale(k);
  const auto update =
      k.first_moment.dtype == DType::bf16 ? update_weights<true> : update_weights<false>;
  team.each_range(k.weights.count(), Team::grain, [&](int64_t first, int64_t count) {
    const int64_t border = std::clamp(k.decayed, first, first + count);
    update(k, grad_scale, first, border, k.weight_decay);
    update(k, grad_scale, border, first + count, 0);
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
