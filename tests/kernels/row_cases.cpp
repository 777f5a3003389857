#include <algorithm>
#include <numeric>

#include "tests/kernels/cases.h"

namespace lockstep::testing {
namespace {

using namespace kernels;

struct Shape {
  int64_t rows;
  int64_t width;

  std::string name() const { return fmt::format("{}x{}", rows, width); }
};

// Widths below, at and past a vector, a warp's reach and a block's; odd ones misalign every row.
constexpr Shape shapes[] = {{0, 8},    {1, 1},   {3, 7},    {5, 16},   {67, 33},
                            {130, 64}, {9, 768}, {4, 1031}, {3, 4104}, {2, 9001}};

// With a scale of 4, residual + dropout(x) rounds the same way whether or not it is fused.
constexpr float exact_rate = 0.75f;

void add_shaped(Cases& cases, const std::string& kernel, void (*body)(Rig&, DType, Shape)) {
  for (const Shape shape : shapes) {
    add_typed(cases, kernel, shape.name(), [=](Rig& rig, DType dtype) { body(rig, dtype, shape); });
  }
}

void copies(Rig& rig, DType from, Shape s) {
  for (const DType to : float_types) {
    rig.check(Copy{rig.normal(from, s.rows, s.width), rig.output(to, s.rows, s.width)});
  }
  rig.check(Copy{rig.normal(from, s.rows, s.width, 1, {.gap = 3, .offset = 1}),
                 rig.output(DType::bf16, s.rows, s.width, {.gap = 8})});
  rig.check(
      Copy{rig.normal(from, s.rows, s.width), rig.output(from, s.rows, s.width, {.offset = 3})});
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

Gradient vector_gradient(Rig& rig, int64_t width, bool accumulate) {
  return {rig.gradient(1, width, accumulate), accumulate};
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
          .grad_weight = vector_gradient(rig, width, accumulate),
          .grad_bias = forward.bias ? vector_gradient(rig, width, accumulate) : Gradient{},
          .grad_x_bias = forward.residual ? vector_gradient(rig, width, !accumulate) : Gradient{}};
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
                               vector_gradient(rig, cols, gated)});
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

// Three heads of queries and two of keys, beside the values. Without norms it works in place.
void rotations(Rig& rig, DType dtype, int64_t rows, int64_t head_size, bool normed) {
  const auto heads = [&] {
    return rig.normal(dtype, rows, 5 * head_size, 1, {.gap = 2 * head_size});
  };
  const auto weight = [&] { return normed ? rig.normal(dtype, 1, head_size) : Tensor{}; };
  const auto gradient = [&](bool adds) {
    return normed ? vector_gradient(rig, head_size, adds) : Gradient{};
  };
  Rotary k{heads(), rig.normal(DType::f32, rows, head_size), 3, weight(), weight(), 1e-3f};
  k.out = normed ? rig.output(dtype, rows, k.x.cols) : k.x;
  rig.check(k);
  rig.check(RotaryBackward{k, heads(), gradient(false), gradient(true)});
  if (normed) rig.check(RotaryBackward{k, heads()});
}

void add_positions(Cases& cases) {
  for (const Shape s : {Shape{0, 16}, {1, 2}, {5, 14}, {70, 64}, {6, 80}, {3, 250}, {9, 256}}) {
    add_typed(cases, "Rotary", s.name(), [=](Rig& rig, DType dtype) {
      for (const bool normed : {false, true}) rotations(rig, dtype, s.rows, s.width, normed);
    });
  }
  add_typed(cases, "Sinusoids", "near_and_far", [](Rig& rig, DType dtype) {
    const Tensor frequencies =
        rig.tensor(DType::f32, 1, 21, [](int64_t i) { return std::pow(0.6, i); });
    rig.check(
        Sinusoids{rig.column({0, 1, -7, 511, 131071}), frequencies, rig.output(dtype, 5, 42)});
    rig.check(Sinusoids{rig.column({}), frequencies, rig.output(dtype, 0, 42)});
  });
}

// Few different values, so that the greatest is often tied. Half of the labels have it.
void hits(Rig& rig, DType dtype, int64_t classes, int64_t padding) {
  constexpr int64_t rows = 24;
  const std::vector<int32_t> labels = rig.integers(rows, 0, classes);
  const auto logit = [&](int64_t i) {
    const bool favoured = i % classes == labels[i / classes] && i / classes % 2 == 0;
    return favoured || rig.integers(1, 0, classes)[0] == 0 ? 2.0 : 1.0;
  };
  Tensor logits = rig.tensor(dtype, rows, classes, logit, {.gap = padding});
  logits.cols += padding;
  rig.check(CrossEntropy{logits, rig.column(labels), classes, rig.output(DType::f32, rows, 1), true,
                         1, rig.output(DType::f32, rows, 1, {.offset = 1})});
}

void binary_cross_entropies(Rig& rig, DType dtype) {
  for (const Shape s : {Shape{0, 8}, {40, 1}, {300, 8}}) {
    for (const bool write_gradient : {false, true}) {
      Tensor logits = rig.normal(dtype, s.rows, 1, write_gradient ? 3 : 60, {.gap = s.width - 1});
      logits.cols = s.width;
      rig.check(BinaryCrossEntropy{logits, rig.column(rig.integers(s.rows, 0, 2)),
                                   rig.output(DType::f32, s.rows, 1), write_gradient, 12.5f});
    }
  }
}

constexpr Nonlinearity nonlinearities[] = {Nonlinearity::gelu_tanh, Nonlinearity::gelu_erf,
                                           Nonlinearity::relu, Nonlinearity::silu};

// The padding stays NaN.
CrossEntropy cross_entropy(Rig& rig, DType dtype, Shape s, int64_t padding, bool write_gradient,
                           double centre = 0, double deviation = 3) {
  const auto logit = [&](int64_t) { return centre + deviation * rig.random_normal(); };
  Tensor logits = rig.tensor(dtype, s.rows, s.width, logit, {.gap = padding});
  logits.cols += padding;
  return {logits,         rig.column(rig.integers(s.rows, 0, s.width)),
          s.width,        rig.output(DType::f32, s.rows, 1, {.offset = 1}),
          write_gradient, 12.5f};
}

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
  add_shaped(cases, "CrossEntropy", [](Rig& rig, DType dtype, Shape s) {
    const Shape few{std::min<int64_t>(s.rows, 9), s.width};
    rig.check(cross_entropy(rig, dtype, few, 0, false));
    rig.check(cross_entropy(rig, dtype, few, 3, true));
    rig.check(cross_entropy(rig, dtype, few, round_up(s.width, 128) - s.width, true));
  });
  for (const Shape s : {Shape{0, 8}, {3, 7}, {70, 264}}) {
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
  add_typed(cases, "BinaryCrossEntropy", "padded_or_not", binary_cross_entropies);
  add_typed(cases, "CrossEntropy", "hits", [](Rig& rig, DType dtype) {
    hits(rig, dtype, 5, 0);
    hits(rig, dtype, 1100, 52);
  });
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
  add_typed(cases, "CrossEntropy", "far_from_zero", [](Rig& rig, DType dtype) {
    rig.check(cross_entropy(rig, dtype, {4, 100}, 4, true, -200));
    rig.check(cross_entropy(rig, dtype, {4, 100}, 4, true, 200, 60));
  });
  add_typed(cases, "CrossEntropy", "gpt2_vocabulary", [](Rig& rig, DType dtype) {
    rig.check(cross_entropy(rig, dtype, {2, 50257}, 47, true));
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
  add_typed(cases, "CrossEntropy", name, [=](Rig& rig, DType dtype) {
    const CrossEntropy k = cross_entropy(rig, dtype, s, 8, true);
    rig.spoil(k.logits, 1, 0, bad, true);
    rig.spoil(k.logits, 3, 39, bad, true);
    rig.check(k);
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
  add_case(cases, "CrossEntropy", "many_rows", [](Rig& rig) {
    rig.check_once(cross_entropy(rig, DType::f16, {many_rows, 2}, 0, true));
  });
}

void added_biases(Rig& rig, DType dtype, Shape s) {
  rig.check(AddBias{rig.normal(dtype, s.rows, s.width), rig.normal(dtype, 1, s.width),
                    rig.output(dtype, s.rows, s.width)});
}

// The reach passes both ends of the keys.
void relative_biases(Rig& rig, DType dtype, int64_t rows, int64_t head_size, int64_t reach) {
  constexpr int64_t heads = 3, keys = 70;
  const int64_t width = heads * head_size, entries = heads * (2 * reach + 1);
  const RelativeBias forward{.by_distance = rig.normal(dtype, rows, entries + heads),
                             .q = rig.normal(dtype, rows, width, 1, {.offset = 1}),
                             .segments = rig.normal(dtype, 2, width),
                             .places = rig.column(rig.integers(rows, 0, keys)),
                             .types = rig.column(rig.integers(keys, 7, 10)),
                             .heads = heads,
                             .reach = reach,
                             .blind = reach % 2 == 1,
                             .scale = 0.3f,
                             .out = rig.output(DType::f32, rows, entries)};
  rig.check(forward);
  rig.check(RelativeBiasBackward{
      forward, rig.normal(DType::f32, rows, entries), rig.output(dtype, rows, entries + heads),
      rig.output(dtype, rows, width), rig.output(dtype, rows, 2 * width)});
}

void add_relative_biases(Cases& cases) {
  for (const auto& sizes : {std::array{0, 8, 7}, {5, 5, 0}, {9, 64, 8}, {7, 40, 39}}) {
    add_typed(
        cases, "RelativeBias", fmt::format("{}x{}_reach_{}", sizes[0], sizes[1], sizes[2]),
        [=](Rig& rig, DType dtype) { relative_biases(rig, dtype, sizes[0], sizes[1], sizes[2]); });
  }
}

}  // namespace

void add_row_cases(Cases& cases) {
  add_shaped(cases, "AddBias", added_biases);
  add_relative_biases(cases);
  add_shapes(cases);
  add_corners(cases);
  add_positions(cases);
  add_non_finite(cases, "infinity", infinity);
  add_non_finite(cases, "nan", not_a_number);
  add_sizes(cases);
  add_tall(cases);
}

}  // namespace lockstep::testing
