#include <array>

#include "tests/kernels/cases.h"

namespace lockstep::testing {
namespace {

using namespace kernels;

// Three heads of queries and two of keys, beside the values. Without norms it works in place.
void rotations(Rig& rig, DType dtype, int64_t rows, int64_t head_size, bool normed,
               int64_t unturned = 0) {
  const auto heads = [&] {
    return rig.normal(dtype, rows, 5 * head_size, 1, {.gap = 2 * head_size});
  };
  const auto weight = [&] { return normed ? rig.normal(dtype, 1, head_size) : Tensor{}; };
  const auto gradient = [&](bool adds) {
    return normed ? rig.vector_gradient(head_size, adds) : Gradient{};
  };
  Rotary k{
      heads(), rig.normal(DType::f32, rows, head_size - unturned), 3, weight(), weight(), 1e-3f, {},
      unturned};
  k.out = normed ? rig.output(dtype, rows, k.x.cols) : k.x;
  rig.check(k);
  rig.check(RotaryBackward{k, heads(), gradient(false), gradient(true)});
  if (normed) rig.check(RotaryBackward{k, heads()});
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

void add_position_cases(Cases& cases) {
  add_shaped(cases, "AddBias", added_biases);
  add_relative_biases(cases);
  for (const Shape s : {Shape{0, 16}, {1, 2}, {5, 14}, {37, 64}, {6, 80}, {3, 250}, {9, 256}}) {
    add_typed(cases, "Rotary", s.name(), [=](Rig& rig, DType dtype) {
      for (const bool normed : {false, true}) rotations(rig, dtype, s.rows, s.width, normed);
    });
  }
  add_typed(cases, "Rotary", "partial", [](Rig& rig, DType dtype) {
    for (const bool normed : {false, true}) {
      rotations(rig, dtype, 3, 256, normed, 192);
      rotations(rig, dtype, 3, 32, normed, 6);
    }
  });
  add_typed(cases, "Sinusoids", "near_and_far", [](Rig& rig, DType dtype) {
    const Tensor frequencies =
        rig.tensor(DType::f32, 1, 21, [](int64_t i) { return std::pow(0.6, i); });
    rig.check(Sinusoids{rig.column({0, 1, -7, 511, 131071}), frequencies, rig.output(dtype, 5, 42),
                        1.25f});
    rig.check(Sinusoids{rig.column({}), frequencies, rig.output(dtype, 0, 42)});
  });
}

}  // namespace lockstep::testing
