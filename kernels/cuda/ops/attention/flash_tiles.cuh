#pragma once

#include "kernels/cuda/ops/attention/attention.cuh"
#include "kernels/cuda/simt/warpgroup.cuh"

// Where flash attention keeps its matrices: in registers, in shared memory and in global memory.
namespace lockstep::cuda::flash {

inline constexpr int row_lanes = 4;  // the threads that share a row of an accumulator

// A block's warpgroups, and how many blocks are to share a multiprocessor, so that the exponentials
// of one run beside the products of another. Without warpgroups, each warp multiplies by itself.
struct Occupancy {
  int warpgroups = 0;
  int blocks_at_once = 1;
};

// Dropout is a branch, but a bias is compiled in: its addresses take registers even when unused.
template <class Element, int head_size, bool has_bias, int warpgroups = 0, int neighbours = 1>
struct Shape {
  using T = Element;
  static constexpr int size = head_size;
  static constexpr bool biased = has_bias;
  static constexpr bool grouped = warpgroups > 0;
  static constexpr int blocks_at_once = neighbours;
  // 32 rows halve a lone warp's loads from shared memory, where there are registers for them.
  static constexpr int warp_rows = grouped || size == 128 || biased ? 16 : 32;
  static constexpr int team_rows = grouped ? 64 : warp_rows;  // of the warps that multiply as one
  static constexpr int block_rows = grouped ? warpgroups * team_rows : 128;
  static constexpr int thread_rows = warp_rows / 8;
  static constexpr int threads = block_rows / warp_rows * warp_size;
  // Of one block: on sm_90; and on sm_86, sm_89 and sm_120.
  static constexpr int64_t most_shared_bytes = (grouped ? 228 / blocks_at_once - 1 : 99) << 10;
};

template <class S>
inline constexpr bool is_compiled = S::grouped ? warpgroup::compiled : compiled_for_sm80;

template <class S>
constexpr int64_t bytes_of(int rows) {
  return int64_t{rows} * S::size * sizeof(typename S::T);
}

// In a warp's accumulator, where a thread's r-th row and j-th column are.
__device__ __forceinline__ int row_of(int r) { return 8 * r + lane_index() / row_lanes; }
__device__ __forceinline__ int column_of(int j) {
  return j / 2 * 8 + j % 2 + lane_index() % row_lanes * 2;
}

// [S::warp_rows, columns] in fp32, spread over a warp as mma's accumulators.
template <class S, int columns>
struct Accumulator {
  static constexpr int thread_columns = columns / row_lanes;
  float tiles[S::warp_rows / 16][columns / 8][4];

  __device__ __forceinline__ float& operator()(int r, int j) {
    return tiles[r / 2][j / 2][r % 2 * 2 + j % 2];
  }
  // visit(element, j) along the thread's r-th row.
  template <class Visit>
  __device__ __forceinline__ void in_row(int r, Visit visit) {
#pragma unroll
    for (int j = 0; j < thread_columns; ++j) visit((*this)(r, j), j);
  }
};

template <class S, class Visit>
__device__ __forceinline__ void for_each_row(Visit visit) {
#pragma unroll
  for (int r = 0; r < S::thread_rows; ++r) visit(r);
}

// Rows of one head in global memory, of which `count` exist. The head may be narrower than S::size.
template <class S>
struct HeadRows {
  typename S::T* first;
  int64_t stride;
  int count;
  int size;

  __device__ HeadRows(const AttentionProblem& p, const Tensor& tensor, int head, int64_t offset,
                      int length, int first_row)
      : first(elements<typename S::T>(tensor) + (offset + first_row) * tensor.stride +
              head * static_cast<int>(p.head_size)),
        stride(tensor.stride),
        count(length - first_row),
        size(static_cast<int>(p.head_size)) {}

  // How many rows have this chunk of eight columns.
  __device__ int rows_with(int chunk) const { return 8 * chunk < size ? count : 0; }
};

// Which of a tile's rows holds which row of the tensor. When `paired`, a thread's rows 2i and
// 2i + 1 in an accumulator are neighbours in the tensor.
enum class RowOrder { plain, paired };

template <RowOrder order>
__device__ __forceinline__ int tensor_row(int row) {
  return order == RowOrder::plain ? row : (row & ~15) | (row & 7) << 1 | (row >> 3 & 1);
}

// Rows of a head in shared memory. Within a row the 16-byte chunks are permuted, so that the same
// chunk of eight neighbouring rows covers all banks once. Eight rows of 256 bytes lie as two panels
// of 128, which is what a warpgroup reads.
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

  // The matrix descriptor of the tile from its k-th 16 columns on: the swizzle, the distance from
  // eight rows to the next, and the address. Both count 16 bytes.
  __device__ __forceinline__ uint64_t described(int k) const {
    constexpr uint64_t layout = uint64_t{1} << 62 | uint64_t{8 * row_bytes / 16} << 32;
    return layout | (warpgroup::address_of(data) / 16 + (k % 4 * 32 + k / 4 * panel_bytes) / 16);
  }

  // Starts to load `rows` rows, with zeros for what does not exist. By the whole block.
  template <int rows, RowOrder order = RowOrder::plain>
  __device__ __forceinline__ void start_loading(const HeadRows<S>& from) const {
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
                                        const HeadRows<S>& to) const {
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
template <class S>
__device__ __forceinline__ void finish_loading() {
  commit_copies();
  wait_for_copies<0>();
  if constexpr (S::grouped) warpgroup::publish_shared();
  __syncthreads();
}

// [S::warp_rows, columns] in registers, as mma's a.
template <class S, int columns>
struct Fragments {
  uint32_t registers[S::warp_rows / 16][columns / 16][4];

  __device__ __forceinline__ explicit Fragments(const Tile<S>& tile) {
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

}  // namespace lockstep::cuda::flash
