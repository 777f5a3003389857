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

}  // namespace

void add_expert_cases(Cases& cases) {
  for (const auto& s : {std::array{0, 4, 2, 8}, {3, 1, 1, 7}, {300, 5, 2, 8}, {9, 16, 16, 264}}) {
    add_typed(cases, "Experts", fmt::format("{}_rows_{}_of_{}", s[0], s[2], s[1]),
              [=](Rig& rig, DType dtype) { mixtures(rig, dtype, s[0], s[1], s[2], s[3]); });
  }
}

}  // namespace lockstep::testing
