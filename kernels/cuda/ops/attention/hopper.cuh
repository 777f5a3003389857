#pragma once

#include "kernels/cuda/ops/attention/scores.cuh"
#include "kernels/cuda/simt/pipeline.cuh"

// Flash attention as a pipeline, after Shah et al., "FlashAttention-3", 2024. A tile's own rows
// arrive through one ring, with its coordinates, and the other side through a second.
namespace lockstep::cuda::hopper {

struct Tiling {
  int warpgroups = 2;
  int step_rows;  // of the streamed side
  int own_slots;
  int parts = 1;  // so many warpgroups share the same 64 rows, and divide the results' columns
};

template <class Element, int head_size, bool has_bias, int groups, int step, int own_buffers,
          int parts = 1>
struct Shape {
  using T = Element;
  static constexpr int size = head_size;
  static constexpr bool biased = has_bias;
  static constexpr int warp_rows = 16;
  static constexpr int warpgroups = groups;
  static constexpr int block_rows = groups / parts * warpgroup_rows;
  static constexpr int result_cols = size / parts;
  static constexpr int step_rows = step;
  static constexpr int own_slots = own_buffers;
  static constexpr int threads = pipeline_threads(groups);
  using Own = Panels<block_rows, size>;
  using Step = Panels<step_rows, size>;
  using Scores = Accumulator<Shape, step_rows>;
  using Result = Accumulator<Shape, result_cols>;
};

// Calls `use` with the problem's Shape. A narrower head is padded with zeros.
template <Tiling tiling_for(int head_size, bool biased), class Use>
void with_shape(const AttentionProblem& p, Use use) {
  with_element_and_bias(p, [&]<class T, bool biased>(T, std::bool_constant<biased>) {
    const auto with_size = [&]<int size>(std::integral_constant<int, size>) {
      constexpr Tiling t = tiling_for(size, biased);
      use(Shape<T, size, biased, t.warpgroups, t.step_rows, t.own_slots, t.parts>{});
    };
    if constexpr (!biased) {
      if (p.head_size > 128) return with_size(std::integral_constant<int, 256>{});
      if (p.head_size > 64) return with_size(std::integral_constant<int, 128>{});
    }
    with_size(std::integral_constant<int, 64>{});
  });
}

// Finding a tile takes as long as a short one's work. So several are found at once, one by each
// lane.
inline constexpr int most_found = 8;

// The stream gets all the shared memory that is left. Each of its buffers may have a Note.
template <class S, int own_matrices, int step_matrices, class Note = std::byte>
struct Buffers {
  static constexpr int own_bytes = own_matrices * sizeof(typename S::Own);
  static constexpr int step_bytes = step_matrices * sizeof(typename S::Step);
  static constexpr int stream_slots = lesser(
      (most_pipeline_bytes - 768 - S::own_slots * own_bytes) / (step_bytes + int{sizeof(Note)}), 8);

  typename S::Own own[S::own_slots][own_matrices];
  typename S::Step stream[stream_slots][step_matrices];
  Note notes[stream_slots];
  TileCoord found[most_found];
  TileCoord coords[S::own_slots];
  RingBarriers<S::own_slots> own_barriers;
  RingBarriers<stream_slots> stream_barriers;
};

// Fills a slot's matrices with rows of a head, each from its map. `count` of the rows exist.
template <int slots, class Matrix, int matrices>
__device__ __forceinline__ void load_rows(Ring<slots>& ring, int slot, Matrix (&to)[matrices],
                                          const CUtensorMap* maps, int first_row, int count,
                                          int head) {
  ring.fill(slot, sizeof to, [&](bulk::Barrier& barrier) {
#pragma unroll
    for (int m = 0; m < matrices; ++m)
      to[m].start_loading(maps[m], first_row, count, head, barrier);
  });
}

// For the own side's matrices, and then the streamed side's.
template <class S, int own_matrices, int streamed_matrices>
struct Maps {
  CUtensorMap own[own_matrices];
  CUtensorMap streamed[streamed_matrices];

  Maps(const AttentionProblem& p, const std::array<Tensor, own_matrices>& of_own,
       const std::array<Tensor, streamed_matrices>& of_stream) {
    std::ranges::transform(of_own, own,
                           [&](const Tensor& t) { return row_map(t, p.head_size, S::block_rows); });
    std::ranges::transform(of_stream, streamed,
                           [&](const Tensor& t) { return row_map(t, p.head_size, S::step_rows); });
  }
};

// The steps that the streamed side takes through a sequence.
template <class S>
struct Steps {
  int first;
  int count;

