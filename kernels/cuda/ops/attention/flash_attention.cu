#include "kernels/cuda/ops/attention/flash.cuh"

namespace lockstep::cuda {
namespace {

using namespace flash;

constexpr int step_keys = 64;

constexpr Occupancy occupancy(int head_size, bool biased) {
  return head_size == 64 && !biased ? Occupancy{2, 2} : Occupancy{1, 2};
}

// One query's softmax so far, in base 2. Each of the row's threads keeps its own part of the sum.
struct RunningSoftmax {
  float top = -INFINITY;
  float sum = 0;
};

template <class S>
__device__ __forceinline__ void attend(const AttentionProblem& p) {
  const TileCoord coord = TileCoord::of_queries(p, blockIdx.x, S::block_rows);
  if (coord.first >= coord.queries) return;
  const int key_head = coord.head / p.group;
  const OwnRows<S> own;
  const int first_query = coord.first + own.of_warp;
  const int keys_seen = own.keys_seen(coord);
  const float scale = p.scale * log2_e;

  const Tile<S> queries{warpgroup::aligned_shared()};
  const KeyStream<S, step_keys> stream{queries.from_row(S::block_rows)};
  queries.template start_loading<S::block_rows>(
      {p, p.q, coord.head, coord.query_offset, coord.queries, coord.first});
  stream.start_loading(p, coord, key_head, stream.begin(coord));
  uint32_t dropout_streams[S::thread_rows] = {};
  if (p.dropout.active()) {
    for_each_row<S>([&](int r) {
      dropout_streams[r] = p.dropout.stream(coord.query_row(first_query + row_of(r)), coord.head);
    });
  }
  finish_loading<S>();

  const OwnQueries<S> q(queries.from_row(own.of_team));
  Accumulator<S, S::size> out{};
  RunningSoftmax softmax[S::thread_rows];
  for (int first = stream.begin(coord); first < stream.end(coord); first += step_keys) {
    stream.start_loading(p, coord, key_head, first + step_keys);
    if (first < keys_seen) {
      Accumulator<S, step_keys> s;
      start_dot_rows(s, q, stream.keys(first));
      finish(s);
      add_bias_and_mask(s, p, coord, first_query, first);
      for_each_row<S>([&](int r) {
        float greatest = -INFINITY;
        s.in_row(r, [&](float x, int) { greatest = fmaxf(greatest, x); });
        const float top = fmaxf(softmax[r].top, scale * reduce_lanes<Max, row_lanes>(greatest));
        const float origin = origin_of(top);
        const float correction = fast_exp2(softmax[r].top - origin);
        softmax[r] = {top, softmax[r].sum * correction};
        out.in_row(r, [&](float& x, int) { x *= correction; });
        s.in_row(r, [&](float& x, int) { softmax[r].sum += x = fast_exp2(x * scale - origin); });
      });
      if (p.dropout.active()) {
        for_each_row<S>([&](int r) { drop_in_row(s, r, p.dropout, dropout_streams[r], first); });
      }
      start_weighted_rows(out, s, stream.values(first));
      finish(out);
    }
    finish_loading<S>();
  }
  if (first_query >= coord.queries) return;

  for_each_row<S>([&](int r) {
    softmax[r].sum = reduce_lanes<Add, row_lanes>(softmax[r].sum);
    const int query = first_query + row_of(r);
    if (column_of(0) != 0 || query >= coord.queries) return;
    elements<float>(p.log_sum_exp)[coord.query_row(query) * p.query_heads + coord.head] =
        (softmax[r].top + log2f(softmax[r].sum)) * ln_2;
  });
  const auto share = [&](int r) {
    return softmax[r].sum == 0 ? 0 : p.dropout.keep_scale * fast_reciprocal(softmax[r].sum);
  };
  queries.from_row(own.of_warp)
      .store(out, share, {p, p.out, coord.head, coord.query_offset, coord.queries, first_query});
}

template <class S>
__global__ void __launch_bounds__(S::threads, S::blocks_at_once) attend_flash(AttentionProblem p) {
  if constexpr (is_compiled<S>) attend<S>(p);
}

}  // namespace

void run_flash(const Context& context, const kernels::Attention& attention, Instruction by) {
  if (attention.q.rows == 0) return;
  const AttentionProblem p(attention);
  with_shape<occupancy>(p, by, [&]<class S>(S) {
    constexpr int64_t bytes = bytes_of<S>(S::block_rows + KeyStream<S, step_keys>::buffer_rows);
    static_assert(bytes <= S::most_shared_bytes);
    launch(context, attend_flash<S>, {p.query_blocks(S::block_rows), S::threads, bytes}, p);
  });
}

}  // namespace lockstep::cuda
