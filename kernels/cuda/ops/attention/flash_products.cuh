#pragma once

#include "kernels/cuda/ops/attention/flash_tiles.cuh"

// Flash attention's two kinds of product, by a lone warp or by a warpgroup. A product is started,
// and its result is there once `finish` has been called on it.
namespace lockstep::cuda::flash {

// c += a * b by a warp. `a` is a Tile or Fragments; load_b(b, k, n) gives the k-th 16 rows of the
// n-th 16 columns of b, as two of mma's b.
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

template <class S, int columns>
__device__ __forceinline__ void pin(Accumulator<S, columns>& values) {
  for_each_row<S>([&](int r) { values.in_row(r, [](float& x, int) { warpgroup::pin(x); }); });
}

// dots = own * other^T, for the first `rows` of other. `own` is the team's Tile, or a lone warp's
// Fragments.
template <int rows, class S, class Own>
__device__ __forceinline__ void start_dot_rows(Accumulator<S, rows>& dots, const Own& own,
                                               const Tile<S>& other) {
  if constexpr (S::grouped) {
    static_assert(rows == 64);
    using T = typename S::T;
    warpgroup::open_batch();
    warpgroup::multiply<T, false, false>(dots.tiles[0], own.described(0), other.described(0));
#pragma unroll
    for (int k = 1; k < S::size / 16; ++k) {
      warpgroup::multiply<T, true, false>(dots.tiles[0], own.described(k), other.described(k));
    }
    warpgroup::close_batch();
  } else {
    const int row = lane_index() % 8 + lane_index() / 16 * 8, half = lane_index() / 8 % 2;
    dots = {};
    multiply_add<S::size>(dots, own, [&](uint32_t(&b)[4], int k, int n) {
      load_matrices(b, other.from_row(16 * n).chunk(row, half, k));
    });
  }
}

// total += weights * other, with the weights rounded to other's type.
template <class S, int rows>
__device__ __forceinline__ void start_weighted_rows(Accumulator<S, S::size>& total,
                                                    Accumulator<S, rows>& weights,
                                                    const Tile<S>& other) {
  Fragments<S, rows> rounded(weights);
  if constexpr (S::grouped) {
    rounded.for_each([&](int, int k) {
      for (uint32_t& pair : rounded.registers[0][k]) warpgroup::pin(pair);
    });
    pin(total);
    warpgroup::open_batch();
    rounded.for_each([&](int, int k) {
#pragma unroll
      for (int panel = 0; panel < S::size / 64; ++panel) {
        warpgroup::multiply<typename S::T, true, true>(total.tiles[0] + 8 * panel,
                                                       rounded.registers[0][k],
                                                       other.from_row(16 * k).described(4 * panel));
      }
    });
    warpgroup::close_batch();
  } else {
    const int row = lane_index() % 16, half = lane_index() / 16;
    multiply_add<rows>(total, rounded, [&](uint32_t(&b)[4], int k, int n) {
      load_matrices_transposed(b, other.from_row(16 * k).chunk(row, half, n));
    });
  }
}

// Waits for a product, and for all that were started before it. `later` ones may go on.
template <int later = 0, class S, int columns>
__device__ __forceinline__ void finish(Accumulator<S, columns>& product) {
  if constexpr (S::grouped) {
    warpgroup::wait_for_batches<later>();
    pin(product);
  }
}

}  // namespace lockstep::cuda::flash