  __device__ __forceinline__ Steps(int begin, int end)
      : first(begin), count(greater(end - begin + S::step_rows - 1, 0) / S::step_rows) {}

  // Through the keys that a tile's queries before `end` see. Dropout wants an even start.
  static __device__ __forceinline__ Steps of_keys(const TileCoord& coord, int end) {
    return {coord.first_seen_by(coord.first) & ~1,
            coord.keys_seen_by(lesser(end, coord.queries) - 1)};
  }
};

// Where, among a block's rows and a result's columns, those of a warp and its warpgroup begin.
template <class S>
struct Place {
  int warp_row;
  int group_row;
  int col;

  __device__ __forceinline__ explicit Place(int warp)
      : warp_row(warp * S::warp_rows % S::block_rows),
        group_row(warp_row & -warpgroup_rows),
        col(S::result_cols == S::size ? 0 : warp * S::warp_rows / S::block_rows * S::result_cols) {}
};

// A warp's view of a tile of queries.
template <class S>
struct OwnQueries {
  int first;
  Steps<S> keys;               // its warpgroup's
  int spare_steps;             // after those, for the other warpgroups
  int clear_begin, clear_end;  // the keys that all its queries see

  __device__ __forceinline__ OwnQueries(const TileCoord& coord, const Place<S>& place)
      : first(coord.first + place.warp_row),
        keys(Steps<S>::of_keys(coord, coord.first + place.group_row + warpgroup_rows)),
        clear_begin(coord.first_seen_by(first + S::warp_rows - 1)),
        clear_end(coord.keys_seen_by(first)) {
    if (coord.first + place.group_row >= coord.queries) keys.count = 0;
    spare_steps = Steps<S>::of_keys(coord, coord.first + S::block_rows).count - keys.count;
  }

  __device__ __forceinline__ void mask(typename S::Scores& dots, const AttentionProblem& p,
                                       const TileCoord& coord, int first_key) const {
    if (S::biased || first_key < clear_begin || first_key + S::step_rows > clear_end) {
      add_bias_and_mask(dots, p, coord, first, first_key);
    }
  }
};

// Starts dots = own * other^T, for a warpgroup's rows of own.
template <class S>
__device__ __forceinline__ void start_dot_rows(typename S::Scores& dots, const typename S::Own& own,
                                               const Place<S>& place,
                                               const typename S::Step& other) {
  using T = typename S::T;
  warpgroup::open_batch();
  warpgroup::multiply<T, S::step_rows, false, false>(
      dots.tiles[0], own.described(place.group_row, 0), other.described(0, 0));
#pragma unroll
  for (int k = 16; k < S::size; k += 16) {
    warpgroup::multiply<T, S::step_rows, true, false>(
        dots.tiles[0], own.described(place.group_row, k), other.described(0, k));
  }
  warpgroup::close_batch();
}

// Here and now, so that the scores' registers are free for the next product.
template <class S>
__device__ __forceinline__ Fragments<S, S::step_rows> rounded(
    Accumulator<S, S::step_rows>& scores) {
  Fragments<S, S::step_rows> weights(scores);
  weights.for_each([&](int, int k) {
    for (uint32_t& pair : weights.registers[0][k]) warpgroup::pin(pair);
  });
  return weights;
}

// Starts total += weights * other.
template <class S>
__device__ __forceinline__ void start_weighted_rows(typename S::Result& total,
                                                    const Fragments<S, S::step_rows>& weights,
                                                    const Place<S>& place,
                                                    const typename S::Step& other) {
  pin(total);
  warpgroup::open_batch();
  weights.for_each([&](int, int k) {
    warpgroup::multiply<typename S::T, S::result_cols, true, true>(
        total.tiles[0], weights.registers[0][k], other.described(16 * k, place.col));
  });
  warpgroup::close_batch();
}

// How the slots of the grid that TileCoord describes are dealt to the blocks.
struct Dealing {
  unsigned slots;
  unsigned together = 1;
  unsigned hands;
  bool asks_early;

