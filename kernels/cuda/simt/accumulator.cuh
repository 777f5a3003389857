#pragma once

#include "kernels/cuda/simt/threads.cuh"

// Matrices in a warp's registers, as the tensor cores have them. S gives their 16-bit type T and
// their warp_rows, a multiple of 16.
namespace lockstep::cuda {

inline constexpr int row_lanes = 4;  // the threads that share a row of an accumulator

template <class S>
inline constexpr int thread_rows = S::warp_rows / 8;

// In a warp's accumulator, where a thread's r-th row and j-th column are.
__device__ __forceinline__ int row_of(int r) { return 8 * r + lane_index() / row_lanes; }
constexpr int column_offset(int j) { return j / 2 * 8 + j % 2; }  // from the thread's first
__device__ __forceinline__ int column_of(int j) {
  return column_offset(j) + lane_index() % row_lanes * 2;
}

template <class S, class Visit>
__device__ __forceinline__ void for_each_row(Visit visit) {
#pragma unroll
  for (int r = 0; r < thread_rows<S>; ++r) visit(r);
}

// [S::warp_rows, columns] in fp32.
template <class S, int columns>
struct Accumulator {
  float tiles[S::warp_rows / 16][columns / 8][4];

  __device__ __forceinline__ float& operator()(int r, int j) {
    return tiles[r / 2][j / 2][r % 2 * 2 + j % 2];
  }
  template <class Visit>
  static __device__ __forceinline__ void for_each_column(Visit visit) {
#pragma unroll
    for (int j = 0; j < columns / row_lanes; ++j) visit(j);
  }
  // visit(element, j) along the thread's r-th row.
  template <class Visit>
  __device__ __forceinline__ void in_row(int r, Visit visit) {
    for_each_column([&](int j) { visit((*this)(r, j), j); });
  }
};

// [S::warp_rows, columns] in 16 bits, as mma's a.
template <class S, int columns>
struct Fragments {
  uint32_t registers[S::warp_rows / 16][columns / 16][4];

  template <class Tile>
  __device__ __forceinline__ explicit Fragments(const Tile& tile) {
    for_each([&](int m, int k) { tile.fragment(registers[m][k], m, k); });
  }
  // Two neighbouring accumulator tiles hold the elements of one a, in the same threads.
  __device__ __forceinline__ explicit Fragments(Accumulator<S, columns>& values) {
    for_each([&](int m, int k) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int r = 2 * m + i % 2, j = 4 * k + i / 2 * 2;
        registers[m][k][i] = pack<typename S::T>(values(r, j), values(r, j + 1));
      }
    });
  }

  __device__ __forceinline__ void fragment(uint32_t (&a)[4], int m, int k) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) a[i] = registers[m][k][i];
  }

  template <class Visit>
  static __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < S::warp_rows / 16 * (columns / 16); ++i) {
      visit(i / (columns / 16), i % (columns / 16));
    }
  }
};

// Part of a matrix in global memory, of which so many rows and columns exist. Its rows start and
// end on 16 bytes.
template <class T>
struct Region {
  T* first;
  int64_t stride;
  int rows;
  int cols;

  // How many rows have this chunk of eight columns.
  __device__ int rows_with(int chunk) const { return 8 * chunk < cols ? rows : 0; }
};

// A row's four lanes trade words, so that each has the whole of one of four neighbouring chunks.
__device__ __forceinline__ uint4 transpose_in_row(uint4 words) {
  const auto trade = [](uint32_t& low, uint32_t& high, int distance) {
    const bool is_high = (lane_index() & distance) != 0;
    const uint32_t other = __shfl_xor_sync(0xffffffff, is_high ? low : high, distance);
    low = is_high ? other : low;
    high = is_high ? high : other;
  };
  trade(words.x, words.y, 1);
  trade(words.z, words.w, 1);
  trade(words.x, words.z, 2);
  trade(words.y, words.w, 2);
  return words;
}

// Rounds a warp's result, and writes it in whole chunks.
template <class S, int columns, class Scale>
__device__ __forceinline__ void store_rows(Accumulator<S, columns>& result, Scale scale_of_row,
                                           const Region<typename S::T>& to) {
  for_each_row<S>([&](int r) {
    const float scale = scale_of_row(r);
    const auto word = [&](int chunk) {
      return pack<typename S::T>(result(r, 2 * chunk) * scale, result(r, 2 * chunk + 1) * scale);
    };
#pragma unroll
    for (int c = 0; c < columns / 8; c += row_lanes) {
      const uint4 bits = transpose_in_row({word(c), word(c + 1), word(c + 2), word(c + 3)});
      const int chunk = c + lane_index() % row_lanes;
      if (row_of(r) < to.rows_with(chunk))
        store_global(to.first + row_of(r) * to.stride + 8 * chunk, bits);
    }
  });
}

}  // namespace lockstep::cuda
