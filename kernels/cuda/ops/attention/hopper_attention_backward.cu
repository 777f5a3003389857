#include "kernels/cuda/ops/attention/hopper.cuh"

namespace lockstep::cuda {
namespace hopper {
namespace {

template <class S>
struct QueryGradients : OverQueries<S> {
  using Shared = Buffers<S, 2, 1>;
  using Stream = Ring<Shared::stream_slots>;
  using Maps = hopper::Maps<S, 2, 3>;
  static_assert(S::block_rows % S::step_rows == 0);
  static_assert(Shared::stream_slots >= 3, "a step holds its values, its keys and the next values");

  // A tile's rows of `out` are read once, so they come through the stream. Then come the values and
  // the keys, in the order in which a step is done with them.
  static Maps maps(const AttentionProblem& p) { return {p, {p.q, p.grad_out}, {p.out, p.v, p.k}}; }

  static __device__ __forceinline__ void load_stream(Shared& shared, Stream& stream,
                                                     const AttentionProblem& p, const Maps& maps,
                                                     const TileCoord& coord) {
#pragma unroll 1
    for (int first = coord.first; first < coord.first + S::block_rows; first += S::step_rows) {
      const int slot = stream.claim();
      load_rows(stream, slot, shared.stream[slot], maps.streamed, coord.query_offset + first,
                coord.queries - first, coord.head);
    }
    QueryGradients::load_keys(shared, stream, p, maps.streamed + 1, coord);
  }

  static __device__ __forceinline__ void find_deltas(QueryRecords<S>& records, Shared& shared,
                                                     Stream& stream,
                                                     const typename S::Own& grad_out,
                                                     const Place<S>& place) {
    const int own_step = place.warp_row / S::step_rows;
    stream.skip(own_step);
    const int slot = stream.take();
    for_each_row<S>([&](int r) {
      const int row = place.warp_row + row_of(r);
#pragma unroll
      for (int i = 0; i < S::size / 8 / row_lanes; ++i) {
        const int index = i / 2 * 8 + lane_index() % row_lanes * 2 + i % 2;
        records.add_to_delta(r, shared.stream[slot][0].chunk(row % S::step_rows, index),
                             grad_out.chunk(row, index));
      }
    });
    stream.release(slot);
    stream.skip(S::block_rows / S::step_rows - 1 - own_step);
  }

  static __device__ __forceinline__ void work(Shared& shared, Stream& stream,
                                              const AttentionProblem& p, const TileCoord& coord,
                                              const typename S::Own* own, const Place<S>& place) {
    const OwnQueries<S> queries(coord, place);
    QueryRecords<S> records(p, coord, queries.first);
    find_deltas(records, shared, stream, own[1], place);
    records.leave(p, coord, queries.first);

    typename S::Result grad_q{};
    int values = queries.keys.count > 0 ? stream.take() : 0;
#pragma unroll 1
    for (int step = 0; step < queries.keys.count; ++step) {
      const int first_key = queries.keys.first + step * S::step_rows;
      const int keys = stream.take();
      typename S::Scores s, grads;
      start_dot_rows(s, own[0], place, shared.stream[keys][0]);
      start_dot_rows(grads, own[1], place, shared.stream[values][0]);
      finish<1>(s);
      queries.mask(s, p, coord, first_key);
      records.weigh(s, p);
      pin(s);
      // ptxas moves no exponential past this wait, so they run beside the second product.
      const int next_values = step + 1 < queries.keys.count ? stream.take() : 0;
      finish(grads);
      stream.release(values);
      values = next_values;
      records.differentiate(grads, s, p, coord, queries.first, first_key);
      start_weighted_rows(grad_q, rounded(grads), place, shared.stream[keys][0]);
      finish(grad_q);
      stream.release(keys);
    }
    if (queries.first < coord.queries) {
      store_rows(
          grad_q, [&](int) { return p.scale; },
          head_rows<S>(p, p.grad_q, coord.head, coord.query_offset, coord.queries, queries.first));
    }
    stream.skip(2 * queries.spare_steps);
  }
};

// Its accumulators have keys as rows, and queries as columns.
template <class Shape>
struct KeyGradients {
  using S = Shape;