  Dealing(const Context& context, const AttentionProblem& p, int64_t count)
      : slots(static_cast<unsigned>(count)) {
    const int64_t longest = std::max(p.longest_query, p.longest_key);
    asks_early = longest <= 1024;
    if (longest <= 256)
      together = std::clamp<unsigned>(slots / context.hardware.multiprocessors / 6, 1, most_found);
    hands = static_cast<unsigned>(ceil_div(slots, together));
  }
};

template <class Pass>
__device__ __forceinline__ void load_tiles(typename Pass::Shared& shared, const AttentionProblem& p,
                                           const typename Pass::Maps& maps,
                                           const Dealing& dealing) {
  Ring own(shared.own_barriers);
  Ring stream(shared.stream_barriers);
  for (TileQueue queue(dealing.hands); !queue.is_empty(); queue.advance()) {
    if (dealing.asks_early) queue.ask();
    const unsigned first = queue.tile() * dealing.together;
    const int count = static_cast<int>(lesser(dealing.together, dealing.slots - first));
    if (lane_index() < count) shared.found[lane_index()] = Pass::find(p, first + lane_index());
    __syncwarp();
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      const TileCoord& coord = shared.found[i];
      if (coord.first >= Pass::rows(coord)) continue;
      const int slot = own.claim();
      if (lane_index() == 0) shared.coords[slot] = coord;
      load_rows(own, slot, shared.own[slot], maps.own, Pass::offset(coord) + coord.first,
                Pass::rows(coord) - coord.first, coord.head);
      Pass::load_stream(shared, stream, p, maps, coord);
    }
  }
  const int slot = own.claim();
  if (lane_index() == 0) shared.coords[slot].head = -1;
  own.fill(slot, 0, [](bulk::Barrier&) {});
}

// A Pass has find(p, slot), a tile's coordinates; offset(coord) and rows(coord), of its sequence on
// the own side; load_stream, for the loading warp; and work, for the others.
template <class Pass>
__global__ void __launch_bounds__(Pass::S::threads, 1)
    flash_pipeline(const __grid_constant__ AttentionProblem p,
                   const __grid_constant__ typename Pass::Maps maps, Dealing dealing) {
  if constexpr (warpgroup::compiled) {
    using S = typename Pass::S;
    auto& shared = *reinterpret_cast<typename Pass::Shared*>(warpgroup::aligned_shared());
    if (thread_index() == 0) {
      shared.own_barriers.set_up(S::warpgroups);
      shared.stream_barriers.set_up(S::warpgroups);
    }
    __syncthreads();

    const auto work = [&](int warp) {
      Ring own(shared.own_barriers);
      Ring stream(shared.stream_barriers);
      for (int slot = own.take(); shared.coords[slot].head >= 0; slot = own.take()) {
        Pass::work(shared, stream, p, shared.coords[slot], shared.own[slot], Place<S>(warp));
        own.release(slot);
        // The warpgroups take turns at a tile's first rows, and so work on several short ones at
        // once.
        warp = (warp + 4) % (4 * S::warpgroups);
      }
    };
    take_roles<S::warpgroups>([&] { load_tiles<Pass>(shared, p, maps, dealing); }, work);
  }
}

template <class Pass>
void launch_pass(const Context& context, const AttentionProblem& p) {
  const Dealing dealing(context, p, Pass::tiles(p));
  launch(context, flash_pipeline<Pass>,
         pipeline_grid<typename Pass::Shared>(context, dealing.hands, Pass::S::warpgroups), p,
         Pass::maps(p), dealing);
}

// What the two passes that own queries share.
template <class Shape>
struct OverQueries {
  using S = Shape;

  static int64_t tiles(const AttentionProblem& p) { return p.query_blocks(S::block_rows); }
  static __device__ __forceinline__ TileCoord find(const AttentionProblem& p, unsigned slot) {
    return TileCoord::of_queries(p, slot, S::block_rows);
  }
  static __device__ __forceinline__ int offset(const TileCoord& coord) {
    return coord.query_offset;
  }
  static __device__ __forceinline__ int rows(const TileCoord& coord) { return coord.queries; }

  // At each step, a buffer from the first map and then a buffer from the second.
  template <class Shared, class Stream>
  static __device__ __forceinline__ void load_keys(Shared& shared, Stream& stream,
                                                   const AttentionProblem& p,
                                                   const CUtensorMap* maps,
                                                   const TileCoord& coord) {
    const auto steps = Steps<S>::of_keys(coord, coord.first + S::block_rows);
    const int head = coord.head / p.group;
#pragma unroll 1
    for (int i = 0; i < 2 * steps.count; ++i) {
      const int first = steps.first + i / 2 * S::step_rows, slot = stream.claim();
      load_rows(stream, slot, shared.stream[slot], maps + i % 2, coord.key_offset + first,
                coord.keys - first, head);
    }
  }
};

}  // namespace lockstep::cuda::hopper
