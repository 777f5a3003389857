#include <array>

#include "kernels/cpu/runtime/team.h"
#include "kernels/cpu/runtime/workspace.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

inline void add_row(Row from, Row to, int64_t first, int64_t end) {
  each_vector(first, end, [&](Columns at) LOOP_BODY { to.store(at, to[at] + from[at]); });
}

// Ends a sum over rows: adds the groups' partial sums, in order, to a parameter's gradient.
inline void fold(const Tensor& partial_sums, const Tensor& out, bool accumulate, const Team& team) {
  team.each_range(out.cols, 4096, [&](int64_t first, int64_t count) {
    if (!accumulate) std::fill_n(out.as<float>() + first, count, 0.0f);
    for (int64_t group = 0; group < partial_sums.rows; ++group) {
      add_row(Row(partial_sums, group), Row(out), first, first + count);
    }
  });
}

// Calls body(row, sums) for each of x's rows, and leaves in the gradients, which are equally wide,
// what it adds to sums[i]. That is null for a gradient that nobody wants.
template <size_t n, class Body>
void sum_rows(const Tensor& x, const std::array<kernels::Gradient, n>& gradients, const Team& team,
              const Body& body) {
  int64_t width = 0;
  for (const kernels::Gradient& gradient : gradients) width = std::max(width, gradient.tensor.cols);
  if (width == 0) return team.each_row(x, [&](int64_t row) { body(row, std::array<float*, n>{}); });

  const RowGroups groups(x.rows, width);
  const Tensor partial_sums{team.floats(), DType::f32, groups.count, int64_t{n} * width};
  team.each_task(groups.count, [&](int64_t group, int) {
    std::array<float*, n> sums{};
    for (size_t i = 0; i < n; ++i) {
      if (!gradients[i].tensor) continue;
      sums[i] = static_cast<float*>(partial_sums.at(group, i * width));
      std::fill_n(sums[i], width, 0.0f);
    }
    for (int64_t row = groups.first(group); row < groups.first(group + 1); ++row) body(row, sums);
  });
  for (size_t i = 0; i < n; ++i) {
    const auto& [tensor, accumulate] = gradients[i];
    if (tensor) fold(partial_sums.slice_cols(i * width, width), tensor, accumulate, team);
  }
}

inline void run(const kernels::ColumnSum& k, const Team& team) {
  constexpr int64_t strip = 4096;  // its sums stay in the first-level cache
  const RowGroups groups(k.x.rows, k.x.cols);
  const Tensor partial_sums{team.floats(), DType::f32, groups.count, k.x.cols};
  const int64_t strips = ceil_div(k.x.cols, strip);
  team.each_task(groups.count * strips, [&](int64_t task, int) {
    const int64_t group = task / strips;
    const int64_t first = task % strips * strip;
    const int64_t end = std::min(first + strip, k.x.cols);
    std::fill_n(static_cast<float*>(partial_sums.at(group, first)), end - first, 0.0f);
    for (int64_t row = groups.first(group); row < groups.first(group + 1); ++row) {
      add_row(Row(k.x, row), Row(partial_sums, group), first, end);
    }
  });
  fold(partial_sums, k.out, k.accumulate, team);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
