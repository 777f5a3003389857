#pragma once

#include "kernels/cuda/ops/attention/attention.cuh"

// Attention in tiles of 64 x 64, for any type and head size on any card. A head passes through
// shared memory in slices of 64 columns, and a block writes up to two slices of its output.
namespace lockstep::cuda::tiled {

inline constexpr int side = 64;
inline constexpr int patch_side = 4;
inline constexpr int patches_across = side / patch_side;  // the threads that share a row
inline constexpr int threads = patches_across * patches_across;

// The padding spreads neighbouring rows over the banks.
template <class T>
using PaddedTile = T[side][side + 16 / sizeof(T)];

// A thread's part of a tile.
using Patch = std::array<Floats<patch_side>, patch_side>;
__device__ inline int patch_row(int i) { return thread_index() / patches_across * patch_side + i; }
__device__ inline int score_column(int j) {
  return thread_index() % patches_across + j * patches_across;
}
__device__ inline int output_column(int j) {
  return thread_index() % patches_across * patch_side + j;
}

template <class Visit>
__device__ __forceinline__ void for_each_in_patch(Visit visit) {
#pragma unroll
  for (int i = 0; i < patch_side; ++i) {
#pragma unroll
    for (int j = 0; j < patch_side; ++j) visit(i, j);
  }
}

// The columns of a head that one block writes.
inline constexpr int block_slices = 2;
inline constexpr int part_columns = block_slices * side;
using Part = std::array<Patch, block_slices>;

constexpr int parts_of(const AttentionProblem& p) {
  return static_cast<int>(ceil_div(p.head_size, part_columns));
}

// visit(patch, slice) for the slices of a head's `index`-th part that exist.
template <class Visit>
__device__ __forceinline__ void for_each_slice(const AttentionProblem& p, Part& part, int index,
                                               Visit visit) {
#pragma unroll
  for (int s = 0; s < block_slices; ++s) {
    const int slice = index * block_slices + s;
    if (slice * side < p.head_size) visit(part[s], slice);
  }
}

// Up to a tile's rows of one head of a tensor.
struct TileRows {
  Tensor tensor;
  int64_t start;
  int count;
  int size;
  bool in_chunks;

  // From row `first` of a sequence of `length` rows at `offset`.
  __device__ TileRows(const AttentionProblem& p, const Tensor& of, int head, int64_t offset,
                      int length, int first)
      : tensor(of),
        start((offset + first) * of.stride + head * p.head_size),
        count(lesser(length - first, side)),
        size(static_cast<int>(p.head_size)),
        in_chunks(p.in_chunks) {}

  __device__ bool holds(int row, int col) const { return row < count && col < size; }
  __device__ int64_t index(int row, int col) const { return start + row * tensor.stride + col; }
  __device__ float at(int row, int col) const {
    return holds(row, col) ? load_element(tensor, index(row, col)) : 0;
  }

  template <class T>
  __device__ void stage(PaddedTile<T>& tile, int slice) const {
    if constexpr (sizeof(T) == 2) {
      if (in_chunks) return stage_chunks(tile, slice);
    }
    const int col = thread_index() % side;
#pragma unroll 4
    for (int row = thread_index() / side; row < side; row += threads / side) {
      tile[row][col] = static_cast<T>(at(row, slice * side + col));
    }
  }

  template <class T>
  __device__ void stage_chunks(PaddedTile<T>& tile, int slice) const {
    constexpr int row_chunks = side / 8;
    const int col = thread_index() % row_chunks * 8;
#pragma unroll
    for (int done = 0; done < side; done += threads / row_chunks) {
      const int row = done + thread_index() / row_chunks, source = slice * side + col;
      store_aligned(&tile[row][col],
                    holds(row, source) ? Packed<T>::fetch(tensor, index(row, source)) : uint4{});
    }
  }
};

__device__ __forceinline__ void store_part(const AttentionProblem& p, const TileRows& to,
                                           Part& part, int index, float scale) {
  for_each_slice(p, part, index, [&](const Patch& patch, int slice) {
    for_each_in_patch([&](int i, int j) {
      const int row = patch_row(i), col = slice * side + output_column(j);
      if (to.holds(row, col)) store_element(to.tensor, to.index(row, col), scale * patch[i][j]);
    });
  });
}

__device__ inline TileRows query_rows(const AttentionProblem& p, const Tensor& of,
                                      const TileCoord& coord, int head, int first) {
  return {p, of, head, coord.query_offset, coord.queries, first};
}
__device__ inline TileRows key_rows(const AttentionProblem& p, const Tensor& of,
                                    const TileCoord& coord, int head, int first) {
  return {p, of, head, coord.key_offset, coord.keys, first};
}

// The softmax's input for the dot product of a query and a key.
__device__ inline float score_of(const AttentionProblem& p, const TileCoord& coord, int head,
                                 int query, int key, float dot) {
  const bool is_seen = key >= coord.first_seen_by(query) && key < coord.keys_seen_by(query);
  if (query >= coord.queries || !is_seen) return -INFINITY;
  if (!present(p.bias)) return p.scale * dot;
  const float* centre = p.centre_of(p.bias, coord.query_row(query), head);
  return p.scale * dot + p.bias_at(centre, key - coord.position(query));
}

}  // namespace lockstep::cuda::tiled
