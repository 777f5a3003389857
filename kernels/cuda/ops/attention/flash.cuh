#pragma once

#include "kernels/cuda/ops/attention/flash_products.cuh"

// The parts of flash attention (Dao, "FlashAttention-2", 2023). A block owns some rows, queries or
// keys, and each warp some of those. The other side streams through two buffers in shared memory.
namespace lockstep::cuda::flash {

// Calls `use` with the problem's Shape. For wgmma, staff(head size, has bias) gives its Occupancy.
template <Occupancy staff(int, bool), class Use>
void with_shape(const AttentionProblem& p, Instruction by, Use use) {
  const auto with_staff = [&]<class T, int size, bool biased>(Shape<T, size, biased> lone_warps) {
    if constexpr (suits_warpgroups(size, biased)) {
      constexpr Occupancy occupancy = staff(size, biased);
      using Grouped = Shape<T, size, biased, occupancy.warpgroups, occupancy.blocks_at_once>;
      if (by == Instruction::wgmma) return use(Grouped{});
    }
    use(lone_warps);
  };
  const auto with_size = [&]<class T, bool biased>(Packed<T>, std::bool_constant<biased>) {
    if (flash_head_size(p.head_size) == 32) return with_staff(Shape<T, 32, biased>{});
    if (flash_head_size(p.head_size) == 64) return with_staff(Shape<T, 64, biased>{});
    with_staff(Shape<T, 128, biased>{});
  };
  const auto with_type = [&](auto biased) {
    if (p.q.dtype == DType::f16) return with_size(Packed<__half>{}, biased);
    with_size(Packed<__nv_bfloat16>{}, biased);
  };
  if (p.bias) return with_type(std::true_type{});
  with_type(std::false_type{});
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
        {p, p.k, key_head, coord.key_offset, coord.keys, first});
    values(first).template start_loading<rows>(
        {p, p.v, key_head, coord.key_offset, coord.keys, first});
  }
};

// Where, among a block's rows, those of this thread's warp and team begin. Made by the whole warp.
template <class S>
struct OwnRows {
  // Only a warpgroup's instructions read uniform registers.
  int of_warp = (S::grouped ? uniform_warp_index() : warp_index()) * S::warp_rows;
  int of_team = S::team_rows == S::block_rows ? 0
                : S::grouped                  ? of_warp / S::team_rows * S::team_rows
                                              : of_warp;

  // A team skips the keys that none of its queries sees, and all if it has no queries.
  __device__ __forceinline__ int keys_seen(const TileCoord& coord) const {
    const int first = coord.first + of_team;
    return first < coord.queries ? coord.keys_seen_by(first + S::team_rows - 1) : 0;
  }
};

// A team's queries, which every product of its loop reads. A warpgroup leaves them in shared
// memory: ptxas before 13.1 reuses the registers of a wgmma operand that was loaded before a loop.
template <class S>
using OwnQueries = std::conditional_t<S::grouped, Tile<S>, Fragments<S, S::size>>;

// Turns a warp's dot products of queries and keys into scores, short of the factor p.scale, which
// is free inside the exponential. Only tiles on an edge pay for a mask.
template <class S, int keys>
__device__ __forceinline__ void add_bias_and_mask(Accumulator<S, keys>& dots,
                                                  const AttentionProblem& p, const TileCoord& coord,
                                                  int first_query, int first_key) {
  if constexpr (S::biased) {
    const float unscale = fast_reciprocal(p.scale);
    for_each_row<S>([&](int r) {
      const int query = first_query + row_of(r);
      const float* centre = p.centre_of(p.bias, coord.query_row(query), coord.head);
      const int distance = first_key - coord.position(query);
      dots.in_row(
          r, [&](float& x, int j) { x += unscale * p.bias_at(centre, distance + column_of(j)); });
    });
  }
  if (first_key + keys > coord.keys_seen_by(first_query)) {
    for_each_row<S>([&](int r) {
      const int seen = coord.keys_seen_by(first_query + row_of(r)) - first_key - column_of(0);
      dots.in_row(r,
                  [&](float& x, int j) { x = column_of(j) - column_of(0) < seen ? x : -INFINITY; });
    });
  }
  if (first_key < coord.first_seen_by(first_query + S::warp_rows - 1)) {
    for_each_row<S>([&](int r) {
      const int passed = coord.first_seen_by(first_query + row_of(r)) - first_key - column_of(0);
      dots.in_row(
          r, [&](float& x, int j) { x = column_of(j) - column_of(0) < passed ? -INFINITY : x; });
    });
  }
}

// Zeroes what dropout drops along a query's row. The caller multiplies by keep_scale.
template <class S, int keys>
__device__ __forceinline__ void drop_in_row(Accumulator<S, keys>& values, int r, const Mask& mask,
                                            uint32_t stream, int first_key) {
  const uint32_t first_pair = first_key / 2 + lane_index() % row_lanes;
  values.in_row(r, [&](float& x, int j) {
    x = mask.keeps_half(dropout::pair_bits(stream, first_pair + j / 2 * 4), j % 2) ? x : 0;
  });
}

}  // namespace lockstep::cuda::flash
