#include <hwy/cache_control.h>

#include <algorithm>

#include "core/tensor.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// A matrix of fp32 values in the workspace. Its transpose is a view, with the strides swapped.
struct Tile {
  float* data;
  int64_t row_stride;
  int64_t col_stride = 1;

  float* at(int64_t row, int64_t col = 0) const {
    return data + row * row_stride + col * col_stride;
  }
  Tile from(int64_t row, int64_t col = 0) const { return {at(row, col), row_stride, col_stride}; }
  Tile transposed() const { return {data, col_stride, row_stride}; }
};

enum class Result { overwrite, add };

// The rows of c that are summed in registers at once, two vectors wide: 12 of AVX2's 16 registers,
// or 24 of the 32 that AVX-512 and NEON have.
inline constexpr int64_t block_rows = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 12 : 6;

template <int rows>
HWY_INLINE void multiply_block(Tile a, Tile b, Tile c, int64_t depth, Result result) {
  Floats left[rows];
  Floats right[rows];
#pragma GCC unroll 12
  for (int i = 0; i < rows; ++i) {
    left[i] = result == Result::add ? hn::LoadU(f32s, c.at(i)) : splat(0);
    right[i] = result == Result::add ? hn::LoadU(f32s, c.at(i) + lanes) : splat(0);
  }
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k) {
    hwy::Prefetch(b.at(k + 8));
    const Floats b_left = hn::LoadU(f32s, b.at(k));
    const Floats b_right = hn::LoadU(f32s, b.at(k) + lanes);
#pragma GCC unroll 12
    for (int i = 0; i < rows; ++i) {
      const Floats factor = splat(*a.at(i, k));
      left[i] = hn::MulAdd(factor, b_left, left[i]);
      right[i] = hn::MulAdd(factor, b_right, right[i]);
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < rows; ++i) {
    hn::StoreU(left[i], f32s, c.at(i));
    hn::StoreU(right[i], f32s, c.at(i) + lanes);
  }
}

HWY_INLINE void multiply_panel(Tile a, Tile b, Tile c, int64_t rows, int64_t depth, Result result) {
  int64_t row = 0;
  // Eight rows go faster as two fours than as a six and two ones.
  for (; rows - row >= block_rows && rows - row != 8; row += block_rows) {
    multiply_block<block_rows>(a.from(row), b, c.from(row), depth, result);
  }
  for (; rows - row >= 4; row += 4) multiply_block<4>(a.from(row), b, c.from(row), depth, result);
  for (; row < rows; ++row) multiply_block<1>(a.from(row), b, c.from(row), depth, result);
}

// c [rows, cols] = or += a [rows, depth] * b [depth, cols], for tiles that fit the first-level
// cache. Only `a` may be transposed. Columns are rounded up to pairs of vectors.
inline HWY_NOINLINE void multiply(Tile a, Tile b, Tile c, int64_t rows, int64_t cols, int64_t depth,
                                  Result result) {
  for (int64_t col = 0; col < cols; col += 2 * lanes) {
    multiply_panel(a, b.from(0, col), c.from(0, col), rows, depth, result);
  }
}

// Asks for rows before they are needed: the CPU's own prefetcher does not follow short rows that
// lie far apart. It must be inlined, because GCC deletes calls that only prefetch.
HWY_INLINE void prefetch_rows(const Tensor& tensor, int64_t first, int64_t count = 1) {
  for (int64_t row = first; row < std::min(first + count, tensor.rows); ++row) {
    const auto* start = static_cast<const std::byte*>(tensor.at(row));
    for (int64_t i = 0; i < tensor.cols * size_of(tensor.dtype); i += 64) hwy::Prefetch(start + i);
  }
}

// GCC does not vectorise std::fill at -O2, except with zeros.
HWY_INLINE void fill_row(float* row, int64_t first, int64_t end, float value) {
  for (; first + lanes <= end; first += lanes) hn::StoreU(splat(value), f32s, row + first);
  for (; first < end; ++first) row[first] = value;
}

// Widens a tensor into a tile's leading rows, times `scale`, and pads them with zeros.
inline void load_tile(const Tensor& from, Tile to, float scale = 1) {
  for (int64_t row = 0; row < from.rows; ++row) {
    prefetch_rows(from, row + 12);
    const Row x(from, row), out(to.at(row));
    each_vector(0, from.cols, [&](Columns at) LOOP_BODY { out.store(at, x[at] * splat(scale)); });
    std::fill(to.at(row, from.cols), to.at(row + 1), 0.0f);
  }
}

inline void store_tile(Tile from, const Tensor& to, float scale = 1) {
  for (int64_t row = 0; row < to.rows; ++row) {
    prefetch_rows(to, row + 12);
    const Row x(from.at(row)), out(to, row);
    each_vector(0, to.cols, [&](Columns at) LOOP_BODY { out.store(at, x[at] * splat(scale)); });
  }
}

#if HWY_TARGET != HWY_SCALAR
// Four neighbours from each of the rows 0, 4, 8 ..., side by side.
template <class D>
HWY_INLINE hn::Vec<D> load_fours(D d, Tile from) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, from.data);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_fours(half, from.from(hn::Lanes(half))), load_fours(half, from));
  }
}
#endif

// to [cols, rows] = the transpose of from [rows, cols]. It rounds the rows up to whole vectors, and
// the columns to fours.
inline void transpose(Tile from, Tile to, int64_t rows, int64_t cols) {
#if HWY_TARGET == HWY_SCALAR
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) *to.at(col, row) = *from.at(row, col);
  }
#else
  for (int64_t col = 0; col < cols; col += 4) {
    for (int64_t row = 0; row < rows; row += lanes) {
      const auto load = [&](int i) LOOP_BODY { return load_fours(f32s, from.from(row + i, col)); };
      const Floats low_02 = hn::InterleaveLower(f32s, load(0), load(2));
      const Floats low_13 = hn::InterleaveLower(f32s, load(1), load(3));
      const Floats high_02 = hn::InterleaveUpper(f32s, load(0), load(2));
      const Floats high_13 = hn::InterleaveUpper(f32s, load(1), load(3));
      hn::StoreU(hn::InterleaveLower(f32s, low_02, low_13), f32s, to.at(col) + row);
      hn::StoreU(hn::InterleaveUpper(f32s, low_02, low_13), f32s, to.at(col + 1) + row);
      hn::StoreU(hn::InterleaveLower(f32s, high_02, high_13), f32s, to.at(col + 2) + row);
      hn::StoreU(hn::InterleaveUpper(f32s, high_02, high_13), f32s, to.at(col + 3) + row);
    }
  }
#endif
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
