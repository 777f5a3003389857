#include <algorithm>

#include "core/progress.h"
#include "kernels/cpu/amx/amx.h"
#include "kernels/cpu/amx/registers.h"
#include "kernels/cpu/runtime/workspace.h"

namespace lockstep::cpu::amx {
namespace {

// Brings a tensor into the second-level cache, a few lines at each of so many steps.
class Lookahead {
 public:
  Lookahead(const Tensor& tensor, int64_t steps)
      : row_(static_cast<const char*>(tensor.data)),
        rows_(tensor.rows),
        width_(tensor.cols * size_of(tensor.dtype)),
        stride_(tensor.stride * size_of(tensor.dtype)),
        lines_(ceil_div(rows_ * ceil_div(width_, 64), std::max<int64_t>(steps, 1))) {}

  [[gnu::always_inline]] void step() {
    for (int64_t line = 0; line < lines_ && rows_ > 0; ++line) {
      _mm_prefetch(row_ + offset_, _MM_HINT_T1);
      offset_ += 64;
      if (offset_ < width_) continue;
      offset_ = 0;
      row_ += stride_;
      --rows_;
    }
  }

 private:
  const char* row_;
  int64_t offset_ = 0;
  int64_t rows_;
  int64_t width_;
  int64_t stride_;
  int64_t lines_;
};

struct Range {
  int64_t first;
  int64_t count;

  int64_t end() const { return first + count; }
  Range part(int64_t start, int64_t most) const { return {start, std::min(most, end() - start)}; }
};

Tensor block_of(const Tensor& all, Range rows, Range cols) {
  return all.slice_rows(rows.first, rows.count).slice_cols(cols.first, cols.count);
}

int64_t block_size(int64_t total, int64_t most) {
  return total == 0 ? side : even_share(total, most, side);
}

AMX_CODE inline __m512 load_floats(const Tensor& from, int64_t at, __mmask16 present) {
  if (from.dtype == DType::f32) return _mm512_maskz_loadu_ps(present, from.as<float>() + at);
  const __m256i values = _mm256_maskz_loadu_epi16(present, from.as<uint16_t>() + at);
  return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(values), 16));
}

// A task is a block of the output. For each block of terms it packs b into its thread's
// second-level cache, and passes over that with one panel of 32 of a's rows after another.
class Product {
 public:
  Product(const kernels::Matmul& k, const Team& team) : k_(k), team_(team) {
    const bool is_deep = k.depth() > shallow.terms;
    const Sizes most = is_deep ? deep : shallow;
    sizes_ = {block_size(k.out.rows, most.rows), block_size(k.out.cols, most.cols),
              block_size(k.depth(), most.terms)};
    while (tasks() < 2 * int64_t{team.threads()} && std::max(sizes_.rows, sizes_.cols) > 128) {
      int64_t& longer = sizes_.rows > sizes_.cols ? sizes_.rows : sizes_.cols;
      longer = round_up(longer / 2, side);
    }
  }

  void run() const {
    team_.each_task(tasks(), [&](int64_t task, int thread) {
      const Range rows = Range{0, k_.out.rows}.part(task % down() * sizes_.rows, sizes_.rows);
      const Range cols = Range{0, k_.out.cols}.part(task / down() * sizes_.cols, sizes_.cols);
      auto* room = reinterpret_cast<Room*>(team_.floats() + thread * product_floats_per_thread);
      take_registers();
      int64_t term = 0;
      do {
        add_terms(rows, cols, Range{0, k_.depth()}.part(term, sizes_.terms), *room);
        progress::beat();
        term += sizes_.terms;
      } while (term < k_.depth());
      release_registers();
    });
  }

 private:
  struct Sizes {
    int64_t rows;
    int64_t cols;
    int64_t terms;
  };
  // A deep product's sums wait between blocks of terms, and share the 2 MiB of cache with b.
  static constexpr Sizes shallow{1024, 768, 768};
  static constexpr Sizes deep{512, 512, 512};

