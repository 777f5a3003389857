#include <algorithm>
#include <numeric>

#include "tests/kernels/cases.h"

namespace lockstep::testing {
namespace {

using namespace kernels;

// With a scale of 4, residual + dropout(x) rounds the same way whether or not it is fused.
constexpr float exact_rate = 0.75f;

void copies(Rig& rig, DType from, Shape s) {
  for (const DType to : float_types) {
    rig.check(Copy{rig.normal(from, s.rows, s.width), rig.output(to, s.rows, s.width)});
  }
  rig.check(Copy{rig.normal(from, s.rows, s.width, 1, {.gap = 3, .offset = 1}),
                 rig.output(DType::bf16, s.rows, s.width, {.gap = 8})});
  rig.check(
      Copy{rig.normal(from, s.rows, s.width), rig.output(from, s.rows, s.width, {.offset = 3})});
  std::vector<int32_t> places(s.rows);
  for (int32_t i = 0; i < s.rows; ++i) places[s.rows - 1 - i] = 2 * i + 1;
  rig.check(Copy{rig.normal(from, s.rows, s.width), rig.output(from, 2 * s.rows, s.width),
                 rig.column(places)});
}

void copies_edge_values(Rig& rig, DType from) {
  const std::vector<double> edges{
      0,       65504,   65519,       65520,       1e5,        3.4e38,     0x1p-14,  0x1p-24,
      0x1p-25, 0x3p-25, 1 + 0x1p-11, 1 + 0x3p-11, 1 + 0x1p-8, 1 + 0x3p-8, infinity, not_a_number};
  const auto edge = [&](int64_t i) { return edges[i / 2 % edges.size()] * (i % 2 == 0 ? 1 : -1); };
  const Tensor x = rig.tensor(from, 1, 61, edge);
  for (const DType to : float_types) {
    rig.check(Copy{x, rig.output(to, 1, 61)});
    // Outputs start as a NaN with every bit set, which careless rounding turns into zero.
    rig.check(Copy{rig.output(from, 1, 19), rig.normal(to, 1, 19)});
  }
}

void column_sums(Rig& rig, DType dtype, Shape s) {
  const Tensor x = rig.normal(dtype, s.rows, s.width);
  for (const bool accumulate : {false, true}) {
    rig.check(ColumnSum{x, rig.gradient(1, s.width, accumulate), accumulate});
  }
}

Embedding embedding(Rig& rig, DType dtype, Shape s, int tables) {
  Embedding k{.out = rig.output(dtype, s.rows, s.width)};
  for (int i = 0; i < tables; ++i) {
    const int64_t entries = 5 - i;
    k.lookups[i] = {rig.normal(dtype, entries, s.width),
                    rig.column(rig.integers(s.rows, -1, entries))};
  }
  return k;
}

EmbeddingBackward embedding_backward(Rig& rig, DType dtype, Shape s, int64_t entries,
                                     bool accumulate) {
  const std::vector<int32_t> ids = rig.integers(s.rows, -2, entries);
  std::vector<int32_t> order(s.rows);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return ids[a] < ids[b]; });
  return {rig.normal(dtype, s.rows, s.width),         rig.column(ids), rig.column(order),
          rig.gradient(entries, s.width, accumulate), accumulate,      accumulate ? -1 : 3};
}

Dropout dropout(Rig& rig, DType dtype, Shape s, float rate, bool residual) {
  return {rig.normal(dtype, s.rows, s.width),
          residual ? rig.normal(dtype, s.rows, s.width) : Tensor{}, rig.mask(rate, s.rows),
          rig.output(dtype, s.rows, s.width)};
}

Norm norm(Rig& rig, DType dtype, Shape s, float rate, bool residual) {
  const Dropout front = dropout(rig, dtype, s, rate, residual);
  return {.x = front.x,
          .residual = front.residual,
          .mask = front.mask,
          .weight = rig.normal(dtype, 1, s.width),
          .bias = rig.normal(dtype, 1, s.width),
          .epsilon = 1e-3f,
          .sum = residual || rate > 0 ? front.out : Tensor{},
          .out = rig.output(dtype, s.rows, s.width),
          .moments = rig.output(DType::f32, s.rows, 2)};
}

NormBackward norm_backward(Rig& rig, const Norm& forward, bool accumulate) {
  const auto [data, dtype, rows, width, stride] = forward.out;
  return {.grad_out = rig.normal(dtype, rows, width),
          .grad_sum = forward.residual ? rig.normal(dtype, rows, width) : Tensor{},
          .sum = forward.sum ? forward.sum : forward.x,
          .moments = forward.moments,
          .weight = forward.weight,
          .centred = forward.centred,
          .mask = forward.mask,
          .grad_residual = rig.output(dtype, rows, width),
          .grad_x = forward.mask.active() ? rig.output(dtype, rows, width) : Tensor{},
          .grad_weight = rig.vector_gradient(width, accumulate),
          .grad_bias = forward.bias ? rig.vector_gradient(width, accumulate) : Gradient{},
          .grad_x_bias = forward.residual ? rig.vector_gradient(width, !accumulate) : Gradient{}};
}

