#pragma once

#include "kernels/cuda/ops/attention/flash_tiles.cuh"

// Flash attention by lone warps, with mma.sync. The streamed side has two buffers.
namespace lockstep::cuda::flash {

// Calls `use` with the problem's Shape. A narrower head is padded with zeros.
template <class Use>
void with_shape(const AttentionProblem& p, Use use) {
  with_element_and_bias(p, [&]<class T, bool biased>(T, std::bool_constant<biased>) {
    if (p.head_size <= 32) return use(Shape<T, 32, biased>{});
    if (p.head_size <= 64) return use(Shape<T, 64, biased>{});
    use(Shape<T, 128, biased>{});
  });
}

// The keys and values that a block of queries sees, `rows` at a time.
template <class S, int rows>
struct KeyStream {
  static constexpr int buffer_rows = 2 * 2 * rows;
  Tile<S> buffers;

  __device__ __forceinline__ Tile<S> keys(int first) const {
    return buffers.from_row(first & (2 * rows - 1));
  }
  __device__ __forceinline__ Tile<S> values(int first) const {
    return keys(first).from_row(2 * rows);
  }
  static __device__ __forceinline__ int begin(const TileCoord& coord) {
    return coord.first_seen_by(coord.first) & -rows;
  }
  static __device__ __forceinline__ int end(const TileCoord& coord) {
    return coord.keys_seen_by(coord.first + S::block_rows - 1);
  }
  __device__ __forceinline__ void start_loading(const AttentionProblem& p, const TileCoord& coord,
                                                int key_head, int first) const {
    if (first >= end(coord)) return;
    keys(first).template start_loading<rows>(
        head_rows<S>(p, p.k, key_head, coord.key_offset, coord.keys, first));
    values(first).template start_loading<rows>(
        head_rows<S>(p, p.v, key_head, coord.key_offset, coord.keys, first));
  }
};

// A warp skips the keys that none of its queries sees, and all if it has no queries.
template <class S>
__device__ __forceinline__ int keys_seen_by_warp(const TileCoord& coord, int first_query) {
  return first_query < coord.queries ? coord.keys_seen_by(first_query + S::warp_rows - 1) : 0;
}

// c += a * b. `a` is a Tile or Fragments; load_b(b, k, n) gives the k-th 16 rows of the n-th 16
// columns of b, as two of mma's b.
template <int depth, class S, int columns, class A, class LoadB>
__device__ __forceinline__ void multiply_add(Accumulator<S, columns>& c, const A& a, LoadB load_b) {
  constexpr int row_tiles = S::warp_rows / 16;
#pragma unroll
  for (int k = 0; k < depth / 16; ++k) {
    uint32_t left[row_tiles][4];
#pragma unroll
    for (int m = 0; m < row_tiles; ++m) a.fragment(left[m], m, k);
#pragma unroll
    for (int n = 0; n < columns / 16; ++n) {
      uint32_t right[4];
      load_b(right, k, n);
#pragma unroll
      for (int m = 0; m < row_tiles; ++m) {
        mma<typename S::T>(c.tiles[m][2 * n], left[m], right[0], right[1]);
        mma<typename S::T>(c.tiles[m][2 * n + 1], left[m], right[2], right[3]);
      }
    }
  }
}

// dots = own * other^T, for the first `rows` of other. `own` is a Tile or Fragments.
template <int rows, class S, class Own>
__device__ __forceinline__ void dot_rows(Accumulator<S, rows>& dots, const Own& own,
                                         const Tile<S>& other) {
  const int row = lane_index() % 8 + lane_index() / 16 * 8, half = lane_index() / 8 % 2;
  dots = {};
  multiply_add<S::size>(dots, own, [&](uint32_t(&b)[4], int k, int n) {
    load_matrices(b, other.from_row(16 * n).chunk(row, half, k));
  });
}

// total += weights * other, with the weights rounded to other's type.
template <class S, int rows>
__device__ __forceinline__ void add_weighted_rows(Accumulator<S, S::size>& total,
                                                  Accumulator<S, rows>& weights,
                                                  const Tile<S>& other) {
  const Fragments<S, rows> rounded(weights);
  const int row = lane_index() % 16, half = lane_index() / 16;
  multiply_add<rows>(total, rounded, [&](uint32_t(&b)[4], int k, int n) {
    load_matrices_transposed(b, other.from_row(16 * k).chunk(row, half, n));
  });
}

}  // namespace lockstep::cuda::flash
