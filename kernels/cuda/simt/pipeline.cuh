#pragma once

#include "kernels/cuda/runtime/row_map.h"
#include "kernels/cuda/simt/accumulator.cuh"
#include "kernels/cuda/simt/bulk.cuh"
#include "kernels/cuda/simt/warpgroup.cuh"

// How Hopper's kernels are built. One block stays on each multiprocessor, and takes tile after
// tile. One of its warps starts copies into rings of buffers, while warpgroups multiply what has
// arrived. They meet only at each buffer's barriers, so one's arithmetic hides in another's
// products.
namespace lockstep::cuda {

inline constexpr int warpgroup_rows = 64;
inline constexpr int warpgroup_threads = 4 * warp_size;
inline constexpr int most_pipeline_bytes = 227 << 10;

// A matrix in shared memory, as panels side by side. Within a row of a panel the 16-byte chunks are
// permuted, so that the same chunk of eight neighbouring rows covers all banks once.
template <int rows, int cols>
struct alignas(1024) Panels {
  static constexpr int row_bytes = 2 * panel_cols;
  std::byte bytes[cols / panel_cols][rows][row_bytes];

  // By one thread. Rows from `count` on, and columns beyond the head's, become zeros.
  __device__ __forceinline__ void start_loading(const CUtensorMap& map, int first_row, int count,
                                                int head, bulk::Barrier& barrier,
                                                int first_col = 0) {
    const int n = lesser(greater(count, 0), rows);
#pragma unroll
    for (int panel = 0; panel < cols / panel_cols; ++panel) {
      bulk::start_copy(bytes[panel], map,
                       {first_col + panel * panel_cols, far_row - n, first_row + n, head, far_row},
                       barrier);
    }
  }

  __device__ __forceinline__ uint4 chunk(int row, int index) const {
    return load_aligned<uint4>(&bytes[index / 8][row][(index % 8 ^ row % 8) * 16]);
  }

  // The matrix descriptor of what begins at a multiple of 8 rows and of 16 columns: the swizzle,
  // the distances to the next eight rows and to the next panel, and the address. These count 16
  // bytes.
  __device__ __forceinline__ uint64_t described(int row, int col) const {
    constexpr uint64_t layout = uint64_t{1} << 62 | uint64_t{8 * row_bytes / 16} << 32;
    const uint32_t offset =
        (col / panel_cols * rows + row) * (row_bytes / 16) + col % panel_cols / 8;
    return layout | (warpgroup::address_of(bytes) / 16 + (rows * row_bytes / 16 << 16) + offset);
  }
};

template <class S, int columns>
__device__ __forceinline__ void pin(Accumulator<S, columns>& values) {
  for_each_row<S>([&](int r) { values.in_row(r, [](float& x, int) { warpgroup::pin(x); }); });
}

// Waits for a product, and for all that were started before it. `later` ones may go on.
template <int later = 0, class S, int columns>
__device__ __forceinline__ void finish(Accumulator<S, columns>& product) {
  warpgroup::wait_for_batches<later>();
  pin(product);
}

template <int slots>
struct RingBarriers {
  bulk::Barrier full[slots];
  bulk::Barrier empty[slots];

  __device__ __forceinline__ void set_up(int warpgroups) {
    for (int slot = 0; slot < slots; ++slot) {
      bulk::set_up(full[slot], 1);
      bulk::set_up(empty[slot], 4 * warpgroups);
    }
  }
};

// A warp's place in a ring of buffers. The loading warp fills each in turn, and every other warp
// takes and releases each.
template <int slots>
class Ring {
 public:
  __device__ __forceinline__ explicit Ring(RingBarriers<slots>& barriers) : barriers_(barriers) {}

  __device__ __forceinline__ int claim() {
    bulk::wait(barriers_.empty[slot_], lap_ ^ 1);
    return advance();
  }
  // One lane calls start(barrier), to start copies of so many bytes. The readers also see what the
  // warp has stored until now.
  template <class Start>
  __device__ __forceinline__ void fill(int slot, int bytes, Start start) {
    __syncwarp();
    if (!bulk::is_elected()) return;
    bulk::arrive_announcing(barriers_.full[slot], bytes);
    start(barriers_.full[slot]);
  }

  __device__ __forceinline__ int take() {
    bulk::wait(barriers_.full[slot_], lap_);
    return advance();
  }
  __device__ __forceinline__ void release(int slot) {
    __syncwarp();
    if (lane_index() == 0) bulk::arrive(barriers_.empty[slot]);
  }
  __device__ __forceinline__ void skip(int count) {
#pragma unroll 1
    for (int i = 0; i < count; ++i) release(take());
  }

 private:
  __device__ __forceinline__ int advance() {
    const int slot = slot_;
    slot_ = slot + 1 == slots ? 0 : slot + 1;
    lap_ ^= slot_ == 0 ? 1 : 0;
    return slot;
  }

  RingBarriers<slots>& barriers_;
  int slot_ = 0;
  uint32_t lap_ = 0;
};

// Deals tiles to the blocks as they come free. Which block gets one changes no bit of its result.
class TileQueue {
 public:
  __device__ __forceinline__ explicit TileQueue(unsigned tiles) : tiles_(tiles) {}

  __device__ __forceinline__ bool is_empty() const { return tile_ >= tiles_; }
  __device__ __forceinline__ unsigned tile() const { return tile_; }

  // Asking early hides the answer's delay. Asking late gives the next tile to who is free first.
  __device__ __forceinline__ void ask() {
    if (!has_asked_ && lane_index() == 0 && tiles_ > gridDim.x) ticket_ = bulk::draw_ticket(tiles_);
    has_asked_ = true;
  }
  __device__ __forceinline__ void advance() {
    ask();
    has_asked_ = false;
    tile_ = gridDim.x + __shfl_sync(0xffffffff, ticket_, 0);
  }

 private:
  unsigned tiles_;
  unsigned tile_ = blockIdx.x;
  unsigned ticket_ = 0;
  bool has_asked_ = false;
};

constexpr int pipeline_threads(int warpgroups) { return (warpgroups + 1) * warpgroup_threads; }

template <class Shared>
Grid pipeline_grid(const Context& context, int64_t tiles, int warpgroups) {
  static_assert(sizeof(Shared) <= most_pipeline_bytes);
  return {lesser(tiles, context.hardware.multiprocessors), pipeline_threads(warpgroups),
          sizeof(Shared)};
}

// The first warp calls load(), and its warpgroup gives most of its registers to the others, whose
// warps call work(number, from 0).
template <int warpgroups, class Load, class Work>
__device__ __forceinline__ void take_roles(Load load, Work work) {
  static_assert(warpgroups == 2 || warpgroups == 3);
  const int warp = uniform_warp_index();
  if (warp < 4) {
    warpgroup::shrink_to<warpgroups == 2 ? 40 : 32>();
    if (warp == 0) load();
  } else {
    warpgroup::grow_to<warpgroups == 2 ? 232 : 160>();
    work(warp - 4);
  }
}

}  // namespace lockstep::cuda
