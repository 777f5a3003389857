#include "core/progress.h"
#include "kernels/cpu/runtime/team.h"
#include "kernels/delta_rule.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// One thread does a task by itself.
class DeltaCrew {
 public:
  using Sheet = kernels::delta::Sheet;

  explicit DeltaCrew(float* spare) : spare_(spare) {}

  template <class Body>
  static void each(int count, const Body& body) {
    for (int i = 0; i < count; ++i) body(i);
  }

  void multiply(Sheet a, Sheet b, Sheet c, int rows, int cols, int depth, bool adds) const {
    Tile right = tile_of(b);
    if (b.col_stride != 1) {
      right = {spare_, round_up(cols, 32)};
      transpose(tile_of(b).transposed(), right, cols, depth);
    }
    HWY_NAMESPACE::multiply(tile_of(a), right, tile_of(c), rows, cols, depth,
                            adds ? Result::add : Result::overwrite);
  }

  // A sheet without data is zeros.
  template <class OfX, class OfY>
  static void blend(Sheet to, int rows, int cols, Sheet x, const OfX& of_x, Sheet y,
                    const OfY& of_y) {
    for (int i = 0; i < rows; ++i) {
      const Row left = row_of(x, i), right = row_of(y, i), out = row_of(to, i);
      const Floats left_factor = splat(of_x(i)), right_factor = splat(of_y(i));
      each_vector(0, cols, [&](Columns at) LOOP_BODY {
        const Floats term = left ? left[at] * left_factor : splat(0);
        out.store(at, right ? hn::MulAdd(right[at], right_factor, term) : term);
      });
    }
  }

  static void load(const Tensor& from, int64_t row, int64_t col, int rows, int cols, Sheet to) {
    load_tile(from.slice_rows(row, rows).slice_cols(col, cols), tile_of(to));
  }
  static void store(const Tensor& to, int64_t row, int64_t col, int rows, int cols, Sheet from) {
    store_tile(tile_of(from), to.slice_rows(row, rows).slice_cols(col, cols));
  }

  // The scratch has room past every row's end.
  static float dot(const float* a, const float* b, int count) {
    Floats sum = splat(0);
    each_vector(0, count, [&](Columns at) LOOP_BODY {
      sum += at.only(hn::LoadU(f32s, a + at.first) * hn::LoadU(f32s, b + at.first));
    });
    return sum_of_lanes(sum);
  }
  static float get(const Tensor& from, int64_t row, int64_t col) {
    float value = 0;
    widen(from.at(row, col), from.dtype, &value, 1);
    return value;
  }
  static void set(const Tensor& to, int64_t row, int64_t col, float value) {
    narrow(&value, to.at(row, col), to.dtype, 1);
  }

 private:
  static Tile tile_of(Sheet sheet) { return {sheet.data, sheet.row_stride, sheet.col_stride}; }
  static Row row_of(Sheet sheet, int row) {
    return Row(sheet.data == nullptr ? nullptr : &sheet(row, 0));
  }

  float* spare_;
};

// Calls body(task, head) for so many heads of each sequence.
template <class Body>
void each_delta_task(const kernels::DeltaRule& k, int64_t heads, const Team& team,
                     const Body& body) {
  const kernels::delta::Layout layout(k);
  team.each_task(k.sequences() * heads, [&](int64_t number, int thread) {
    float* scratch = team.floats() + thread * layout.floats();
    const DeltaCrew crew(scratch + layout.memory_at(1));
    kernels::delta::Task task(k, layout, scratch, crew, number / heads);
    body(task, static_cast<int>(number % heads));
    progress::beat();
  });
}

inline void run(const kernels::DeltaRule& k, const Team& team) {
  fill_padding(k.out, k.offsets, 0);
  each_delta_task(k, k.heads(), team, [](auto& task, int head) { task.forward(head); });
}

inline void run(const kernels::DeltaRuleBackward& k, const Team& team) {
  for (const Tensor& grad : {k.grad_qkv, k.grad_gates, k.rate_terms, k.bias_terms}) {
    fill_padding(grad, k.forward.offsets, 0);
  }
  each_delta_task(k.forward, k.forward.key_heads, team,
                  [&](auto& task, int head) { task.backward(k, head); });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