void norm_both_ways(Rig& rig, const Norm& forward, bool accumulate) {
  rig.check(forward);
  rig.check(norm_backward(rig, forward, accumulate));
}

void activation_both_ways(Rig& rig, Nonlinearity function, const Tensor& x) {
  rig.check(Activation{function, x, rig.output(x.dtype, x.rows, x.cols)});
  rig.check(ActivationBackward{function, x, rig.normal(x.dtype, x.rows, x.cols),
                               rig.output(x.dtype, x.rows, x.cols)});
}

// With dropout, and a bias's gradient. If `gated`, x is twice the width.
void fused_activation(Rig& rig, DType dtype, Shape s, Nonlinearity function, bool gated) {
  const int64_t cols = gated ? 2 * s.width : s.width;
  const Activation k{function, rig.normal(dtype, s.rows, cols, 2),
                     rig.output(dtype, s.rows, s.width), rig.mask(0.2f, s.rows)};
  rig.check(k);
  rig.check(ActivationBackward{function, k.x, rig.normal(dtype, s.rows, s.width),
                               rig.output(dtype, s.rows, cols), k.mask,
                               rig.vector_gradient(cols, gated)});
}

// T5's: no mean and no bias, and a stream in fp32 beyond the range of fp16.
void rms_norms(Rig& rig, DType dtype, Shape s) {
  Norm k = norm(rig, dtype, s, exact_rate, true);
  k.centred = false;
  k.bias = {};
  norm_both_ways(rig, k, false);
  k.sum = rig.output(DType::f32, s.rows, s.width);
  k.x = rig.normal(DType::f32, s.rows, s.width, 1e5);
  norm_both_ways(rig, k, true);
}

void frozen_norms(Rig& rig, DType dtype, Shape s) {
  const Norm forward = norm(rig, dtype, s, 0, true);
  rig.check(forward);
  NormBackward k = norm_backward(rig, forward, false);
  k.grad_weight = k.grad_bias = {};
  rig.check(k);
  k.grad_x_bias = {};
  rig.check(k);
}

constexpr Nonlinearity nonlinearities[] = {Nonlinearity::gelu_tanh, Nonlinearity::gelu_erf,
                                           Nonlinearity::relu,      Nonlinearity::silu,
                                           Nonlinearity::sigmoid,   Nonlinearity::tanh};

void add_shapes(Cases& cases) {
  add_shaped(cases, "Copy", copies);
  add_shaped(cases, "ColumnSum", column_sums);
  add_shaped(cases, "Embedding", [](Rig& rig, DType dtype, Shape s) {
    for (const int tables : {1, 2, 3}) rig.check(embedding(rig, dtype, s, tables));
    rig.check(embedding_backward(rig, dtype, s, 7, false));
    rig.check(embedding_backward(rig, dtype, s, 2, true));
  });
  add_shaped(cases, "Dropout", [](Rig& rig, DType dtype, Shape s) {
    rig.check(dropout(rig, dtype, s, 0.1f, false));
    rig.check(dropout(rig, dtype, s, 0.6f, true));
    rig.check(dropout(rig, dtype, s, 0, true));
  });
  add_shaped(cases, "Norm", [](Rig& rig, DType dtype, Shape s) {
    norm_both_ways(rig, norm(rig, dtype, s, 0, false), false);
    norm_both_ways(rig, norm(rig, dtype, s, exact_rate, true), true);
  });
  for (const Shape s : {Shape{0, 8}, {3, 7}, {35, 264}}) {
    add_typed(cases, "Norm", "rms_" + s.name(),
              [=](Rig& rig, DType dtype) { rms_norms(rig, dtype, s); });
    add_typed(cases, "Norm", "frozen_" + s.name(),
              [=](Rig& rig, DType dtype) { frozen_norms(rig, dtype, s); });
    add_typed(cases, "Activation", "fused_" + s.name(), [=](Rig& rig, DType dtype) {
      fused_activation(rig, dtype, s, Nonlinearity::silu, true);
      fused_activation(rig, dtype, s, Nonlinearity::gelu_tanh, true);
      fused_activation(rig, dtype, s, Nonlinearity::relu, false);
    });
  }
  for (const Shape s : {Shape{0, 8}, {1, 1}, {3, 7}, {67, 33}}) {
    add_typed(cases, "Activation", s.name(), [=](Rig& rig, DType dtype) {
      for (const Nonlinearity function : nonlinearities) {
        activation_both_ways(rig, function, rig.normal(dtype, s.rows, s.width, 3));
      }
    });
  }
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::f64, DType::i32}) {
    add_case(cases, "Zero", std::string(name_of(dtype)), [=](Rig& rig) {
      for (const Shape s : shapes) {
        rig.check(Zero{rig.output(dtype, s.rows, s.width)});
      }
    });
  }
}