  struct Room {
    Pair a[shallow.terms / side];
    Pair b[shallow.cols / side * (shallow.terms / side)];
    Square waiting[deep.rows / side * (deep.cols / side)];
  };
  static_assert(sizeof(Room) <= product_floats_per_thread * sizeof(float));

  int64_t down() const { return ceil_div(k_.out.rows, sizes_.rows); }
  int64_t tasks() const { return down() * ceil_div(k_.out.cols, sizes_.cols); }

  Tensor a(Range rows, Range terms) const {
    return k_.transpose_a ? block_of(k_.a, terms, rows) : block_of(k_.a, rows, terms);
  }

  AMX_CODE void add_terms(Range rows, Range cols, Range terms, Room& room) const {
    const bool is_last = terms.end() == k_.depth();
    const int64_t steps = ceil_div(terms.count, side), across = ceil_div(cols.count, side);
    if (k_.transpose_b) {
      pack(block_of(k_.b, cols, terms), Operand::b, Terms::along_rows, room.b);
    } else {
      pack(block_of(k_.b, terms, cols), Operand::b, Terms::down_columns, room.b);
    }
    int64_t square = 0;
    for (int64_t row = rows.first; row < rows.end(); row += side) {
      const Range panel = rows.part(row, side);
      pack(a(panel, terms), Operand::a, k_.transpose_a ? Terms::down_columns : Terms::along_rows,
           room.a);
      Lookahead next_panel(a(rows.part(panel.end(), side), terms), across * steps);
      for (int64_t i = 0; i < across; ++i, ++square) {
        const Range strip = cols.part(cols.first + i * side, side);
        Lookahead output(is_last ? block_of(k_.out, panel, strip) : Tensor{}, steps * 2 / 3);
        terms.first == 0 ? zero_sums() : load_sums(room.waiting[square].rows[0]);
        for (int64_t step = 0; step < steps; ++step) {
          add_product(room.a[step], room.b[i * steps + step]);
          next_panel.step();
          output.step();
        }
        is_last ? write_out(panel, strip) : store_sums(room.waiting[square].rows[0]);
      }
    }
  }

  AMX_CODE void write_out(Range rows, Range cols) const {
    Square sums;
    store_sums(sums.rows[0]);
    const Tensor out = k_.out;
    const Tensor earlier =
        k_.bias ? Tensor{k_.bias.data, k_.bias.dtype, out.rows, out.cols, 0} : k_.added();
    const __m512 scale = _mm512_set1_ps(k_.scale), keep = _mm512_set1_ps(k_.bias ? 1 : k_.keep);
    const __mmask32 present = first_lanes(cols.count);
    for (int64_t i = 0; i < rows.count; ++i) {
      __m512 left = _mm512_load_ps(sums.rows[i]) * scale;
      __m512 right = _mm512_load_ps(sums.rows[i] + 16) * scale;
      if (earlier) {
        const int64_t at = (rows.first + i) * earlier.stride + cols.first;
        left = _mm512_fmadd_ps(load_floats(earlier, at, present), keep, left);
        right = _mm512_fmadd_ps(load_floats(earlier, at + 16, present >> 16), keep, right);
      }
      const int64_t at = (rows.first + i) * out.stride + cols.first;
      if (out.dtype == DType::f32) {
        _mm512_mask_storeu_ps(out.as<float>() + at, present, left);
        _mm512_mask_storeu_ps(out.as<float>() + at + 16, present >> 16, right);
      } else {
        _mm512_mask_storeu_epi16(out.as<uint16_t>() + at, present, to_bf16(left, right));
      }
    }
  }

  const kernels::Matmul& k_;
  const Team& team_;
  Sizes sizes_{};
};

}  // namespace

void multiply(const kernels::Matmul& product, const Team& team) { Product(product, team).run(); }

}  // namespace lockstep::cpu::amx
