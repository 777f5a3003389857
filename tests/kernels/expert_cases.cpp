#include <array>

#include "tests/kernels/cases.h"

namespace lockstep::testing {
namespace {

using namespace kernels;

// Logits are in halves, so that many are equal. A few rows are padding.
Route routed(Rig& rig, int64_t rows, int64_t experts, int64_t chosen, bool normalises) {
  const Route k{rig.tensor(DType::f32, rows, experts,
                           [&](int64_t) { return std::round(4 * rig.random_normal()) / 2; }),
                rig.column(rig.integers(rows, -1, 7)),
                normalises,
                rig.output(DType::f32, rows, experts),
                rig.output(DType::i32, rows, chosen),
                rig.output(DType::f32, rows, chosen)};
  rig.check(k);
  return k;
}

void mixtures(Rig& rig, DType dtype, int64_t rows, int64_t experts, int64_t chosen, int64_t width) {
  for (const bool is_part : {false, true}) {
    const Route route = routed(rig, rows, experts, chosen, is_part);
    rig.check(RouteBackward{route, rig.normal(DType::f32, rows, chosen),
                            is_part ? Tensor{} : rig.normal(DType::f32, 1, experts),
                            is_part ? Tensor{} : rig.number(0.7),
                            rig.output(dtype, rows, experts)});

    const int64_t first = is_part ? experts / 2 : 0, own = is_part ? 1 : experts;
    const SortByExpert sort{route.choices, first, rig.output(DType::i32, own + 1, 1),
                            rig.output(DType::i32, rows * chosen, 1),
                            rig.output(DType::i32, rows, chosen)};
    rig.check(sort);
    const auto sorted = std::llround(rig.values(sort.offsets).back());
    Combine combine{rig.normal(dtype, sorted, width), sort.places, route.weights,
                    rig.output(dtype, rows, width)};
    rig.check(combine);
    rig.check(CombineBackward{combine, rig.normal(dtype, rows, width),
                              rig.output(dtype, sorted, width),
                              rig.output(DType::f32, rows, chosen)});
    combine.weights = {};
    rig.check(combine);
  }
}

// The three products of a layer of experts. Two rows belong to no group.
void grouped_products(Rig& rig, DType dtype, const std::vector<int32_t>& offsets, int64_t inputs,
                      int64_t outputs) {
  const int64_t rows = offsets.back() + 2, stacked = (std::ssize(offsets) - 1) * outputs;
  const Tensor x = rig.normal(dtype, rows, inputs), grads = rig.normal(dtype, rows, outputs);
  const Tensor weights = rig.normal(dtype, stacked, inputs), on_device = rig.column(offsets);
  const auto check = [&](const Matmul& all) {
    const GroupedMatmul k{all, on_device, offsets};
    k.for_each_group([&](const Kernel& one) { rig.device().prepare(one); });
    rig.check_once(k);
  };
  check({.a = x, .b = weights, .out = rig.output(dtype, rows, outputs), .transpose_b = true});
  check({.a = grads, .b = weights, .out = rig.output(dtype, rows, inputs)});
  for (const bool accumulate : {false, true}) {
    check({.a = grads,
           .b = x,
           .out = rig.gradient(stacked, inputs, accumulate),
           .transpose_a = true,
           .accumulate = accumulate});
  }
}

}  // namespace

void add_expert_cases(Cases& cases) {
  add_typed(cases, "GroupedMatmul", "several_tiles", [](Rig& rig, DType dtype) {
    grouped_products(rig, dtype, {0, 0, 131, 131, 134}, 72, 264);
  });
  add_typed(cases, "GroupedMatmul", "wide_inputs", [](Rig& rig, DType dtype) {
    grouped_products(rig, dtype, {0, 64, 65}, 328, 8);
  });
  add_case(cases, "GroupedMatmul", "more_tiles_than_multiprocessors", [](Rig& rig) {
    std::vector<int32_t> offsets{0};
    for (int i = 0; i < (is_real_gpu(rig.device()) ? 600 : 12); ++i)
      offsets.push_back(offsets.back() + i % 5);
    grouped_products(rig, DType::bf16, offsets, 8, 8);
  });
  add_typed(cases, "GroupedMatmul", "no_rows", [](Rig& rig, DType dtype) {
    grouped_products(rig, dtype, {0, 0}, 8, 16);
  });
  add_typed(cases, "GroupedMatmul", "unaligned", [](Rig& rig, DType dtype) {
    grouped_products(rig, dtype, {0, 3, 3, 8}, 7, 5);
  });
  for (const auto& s : {std::array{0, 4, 2, 8}, {3, 1, 1, 7}, {300, 5, 2, 8}, {9, 16, 16, 264}}) {
    add_typed(cases, "Experts", fmt::format("{}_rows_{}_of_{}", s[0], s[2], s[1]),
              [=](Rig& rig, DType dtype) { mixtures(rig, dtype, s[0], s[1], s[2], s[3]); });
  }
}

}  // namespace lockstep::testing