void add_corners(Cases& cases) {
  add_typed(cases, "Copy", "ties_overflow_and_subnormals", copies_edge_values);
  add_typed(cases, "Norm", "residual_or_dropout_alone", [](Rig& rig, DType dtype) {
    norm_both_ways(rig, norm(rig, dtype, {5, 40}, 0, true), false);
    norm_both_ways(rig, norm(rig, dtype, {5, 40}, exact_rate, false), false);
  });
  // The mean of the squares minus the square of the mean would lose the variance.
  add_typed(cases, "Norm", "large_mean", [](Rig& rig, DType dtype) {
    Norm k = norm(rig, dtype, {3, 200}, 0, false);
    k.x = rig.tensor(dtype, 3, 200, [&](int64_t) { return 1000 + 3 * rig.random_normal(); });
    norm_both_ways(rig, k, false);
  });
  add_typed(cases, "Activation", "zero_and_far_out", [](Rig& rig, DType dtype) {
    const auto growing = [](int64_t i) { return i == 0 ? 0 : std::pow(-1.5, i - 20); };
    for (const Nonlinearity function : nonlinearities) {
      activation_both_ways(rig, function, rig.tensor(dtype, 1, 47, growing));
    }
  });
}

void add_non_finite(Cases& cases, const std::string& name, double bad) {
  constexpr Shape s{6, 40};
  add_typed(cases, "Norm", name, [=](Rig& rig, DType dtype) {
    const Norm forward = norm(rig, dtype, s, 0, true);
    rig.check(forward);
    const NormBackward backward = norm_backward(rig, forward, false);
    rig.spoil(backward.grad_out, 4, 39, bad);
    rig.check(backward);
    rig.spoil(forward.x, 2, 3, bad);
    rig.check(forward);
  });
  add_typed(cases, "Activation", name, [=](Rig& rig, DType dtype) {
    const Tensor x = rig.normal(dtype, s.rows, s.width), out = rig.output(dtype, s.rows, s.width);
    const Tensor ones = rig.tensor(dtype, s.rows, s.width, [](int64_t) { return 1; });
    rig.spoil(x, 1, 5, bad);
    for (const Nonlinearity function : nonlinearities) {
      rig.check(Activation{function, x, out});
      rig.check(ActivationBackward{function, ones, x, out});
    }
  });
  add_typed(cases, "Dropout", name, [=](Rig& rig, DType dtype) {
    const Dropout k = dropout(rig, dtype, s, 0.5f, true);
    rig.spoil(k.residual, 5, 39, bad);
    rig.check(k);
  });
  add_typed(cases, "Embedding", name, [=](Rig& rig, DType dtype) {
    const EmbeddingBackward k = embedding_backward(rig, dtype, s, 9, false);
    for (int64_t row = 0; row < s.rows; ++row) rig.spoil(k.grad_out, row, row, bad);
    rig.check(k);
    rig.check(ColumnSum{k.grad_out, rig.gradient(1, s.width, false)});
  });
}

void add_sizes(Cases& cases) {
  add_typed(cases, "Norm", "fewer_rows_than_prepared", [](Rig& rig, DType dtype) {
    const Norm largest = norm(rig, dtype, {700, 24}, 0, true);
    rig.prepare(largest);
    rig.prepare(norm_backward(rig, largest, false));
    for (const int64_t rows : {0, 1, 130}) {
      norm_both_ways(rig, norm(rig, dtype, {rows, 24}, 0, true), false);
    }
  });
  add_typed(cases, "ColumnSum", "fewer_rows_than_prepared", [](Rig& rig, DType dtype) {
    rig.prepare(ColumnSum{rig.output(dtype, 1100, 24), rig.gradient(1, 24, false)});
    for (const int64_t rows : {0, 1, 513, 1099}) column_sums(rig, dtype, {rows, 24});
  });
}

void add_tall(Cases& cases) {
  static constexpr Shape tall{many_rows, 8};
  add_case(cases, "Copy", "many_rows", [](Rig& rig) {
    rig.check_once(Copy{rig.normal(DType::f32, many_rows, 3, 1, {.gap = 1}),
                        rig.output(DType::f16, many_rows, 3)});
  });
  add_case(cases, "ColumnSum", "many_rows", [](Rig& rig) { column_sums(rig, DType::f16, tall); });
  add_case(cases, "Embedding", "many_rows", [](Rig& rig) {
    rig.check_once(embedding(rig, DType::bf16, tall, 1));
    rig.check_once(embedding_backward(rig, DType::bf16, tall, many_rows, false));
  });
  add_case(cases, "Dropout", "many_rows",
           [](Rig& rig) { rig.check_once(dropout(rig, DType::f16, tall, 0.1f, false)); });
  add_case(cases, "Norm", "many_rows", [](Rig& rig) {
    const Norm forward = norm(rig, DType::bf16, tall, 0, false);
    rig.check_once(forward);
    rig.check_once(norm_backward(rig, forward, false));
  });
}

}  // namespace

void add_row_cases(Cases& cases) {
  add_shapes(cases);
  add_corners(cases);
  add_non_finite(cases, "infinity", infinity);
  add_non_finite(cases, "nan", not_a_number);
  add_sizes(cases);
  add_tall(cases);
}

}  // namespace lockstep::testing
