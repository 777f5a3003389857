#include "core/error.h"
#include "core/nf4.h"
#include "tests/kernels/cases.h"

namespace lockstep::testing {
namespace {

using namespace kernels;

Tensor doubles(Rig& rig, const std::vector<double>& values, Layout layout = {}) {
  const auto value_at = [&](int64_t i) { return values[i]; };
  return rig.tensor(DType::f64, 1, std::ssize(values), value_at, layout);
}

void add_sums(Cases& cases) {
  for (const int64_t rows : {0, 1, 31, 10007}) {
    add_typed(cases, "Sum", fmt::format("{}x7", rows), [=](Rig& rig, DType dtype) {
      const Tensor x = rig.normal(dtype, rows, 7);
      rig.check(Sum{x, 0.3f, false, doubles(rig, {0})});
      rig.check(Sum{x, 0.3f, true, doubles(rig, {2.5}, {.offset = 1})});
    });
  }
  add_case(cases, "Sum", "losses", [](Rig& rig) {
    rig.check(Sum{rig.normal(DType::f32, 37, 1, 1, {.offset = 1}), 1, false, doubles(rig, {1})});
  });
  add_typed(cases, "Sum", "infinity_and_nan", [](Rig& rig, DType dtype) {
    const Tensor x = rig.normal(dtype, 3, 50);
    for (const double bad : {infinity, not_a_number}) {
      rig.spoil(x, 2, 49, bad);
      rig.check(Sum{x, 1, true, doubles(rig, {0})});
    }
  });
}

void check_accumulate(Rig& rig, int64_t count) {
  for (const bool accumulate : {false, true}) {
    for (const DType from : {DType::f32, DType::f64}) {
      for (const DType to : {DType::f32, DType::f64}) {
        const Tensor total = accumulate ? rig.normal(to, 1, count) : rig.output(to, 1, count);
        rig.check(Accumulate{rig.normal(from, 1, count), total, 0.3, 0, accumulate});
      }
    }
  }
}

void check_fixed_point(Rig& rig) {
  // From far below the quantum to past the limit, then ties.
  const auto term = [&](int64_t i) {
    if (i < 600) return std::ldexp(rig.random_normal(), static_cast<int>(i / 10) - 45);
    return (i - 610 + 0.5) * 2 * Accumulate::quantum;
  };
  const Tensor x = rig.tensor(DType::f32, 1, 621, term);
  const Tensor total = rig.output(DType::f64, 1, 621);
  rig.set(x, 0, 0, not_a_number);
  rig.set(x, 0, 1, -infinity);
  rig.set(x, 0, 2, 2048);
  rig.check(Accumulate{x, total, 0.5, 1024, false});
  rig.check(Accumulate{x, total, 1 / 3.0, Accumulate::exact_range, true});
}

// Values for which the reference is exact.
Tensor small_multiples(Rig& rig, int64_t blocks) {
  const auto multiple = [&](int64_t) { return std::round(50 * rig.random_normal()) * 0x1p-10; };
  return rig.tensor(DType::f32, 1, blocks * ExactSquares::block, multiple);
}

void check_any_cut_gives_the_same_bits(Rig& rig) {
  Device& device = rig.device();
  constexpr int64_t block = ExactSquares::block;
  const auto value_at = [&](int64_t i) {
    return rig.random_normal() * std::exp2(i / block % 23 - 16);
  };
  const Tensor x = rig.tensor(DType::f32, 1, 300 * block, value_at);
  const Tensor whole = doubles(rig, {0, 0}), pieces = doubles(rig, {0, 0});
  device.prepare(ExactSquares{x, whole});
  device.run(ExactSquares{x, whole});
  for (const auto& [first, count] : {std::pair{37, 263}, {0, 1}, {1, 36}}) {
    device.run(ExactSquares{x.slice_cols(first * block, count * block), pieces});
  }
  Total expected;
  for (const double value : rig.values(x)) expected.add(value * value);
  const std::vector<double> got = rig.values(whole);
  if (got != rig.values(pieces)) throw RunError("the cut changed the total");
  if (!(std::abs(got[0] + got[1] - expected.value) <= expected.cell().slack)) {
    throw RunError("the total is {}, not {}", got[0] + got[1], expected.value);
  }
}

void add_exact_sums(Cases& cases) {
  for (const int64_t count : {1, 7, 1027}) {
    add_case(cases, "Accumulate", fmt::format("{}_values", count),
             [=](Rig& rig) { check_accumulate(rig, count); });
  }
  add_case(cases, "Accumulate", "fixed_point", check_fixed_point);
  add_case(cases, "Accumulate", "overflows_fp32", [](Rig& rig) {
    rig.check(Accumulate{doubles(rig, {1, 1e39, -1e39, infinity, not_a_number, 2, 3, 4, -1e39}),
                         rig.output(DType::f32, 1, 9)});
  });
  for (const int64_t blocks : {1, 3, 601}) {
    add_case(cases, "ExactSquares", fmt::format("{}_blocks", blocks), [=](Rig& rig) {
      rig.check(ExactSquares{small_multiples(rig, blocks), doubles(rig, {3, 0x1p-30})});
    });
  }
  add_case(cases, "ExactSquares", "any_cut_gives_the_same_bits", check_any_cut_gives_the_same_bits);
  add_case(cases, "ExactSquares", "too_large_or_nan", [](Rig& rig) {
    for (const double bad : {0x1p17, infinity, not_a_number}) {
      const Tensor x = small_multiples(rig, 3);
      rig.set(x, 0, 200, bad);
      rig.check(ExactSquares{x, doubles(rig, {0, 0})});
    }
  });
}

AdamW adamw(Rig& rig, DType dtype, int64_t count) {
  const auto square = [&](int64_t) { return std::pow(0.1 * rig.random_normal(), 2); };
  return {.weights = rig.normal(DType::f32, 1, count),
          .grads = rig.normal(DType::f32, 1, count, 100),
          .first_moment = rig.normal(DType::f32, 1, count, 0.1),
          .second_moment = rig.tensor(DType::f32, 1, count, square),
          .working = dtype == DType::f32 ? Tensor{} : rig.output(dtype, 1, count),
          .grad_squares = doubles(rig, {8.5, 0.5}),
          .decayed = count * 2 / 3,
          .unscale = 0x1p-10f,
          .clip = 1,
          .learning_rate = 0.01,
          .beta1 = 0.9,
          .beta2 = 0.999,
          .epsilon = 1e-4,
          .weight_decay = 0.1,
          .update = 3};
}

// Rounding to the nearest would leave every moment at 1, since the step is too small for bf16.
void check_rounding_is_unbiased(Rig& rig) {
  constexpr int64_t count = 20'003;
  AdamW k = adamw(rig, DType::f32, count);
  rig.check(Zero{k.grads});
  for (Tensor* moment : {&k.first_moment, &k.second_moment}) {
    *moment = rig.tensor(DType::bf16, 1, count, [](int64_t) { return 1.0; });
  }
  k.beta1 = 0.9995;
  k.rounding = 77;
  rig.check(k);
  for (const auto& [moment, beta] :
       {std::pair(k.first_moment, k.beta1), {k.second_moment, k.beta2}}) {
    double mean = 0;
    for (const double value : rig.values(moment)) mean += value / count;
    if (std::abs(mean - beta) > 5e-5) throw RunError("a moment's mean is {}, not {}", mean, beta);
  }
}

void add_conversions(Cases& cases) {
  add_shaped(cases, "Affine", [](Rig& rig, DType dtype, Shape s) {
    rig.check(
        Affine{rig.normal(dtype, s.rows, s.width), rig.output(DType::f32, s.rows, s.width), 1, 1});
    rig.check(
        Affine{rig.normal(dtype, s.rows, s.width), rig.output(dtype, s.rows, s.width), -3.3f});
  });
  add_typed(cases, "Dequantize", "blocks", [](Rig& rig, DType dtype) {
    for (const int64_t blocks : {1, 67}) {
      rig.check(Dequantize{rig.normal(DType::f32, 1, blocks * nf4::words),
                           rig.output(dtype, 1, blocks * nf4::block)});
    }
  });
}

void add_adamw(Cases& cases) {
  add_case(cases, "AdamW", "rounding_is_unbiased", check_rounding_is_unbiased);
  add_typed(cases, "AdamW", "narrow_moments", [](Rig& rig, DType dtype) {
    AdamW k = adamw(rig, dtype, 1027);
    k.first_moment = rig.normal(DType::bf16, 1, 1027, 0.1);
    k.second_moment = rig.tensor(DType::bf16, 1, 1027, [](int64_t i) { return 1e-5 * i; });
    rig.check(k);
  });
  for (const int64_t count : {1, 13, 1024, 70001}) {
    add_typed(cases, "AdamW", fmt::format("{}_weights", count),
              [=](Rig& rig, DType dtype) { rig.check(adamw(rig, dtype, count)); });
  }
  add_case(cases, "AdamW", "clipping_and_decay", [](Rig& rig) {
    AdamW k = adamw(rig, DType::bf16, 50);
    for (const auto& [clip, decayed] : {std::pair{0.0f, 0}, {10.0f, 50}, {0.5f, 17}}) {
      k.clip = clip;
      k.decayed = decayed;
      k.update *= 100;
      rig.check(k);
    }
  });
  add_case(cases, "AdamW", "first_update", [](Rig& rig) {
    AdamW k = adamw(rig, DType::f16, 50);
    rig.check(Zero{k.first_moment});
    rig.check(Zero{k.second_moment});
    rig.set(k.grads, 0, 5, 0);
    k.update = 1;
    rig.check(k);
  });
  add_case(cases, "AdamW", "overflow_changes_nothing", [](Rig& rig) {
    AdamW k = adamw(rig, DType::f16, 50);
    for (const double bad : {infinity, not_a_number}) {
      k.grad_squares = doubles(rig, {bad, 0});
      rig.check(k);
    }
  });
}

void check_muon_stages(Rig& rig, DType dtype, int64_t count, double squares) {
  const Tensor grad_squares = doubles(rig, {squares, 0.5});
  for (const float clip : {0.0f, 1.0f}) {
    rig.check(MuonMomentum{.grads = rig.normal(DType::f32, 1, count, 100),
                           .momentum = rig.normal(DType::f32, 1, count, 0.1),
                           .direction = rig.output(dtype, 1, count),
                           .grad_squares = grad_squares,
                           .unscale = 0x1p-10f,
                           .clip = clip,
                           .beta = 0.95f});
  }
  rig.check(MuonStep{.weights = rig.normal(DType::f32, 1, count),
                     .step = rig.normal(dtype, 1, count),
                     .working = dtype == DType::f32 ? Tensor{} : rig.output(dtype, 1, count),
                     .grad_squares = grad_squares,
                     .learning_rate = 0.02,
                     .weight_decay = 0.1});
}

void add_muon(Cases& cases) {
  for (const int64_t count : {13, 33001}) {
    add_typed(cases, "Muon", fmt::format("{}_weights", count),
              [=](Rig& rig, DType dtype) { check_muon_stages(rig, dtype, count, 8.5); });
  }
  add_case(cases, "Muon", "overflow_changes_nothing", [](Rig& rig) {
    for (const double bad : {infinity, not_a_number}) check_muon_stages(rig, DType::f16, 50, bad);
  });
  for (const int64_t cols : {13, 33000}) {
    add_typed(cases, "Normalize", fmt::format("3x{}", cols), [=](Rig& rig, DType dtype) {
      // The rows are large, zero, and below epsilon.
      const auto value_at = [&](int64_t i) {
        return rig.random_normal() * (i < cols ? 100 : i < 2 * cols ? 0 : 1e-10);
      };
      const Tensor x = rig.tensor(dtype == DType::f16 ? DType::bf16 : dtype, 3, cols, value_at);
      rig.check(Normalize{x, rig.output(dtype, 3, cols), 1e-7f});
    });
  }
}

}  // namespace

void add_update_cases(Cases& cases) {
  add_conversions(cases);
  add_sums(cases);
  add_exact_sums(cases);
  add_adamw(cases);
  add_muon(cases);
}

}  // namespace lockstep::testing