  // A step's records, field by field, so that a thread reads two neighbours' at once.
  struct alignas(16) Records {
    float log2_sums[S::step_rows];
    float deltas[S::step_rows];
    uint32_t dropout_streams[S::step_rows];
  };
  using Shared = Buffers<S, 2, 2, Records>;
  using Stream = Ring<Shared::stream_slots>;

  using Maps = hopper::Maps<S, 2, 2>;

  static Maps maps(const AttentionProblem& p) { return {p, {p.k, p.v}, {p.q, p.grad_out}}; }
  static int64_t tiles(const AttentionProblem& p) { return p.key_blocks(S::block_rows); }
  static __device__ __forceinline__ TileCoord find(const AttentionProblem& p, unsigned slot) {
    return TileCoord::of_keys(p, slot, S::block_rows);
  }
  static __device__ __forceinline__ int offset(const TileCoord& coord) { return coord.key_offset; }
  static __device__ __forceinline__ int rows(const TileCoord& coord) { return coord.keys; }

  // Through the queries that see one of the tile's keys, for each head of the group in turn.
  static __device__ __forceinline__ Steps<S> steps_of(const TileCoord& coord) {
    return {coord.first_to_see(coord.first), coord.end_to_see(coord.first + S::block_rows - 1)};
  }

  static __device__ __forceinline__ void load_stream(Shared& shared, Stream& stream,
                                                     const AttentionProblem& p, const Maps& maps,
                                                     const TileCoord& coord) {
    constexpr int each = S::step_rows / warp_size;
    const Steps<S> steps = steps_of(coord);
#pragma unroll 1
    for (int i = 0; i < p.group * steps.count; ++i) {
      const int head = coord.head * p.group + i / steps.count;
      const int first = steps.first + i % steps.count * S::step_rows;
      const int row = coord.query_offset + first, count = coord.queries - first;
      const QueryRecord* from = p.record_of(row + lane_index(), head);
      QueryRecord records[each] = {};
#pragma unroll
      for (int n = 0; n < each; ++n) {
        if (n * warp_size + lane_index() < count) records[n] = from[n * warp_size];
      }
      const int slot = stream.claim();
#pragma unroll
      for (int n = 0; n < each; ++n) {
        const int query = n * warp_size + lane_index();
        shared.notes[slot].log2_sums[query] = records[n].log2_sum;
        shared.notes[slot].deltas[query] = records[n].delta;
        shared.notes[slot].dropout_streams[query] = records[n].dropout_stream;
      }
      load_rows(stream, slot, shared.stream[slot], maps.streamed, row, count, head);
    }
  }

  // visit(j, the query's entry), for each of a thread's columns.
  template <class Entry, class Visit>
  static __device__ __forceinline__ void for_each_query(const Entry* entries, Visit visit) {
    struct alignas(8) Two {
      Entry even, odd;
    };
#pragma unroll
    for (int j = 0; j < S::step_rows / row_lanes; j += 2) {
      const auto two = load_aligned<Two>(entries + column_of(j));
      visit(j, two.even);
      visit(j + 1, two.odd);
    }
  }

  // For each of a thread's two rows, bit j says whether dropout keeps its column j. One draw
  // decides two neighbouring keys, which two lanes hold: so each draws for one row, and they trade.
  static __device__ __forceinline__ uint2 draw_kept(const Mask& mask, const Records& records,
                                                    int first_key) {
    const int odd = row_of(0) % 2;
    const uint32_t pair = (first_key + row_of(odd)) / 2;
    uint32_t of_even = 0, of_odd = 0;
    for_each_query(records.dropout_streams, [&](int j, uint32_t stream) {
      const uint32_t bits = dropout::pair_bits(stream, pair);
      if (mask.keeps_half(bits, 0)) of_even |= 1U << j;
      if (mask.keeps_half(bits, 1)) of_odd |= 1U << j;
    });
    const uint32_t other = __shfl_xor_sync(0xffffffff, odd == 0 ? of_odd : of_even, row_lanes);
    return odd == 0 ? uint2{of_even, other} : uint2{other, of_odd};
  }

  static __device__ __forceinline__ void drop(typename S::Scores& values, uint2 kept) {
    for_each_row<S>([&](int r) {
      values.in_row(
          r, [&](float& x, int j) { x = ((r == 0 ? kept.x : kept.y) >> j & 1) != 0 ? x : 0; });
    });
  }

