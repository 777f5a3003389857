#include "tests/kernels/matmul_cases.h"

#include "tests/kernels/cases.h"

namespace lockstep::testing {
namespace {

using kernels::Matmul;

struct Form {
  bool transpose_a = false;
  bool transpose_b = false;
  bool bias = false;
  bool fp32_out = false;
  bool accumulate = false;
};

Matmul product(Rig& rig, DType dtype, int64_t m, int64_t k, int64_t n, Form form, Layout layout) {
  const auto operand = [&](int64_t rows, int64_t cols, bool transposed) {
    if (transposed) std::swap(rows, cols);
    return rig.normal(dtype, rows, cols, 1, layout);
  };
  const DType out = form.fp32_out ? DType::f32 : dtype;
  return {.a = operand(m, k, form.transpose_a),
          .b = operand(k, n, form.transpose_b),
          .bias = form.bias ? rig.normal(out, 1, n) : Tensor{},
          .out = form.accumulate ? rig.gradient(m, n, true, layout) : rig.output(out, m, n, layout),
          .transpose_a = form.transpose_a,
          .transpose_b = form.transpose_b,
          .accumulate = form.accumulate};
}

void check_layer(Rig& rig, DType dtype, const Layer& layer) {
  for (const Matmul& k : training_products(rig, dtype, layer)) rig.check(k);
}

void check_other_forms(Rig& rig, DType dtype) {
  for (const Form form : {Form{},
                          {.transpose_a = true, .transpose_b = true},
                          {.transpose_b = true, .bias = true, .fp32_out = true},
                          {.fp32_out = true, .accumulate = true}}) {
    rig.check(product(rig, dtype, 19, 24, 40, form, {}));
    rig.check(product(rig, dtype, 1, 13, 5, form, {.gap = 2}));
  }
}

// LoRA's, into some columns of an activation, and Muon's, in a batch with an operand as the addend.
void check_scaled_sums(Rig& rig, DType dtype, int64_t m, int64_t k, int64_t n) {
  for (const Layout layout : {Layout{}, {.gap = 8}}) {
    Matmul sum = product(rig, dtype, m, k, n, {.transpose_b = true}, {});
    sum.scale = 0.3f;
    rig.check(sum);
    sum.out = rig.normal(dtype, m, n, 1, layout);
    sum.accumulate = true;
    sum.keep = layout.gap > 0 ? 1 : -2.5f;
    rig.check(sum);
  }
  const Tensor x = rig.normal(dtype, 2 * m, n);
  rig.check(Matmul{.a = rig.normal(dtype, 2 * m, m),
                   .b = x,
                   .out = rig.output(dtype, 2 * m, n),
                   .addend = x,
                   .scale = 2,
                   .keep = 3.5f,
                   .batch = 2});
  rig.check(
      Matmul{.a = x, .b = x, .out = rig.output(dtype, 2 * n, n), .transpose_a = true, .batch = 2});
}

}  // namespace

std::vector<Matmul> training_products(Rig& rig, DType dtype, const Layer& layer) {
  const auto [rows, inputs, outputs, layout] = layer;
  const Form weights{.transpose_a = true, .fp32_out = true};
  const Form more_weights{.transpose_a = true, .fp32_out = true, .accumulate = true};
  return {product(rig, dtype, rows, inputs, outputs, {.bias = true}, layout),
          product(rig, dtype, rows, outputs, inputs, {.transpose_b = true}, layout),
          product(rig, dtype, inputs, rows, outputs, weights, layout),
          product(rig, dtype, inputs, rows, outputs, more_weights, layout)};
}

void add_matmul_cases(Cases& cases) {
  const Layer layers[] = {{0, 16, 24},
                          {1, 1, 1},
                          {1, 64, 72},
                          {3, 5, 7},
                          {33, 17, 1},
                          {64, 64, 128},
                          {129, 63, 65},
                          {1100, 8, 24},
                          {5, 1100, 9},
                          {7, 10, 3100},
                          {579, 8, 16},  // a depth whose end cuBLASLt's split can lose
                          {40, 24, 32, {.gap = 8}},
                          {40, 24, 32, {.offset = 1}},
                          {17, 15, 33, {.gap = 5, .offset = 3}}};
  for (const Layer& layer : layers) {
    add_typed(cases, "Matmul", layer.name(),
              [=](Rig& rig, DType dtype) { check_layer(rig, dtype, layer); });
  }
  add_typed(cases, "Matmul", "other_forms", check_other_forms);
  add_typed(cases, "Matmul", "scaled_sums", [](Rig& rig, DType dtype) {
    check_scaled_sums(rig, dtype, 19, 8, 40);
    check_scaled_sums(rig, dtype, 72, 400, 80);
  });
  add_typed(cases, "Matmul", "fewer_rows_than_prepared", [](Rig& rig, DType dtype) {
    for (const Matmul& k : training_products(rig, dtype, {300, 16, 24})) rig.prepare(k);
    for (const int64_t rows : {0, 1, 65, 299}) check_layer(rig, dtype, {rows, 16, 24});
  });
  add_typed(cases, "Matmul", "infinity_and_nan", [](Rig& rig, DType dtype) {
    for (const Matmul& k : training_products(rig, dtype, {9, 16, 24})) {
      rig.spoil(k.a, 2, 3, infinity);
      rig.spoil(k.b, 5, 6, not_a_number);
      rig.check(k);
    }
  });
  // Loss scaling depends on this. The sums pass fp16's range on the way, and only one stays there.
  add_case(cases, "Matmul", "fp16_overflows_only_at_the_end", [](Rig& rig) {
    constexpr int64_t depth = 2400;
    const auto a = [](int64_t i) { return i >= depth / 2 && i < depth ? -16 : 16; };
    rig.check(Matmul{.a = rig.tensor(DType::f16, 2, depth, a),
                     .b = rig.tensor(DType::f16, depth, 8, [](int64_t) { return 16; }),
                     .out = rig.output(DType::f16, 2, 8)});
  });
  add_case(cases, "Matmul", "many_rows", [](Rig& rig) {
    check_layer(rig, DType::bf16, {many_rows, 2, 2});
  });
}

// At GPT-2's sizes cuBLASLt chooses other algorithms, and 1000 rows borrow the one for 1024.
void add_large_matmul_cases(Cases& cases) {
  const auto add = [&](const char* name, int64_t inputs, int64_t outputs, Form form) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      add_case(cases, "LargeMatmul", fmt::format("{}_{}", name_of(dtype), name), [=](Rig& rig) {
        const auto with_rows = [&](int64_t rows) {
          return form.transpose_a ? product(rig, dtype, inputs, rows, outputs, form, {})
                                  : product(rig, dtype, rows, inputs, outputs, form, {});
        };
        const Matmul whole = with_rows(1024);
        rig.prepare(whole);
        rig.check_once(whole);
        rig.check(with_rows(1000));
      });
    }
  };
  add("output", 768, 2304, {.bias = true});
  add("input_gradient", 2304, 768, {.transpose_b = true});
  add("weight_gradient", 768, 2304, {.transpose_a = true, .fp32_out = true, .accumulate = true});
}

}  // namespace lockstep::testing
