#pragma once

#include "kernels/cuda/ops/attention/scores.cuh"

// Where flash attention by lone warps keeps its matrices in shared memory.
namespace lockstep::cuda::flash {

inline constexpr int64_t most_shared_bytes = 99 << 10;  // of a block on sm_86, sm_89 and sm_120

template <class Element, int head_size, bool has_bias>
struct Shape {
  using T = Element;
  static constexpr int size = head_size;
  static constexpr bool biased = has_bias;
  // 32 rows halve a warp's loads from shared memory, where there are registers for them.
  static constexpr int warp_rows = size == 128 || biased ? 16 : 32;
  static constexpr int block_rows = 128;
  static constexpr int threads = block_rows / warp_rows * warp_size;
};

template <class S>
constexpr int64_t bytes_of(int rows) {
  return int64_t{rows} * S::size * sizeof(typename S::T);
}

// Which of a tile's rows holds which row of the tensor. When `paired`, a thread's rows 2i and
// 2i + 1 in an accumulator are neighbours in the tensor.
enum class RowOrder { plain, paired };

template <RowOrder order>
__device__ __forceinline__ int tensor_row(int row) {
  return order == RowOrder::plain ? row : (row & ~15) | (row & 7) << 1 | (row >> 3 & 1);
}

// Rows of a head in shared memory. Within a row the 16-byte chunks are permuted, so that the same
// chunk of eight neighbouring rows covers all banks once. Eight rows of 256 bytes lie as two panels
// of 128.
template <class S>
struct Tile {
  using T = typename S::T;
  static constexpr int row_bytes = bytes_of<S>(1);
  static constexpr int row_chunks = row_bytes / 16;
  static constexpr int panel_bytes = 8 * 128;
  std::byte* data;

  // `row` is a multiple of 8.
  __device__ __forceinline__ Tile from_row(int row) const { return {data + row * row_bytes}; }

  // The chunk `index` + 2k of a row, `index` being below 2 unless k is 0. With k apart, a whole
  // tile is read from four addresses and constant offsets.
  __device__ __forceinline__ std::byte* chunk(int row, int index, int k = 0) const {
    const int twist = S::size == 32 ? row >> 1 & 3 : row & 7;
    const int start = S::size == 128
                          ? (row & ~7) * row_bytes + (row & 7) * 128 + (index >> 3) * panel_bytes
                          : row * row_bytes;
    return data + ((start + ((index & 7) ^ twist) * 16) ^ k % 4 * 32) + k / 4 * panel_bytes;
  }

  // Starts to load `rows` rows, with zeros for what does not exist. By the whole block.
  template <int rows, RowOrder order = RowOrder::plain>
  __device__ __forceinline__ void start_loading(const Region<T>& from) const {
    constexpr int rows_at_once = S::threads / row_chunks;
    static_assert(rows % rows_at_once == 0 &&
                  rows_at_once % (order == RowOrder::plain ? 8 : 16) == 0);
    const int row = thread_index() / row_chunks, index = thread_index() % row_chunks;
    const int source_row = tensor_row<order>(row);
    const T* source = from.first + source_row * from.stride + index * 8;
#pragma unroll
    for (int done = 0; done < rows; done += rows_at_once, source += rows_at_once * from.stride) {
      copy_async(from_row(done).chunk(row, index), source,
                 done + source_row < from.rows_with(index));
    }
  }

  // As mma's a: rows 16m to 16m + 15, and the k-th 16 columns.
  __device__ __forceinline__ void fragment(uint32_t (&a)[4], int m, int k) const {
    load_matrices(a, from_row(16 * m).chunk(lane_index() % 16, lane_index() / 16, k));
  }

  // Writes a warp's result through this tile, its own, so that global stores are whole chunks.
  template <RowOrder order = RowOrder::plain, class Scale>
  __device__ __forceinline__ void store(Accumulator<S, S::size>& result, Scale scale_of_row,
                                        const Region<T>& to) const {
    for_each_row<S>([&](int r) {
      const float scale = scale_of_row(r);
#pragma unroll
      for (int c = 0; c < row_chunks; ++c) {
        store_aligned(from_row(8 * r).chunk(row_of(0), c % 2, c / 2) + column_of(0) * sizeof(T),
                      pack<T>(result(r, 2 * c) * scale, result(r, 2 * c + 1) * scale));
      }
    });
    __syncwarp();
    const int index = lane_index() % row_chunks;
#pragma unroll
    for (int done = 0; done < S::warp_rows; done += warp_size / row_chunks) {
      const int row = done + lane_index() / row_chunks;
      const auto bits = load_aligned<uint4>(chunk(row, index));
      T* target = to.first + tensor_row<order>(row) * to.stride + index * 8;
      if (tensor_row<order>(row) < to.rows_with(index)) store_global(target, bits);
    }
  }
};

// Makes the loads started so far visible to the block. It is also the barrier between reading a
// buffer and loading into it again.
__device__ __forceinline__ void finish_loading() {
  commit_copies();
  wait_for_copies<0>();
  __syncthreads();
}

}  // namespace lockstep::cuda::flash