  static __device__ __forceinline__ void work(Shared& shared, Stream& stream,
                                              const AttentionProblem& p, const TileCoord& coord,
                                              const typename S::Own* own, const Place<S>& place) {
    const Steps<S> steps = steps_of(coord);
    const int first_key = coord.first + place.warp_row, group_key = coord.first + place.group_row;
    const int end = steps.first + steps.count * S::step_rows;
    // The warpgroup passes over the queries before `begin`, and its warp's keys are all seen by
    // those in the clear range.
    const int begin = group_key < coord.keys ? coord.first_to_see(group_key) : end;
    const int clear_begin = coord.first_to_see(first_key + S::warp_rows - 1);
    const int clear_end = coord.window_end(first_key);
    const float scale = p.scale * log2_e;

    typename S::Result grad_k{}, grad_v{};
#pragma unroll 1
    for (int member = 0; member < p.group; ++member) {
#pragma unroll 1
      for (int first = steps.first; first < end; first += S::step_rows) {
        const int slot = stream.take();
        if (first + S::step_rows > begin) {
          const Records& records = shared.notes[slot];
          typename S::Scores s, grads;
          start_dot_rows(s, own[0], place, shared.stream[slot][0]);
          start_dot_rows(grads, own[1], place, shared.stream[slot][1]);
          finish<1>(s);
          if (S::biased || first < clear_begin || first + S::step_rows > clear_end) {
            add_bias_and_mask_by_key(s, p, coord, coord.head * p.group + member, first, first_key,
                                     [&](int r) { return first_key + row_of(r); });
          }
          for_each_query(records.log2_sums, [&](int j, float log2_sum) {
            for_each_row<S>([&](int r) { s(r, j) = fast_exp2(s(r, j) * scale - log2_sum); });
          });
          pin(s);
          const uint2 kept =
              p.dropout.active() ? draw_kept(p.dropout, records, first_key) : uint2{};
          finish(grads);
          if (p.dropout.active()) drop(grads, kept);
          for_each_query(records.deltas, [&](int j, float delta) {
            for_each_row<S>([&](int r) {
              grads(r, j) = s(r, j) * (grads(r, j) * p.dropout.keep_scale - delta);
            });
          });
          // ptxas 12.0 serialises products whose operands are made while another runs.
          const auto score_grads = rounded(grads);
          if (p.dropout.active()) drop(s, kept);
          const auto weights = rounded(s);
          start_weighted_rows(grad_k, score_grads, place, shared.stream[slot][0]);
          start_weighted_rows(grad_v, weights, place, shared.stream[slot][1]);
          finish(grad_v);
          finish(grad_k);
        }
        stream.release(slot);
      }
    }
    if (first_key >= coord.keys) return;
    const auto rows_of = [&](const Tensor& all) {
      return head_rows<S>(p, all, coord.head, coord.key_offset, coord.keys, first_key, place.col);
    };
    store_rows(
        grad_k, [&](int) { return p.scale; }, rows_of(p.grad_k));
    store_rows(
        grad_v, [&](int) { return p.dropout.keep_scale; }, rows_of(p.grad_v));
  }
};

// The fastest on an H100, of those that fit in registers.
constexpr Tiling query_tiling(int size, bool biased) {
  if (size == 64) return {.step_rows = biased ? 64 : 128, .own_slots = 3};
  return {.step_rows = 64, .own_slots = size == 128 ? 2 : 1};
}
constexpr Tiling key_tiling(int size, bool biased) {
  Tiling tiling = query_tiling(size, biased);
  tiling.parts = size == 256 ? 2 : 1;
  return tiling;
}

}  // namespace
}  // namespace hopper

void run_hopper(const Context& context, const kernels::AttentionBackward& backward) {
  using namespace hopper;
  const AttentionProblem p(backward, context.workspace);
  run(context, kernels::Zero{p.grad_bias});
  with_shape<query_tiling>(p, [&]<class S>(S) { launch_pass<QueryGradients<S>>(context, p); });
  with_shape<key_tiling>(p, [&]<class S>(S) { launch_pass<KeyGradients<S>>(context, p); });
}

}  // namespace lockstep::cuda
