#pragma once

#include "kernels/cuda/simt/access.cuh"

namespace lockstep::cuda {

// A block takes a warp's width of columns in a slice of the rows, so a thread keeps to one chunk of
// columns and can add them up.
inline constexpr int slice_warps = 8;

struct RowSlices {
  int64_t rows;
  int64_t cols;
  int64_t slices;
  int64_t slice_rows;
  int across;

  RowSlices(const Tensor& narrow, int chunk, int64_t count)
      : rows(narrow.rows),
        cols(narrow.cols),
        slices(count),
        slice_rows(ceil_div(rows, greater<int64_t>(slices, 1))),
        across(static_cast<int>(ceil_div(cols, chunk * warp_size))) {}

  Grid grid() const { return {slices * across, slice_warps * warp_size}; }
  __device__ int64_t slice() const { return blockIdx.x / across; }
  __device__ int64_t first_col(int chunk) const {
    return int64_t{blockIdx.x % across} * chunk * warp_size;
  }

  // This thread's share: visit(row, col).
  template <class Visit>
  __device__ __forceinline__ void for_each(int chunk, Visit visit) const {
    const int64_t col = first_col(chunk) + lane_index() * chunk;
    const int64_t end = col < cols ? lesser((slice() + 1) * slice_rows, rows) : 0;
    for (int64_t row = slice() * slice_rows + warp_index(); row < end; row += slice_warps) {
      visit(row, col);
    }
  }

  // Adds up the block's threads' totals, column by column, into its slice's row of `partials`:
  // from `offset` on, and `spacing` apart.
  template <size_t n>
  __device__ __forceinline__ void store_sums(const std::array<float, n>& totals,
                                             const Tensor& partials, int64_t offset,
                                             int spacing = 1) const {
    constexpr int chunk = n;
    __shared__ float sums[slice_warps][chunk][warp_size + 1];
    __syncthreads();  // the previous sums have been read
#pragma unroll
    for (int e = 0; e < chunk; ++e) sums[warp_index()][e][lane_index()] = totals[e];
    __syncthreads();
    const int own = thread_index();
    const int64_t col = first_col(chunk) + own;
    if (own >= chunk * warp_size || col >= cols) return;
    float sum = 0;
    for (int warp = 0; warp < slice_warps; ++warp) sum += sums[warp][own % chunk][own / chunk];
    elements<float>(partials)[slice() * partials.stride + offset + col * spacing] = sum;
  }
};

}  // namespace lockstep::cuda
