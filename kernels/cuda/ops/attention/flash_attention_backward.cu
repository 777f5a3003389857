#include "kernels/cuda/ops/attention/flash.cuh"

namespace lockstep::cuda {
namespace {

using namespace flash;

// How many streamed rows a warp works on at once: two accumulators of them must fit in registers.
template <class S>
constexpr int step_rows = S::grouped ? 64 : 32;
// The same beside the gradients of both k and v, which for 32 keys of 64 take 128 registers.
template <class S>
constexpr int step_queries = S::warp_rows == 32 && S::size == 64 ? 16 : step_rows<S>;
// How many are loaded at once.
template <class S>
constexpr int stream_rows = S::size == 128 ? step_rows<S> : 64;

constexpr Occupancy occupancy_for_queries(int head_size, bool biased) {
  if (head_size == 128) return {2, 1};
  return {1, biased ? 2 : 3};
}
constexpr Occupancy occupancy_for_keys(int head_size, bool /*biased*/) {
  return head_size == 128 ? Occupancy{2, 1} : Occupancy{1, 2};
}

// Makes and stores the records of a thread's queries. A row's four threads share its dot product.
// The loads come first and have no branch between them, so that they wait for memory together.
template <class S>
__device__ __forceinline__ void leave_records(QueryRecord (&records)[S::thread_rows],
                                              const AttentionProblem& p, const TileCoord& coord,
                                              int first_query) {
  using Access = Packed<typename S::T>;
  const auto row = [&](int r) { return coord.query_row(first_query + row_of(r)); };
  for_each_row<S>([&](int r) {
    const auto size = static_cast<int>(p.head_size);
    const int64_t start = row(r) * p.out.cols + coord.head * size;
    records[r] = {p.log2_sum(row(r), coord.head)};
#pragma unroll
    for (int done = 0; done < S::size; done += row_lanes * 8) {
      const int col = done + lane_index() % row_lanes * 8;
      const auto out = Access::load(p.out, start + lesser(col, size - 8));
      const auto grad_out = Access::load(p.grad_out, start + lesser(col, size - 8));
      float dot = 0;
#pragma unroll
      for (int e = 0; e < 8; ++e) dot += out[e] * grad_out[e];
      records[r].delta += col < size ? dot : 0;
    }
  });
  if (p.dropout.active()) {
    for_each_row<S>(
        [&](int r) { records[r].dropout_stream = p.dropout.stream(row(r), coord.head); });
  }
  for_each_row<S>([&](int r) {
    records[r].delta = reduce_lanes<Add, row_lanes>(records[r].delta);
    if (column_of(0) != 0 || first_query + row_of(r) >= coord.queries) return;
    *p.record_of(row(r), coord.head) = records[r];
  });
}

template <class S>
__device__ __forceinline__ void query_gradients(const AttentionProblem& p) {
  const TileCoord coord = TileCoord::of_queries(p, blockIdx.x, S::block_rows);
  if (coord.first >= coord.queries) return;
  const int key_head = coord.head / p.group;
  const OwnRows<S> own;
  const int first_query = coord.first + own.of_warp;
  const int keys_seen = own.keys_seen(coord);
  const float scale = p.scale * log2_e;
  const auto own_rows = [&](const Tensor& of, int first) {
    return HeadRows<S>(p, of, coord.head, coord.query_offset, coord.queries, first);
  };

  const Tile<S> queries{warpgroup::aligned_shared()};
  const KeyStream<S, stream_rows<S>> stream{queries.from_row(2 * S::block_rows)};
  queries.template start_loading<S::block_rows>(own_rows(p.q, coord.first));
  queries.from_row(S::block_rows)
      .template start_loading<S::block_rows>(own_rows(p.grad_out, coord.first));
  stream.start_loading(p, coord, key_head, stream.begin(coord));
  QueryRecord records[S::thread_rows];
  leave_records<S>(records, p, coord, first_query);
  finish_loading<S>();

  const OwnQueries<S> q(queries.from_row(own.of_team));
  const Tile<S> grad_out = queries.from_row(S::block_rows + own.of_team);
  Accumulator<S, S::size> grad_q{};
  for (int loaded = stream.begin(coord); loaded < stream.end(coord); loaded += stream_rows<S>) {
    stream.start_loading(p, coord, key_head, loaded + stream_rows<S>);
#pragma unroll 1
    for (int first = loaded; first < lesser(loaded + stream_rows<S>, keys_seen);
         first += step_rows<S>) {
      Accumulator<S, step_rows<S>> s, grads;
      start_dot_rows(s, q, stream.keys(first));
      start_dot_rows(grads, grad_out, stream.values(first));
      finish<1>(s);
      add_bias_and_mask(s, p, coord, first_query, first);
      for_each_row<S>([&](int r) {
        s.in_row(r, [&](float& x, int) { x = fast_exp2(x * scale - records[r].log2_sum); });
      });
      finish(grads);
      if (p.dropout.active()) {
        for_each_row<S>(
            [&](int r) { drop_in_row(grads, r, p.dropout, records[r].dropout_stream, first); });
      }
      for_each_row<S>([&](int r) {
        grads.in_row(r, [&](float& x, int j) {
          x = s(r, j) * (x * p.dropout.keep_scale - records[r].delta);
        });
      });
      if constexpr (S::biased) {
        for_each_row<S>([&](int r) {
          BiasGradient<row_lanes> gradient(p, coord, first_query + row_of(r));
          grads.in_row(r, [&](float x, int j) { gradient.add(first + column_of(j), x); });
          gradient.finish();
        });
      }
      start_weighted_rows(grad_q, grads, stream.keys(first));
      finish(grad_q);
    }
    finish_loading<S>();
  }
  if (first_query >= coord.queries) return;
  queries.from_row(own.of_warp)
      .store(
          grad_q, [&](int) { return p.scale; }, own_rows(p.grad_q, first_query));
}

// Queries of one head, as the kernel that owns keys has them in shared memory.
template <class S>
struct QueryBuffer {
  static constexpr int rows = stream_rows<S>;
  static constexpr int bytes = bytes_of<S>(2 * rows) + rows * sizeof(QueryRecord);
  Tile<S> q, grad_out;
  QueryRecord* records;

  static __device__ __forceinline__ QueryBuffer at(std::byte* buffers, int index) {
    const Tile<S> q{buffers + index * bytes};
    return {q, q.from_row(rows), reinterpret_cast<QueryRecord*>(q.from_row(2 * rows).data)};
  }
  __device__ __forceinline__ QueryBuffer from_row(int row) const {
    return {q.from_row(row), grad_out.from_row(row), records + row};
  }

  __device__ __forceinline__ void start_loading(const AttentionProblem& p, const TileCoord& coord,
                                                int head, int first) const {
    q.template start_loading<rows>({p, p.q, head, coord.query_offset, coord.queries, first});
    grad_out.template start_loading<rows>(
        {p, p.grad_out, head, coord.query_offset, coord.queries, first});
    if (thread_index() >= rows) return;
    const int query = first + thread_index();
    copy_async(records + thread_index(), p.record_of(coord.query_row(query), head),
               query < coord.queries);
  }
};

// A warp's keys and their gradients. Its accumulators have keys as rows and queries as columns.
// The keys are paired, because dropout draws for two neighbouring keys at once.
template <class S>
struct OwnKeys {
  using Scores = Accumulator<S, step_queries<S>>;
  int first;
  Tile<S> k, v;  // the team's
  Accumulator<S, S::size> grad_k{}, grad_v{};

  __device__ __forceinline__ OwnKeys(int first_key, const Tile<S>& keys, const Tile<S>& values)
      : first(first_key), k(keys), v(values) {}

  __device__ __forceinline__ int key(int r) const {
    return first + r / 2 * 16 + r % 2 + lane_index() / row_lanes * 2;
  }

  template <class Visit>
  static __device__ __forceinline__ void for_each_column(Visit visit) {
#pragma unroll
    for (int j = 0; j < Scores::thread_columns; ++j) visit(j);
  }

  // The transpose of flash::add_bias_and_mask. Queries beyond the end need no mask: they, their
  // grad_out and their records are all zeros, and add nothing.
  __device__ __forceinline__ void add_bias_and_mask(Scores& dots, const AttentionProblem& p,
                                                    const TileCoord& coord, int head,
                                                    int first_query) const {
    if constexpr (S::biased) {
      const float unscale = fast_reciprocal(p.scale);
      for_each_column([&](int j) {
        const int query = first_query + column_of(j);
        const float* centre = p.centre_of(p.bias, coord.query_row(query), head);
        for_each_row<S>([&](int r) {
          const float bias = p.bias_at(centre, key(r) - coord.position(query));
          dots(r, j) += query < coord.queries ? unscale * bias : 0;
        });
      });
    }
    if (first_query < coord.first_to_see(first + S::warp_rows - 1)) {
      for_each_row<S>([&](int r) {
        const int unseen = coord.first_to_see(key(r)) - first_query - column_of(0);
        dots.in_row(
            r, [&](float& x, int j) { x = column_of(j) - column_of(0) < unseen ? -INFINITY : x; });
      });
    }
    if (coord.position(first_query) + step_queries < S >> first + coord.sight) {
      for_each_row<S>([&](int r) {
        const int seen = key(r) + coord.sight - coord.position(first_query) - column_of(0);
        dots.in_row(
            r, [&](float& x, int j) { x = column_of(j) - column_of(0) < seen ? x : -INFINITY; });
      });
    }
  }

  __device__ __forceinline__ void step(const AttentionProblem& p, const TileCoord& coord,
                                       const QueryBuffer<S>& queries, int head, int first_query) {
    Scores s, grads;
    const float scale = p.scale * log2_e;
    const auto weigh = [&](int r, int j, float log2_sum) {
      s(r, j) = fast_exp2(s(r, j) * scale - log2_sum);
    };
    const auto differentiate = [&](int r, int j, float delta) {
      grads(r, j) = s(r, j) * (grads(r, j) * p.dropout.keep_scale - delta);
    };
    // Each instruction gets the order in which it fits in registers.
    start_dot_rows(s, k, queries.q);
    if constexpr (S::grouped) {
      start_dot_rows(grads, v, queries.grad_out);
      finish<1>(s);
      add_bias_and_mask(s, p, coord, head, first_query);
      for_each_column([&](int j) {
        for_each_row<S>([&](int r) { weigh(r, j, queries.records[column_of(j)].log2_sum); });
      });
      finish(grads);
      for_each_column([&](int j) {
        for_each_row<S>([&](int r) { differentiate(r, j, queries.records[column_of(j)].delta); });
      });
    } else {
      add_bias_and_mask(s, p, coord, head, first_query);
      start_dot_rows(grads, v, queries.grad_out);
      for_each_column([&](int j) {
        const auto sum_and_delta = load_aligned<float2>(queries.records + column_of(j));
        for_each_row<S>([&](int r) {
          weigh(r, j, sum_and_delta.x);
          differentiate(r, j, sum_and_delta.y);
        });
      });
    }
    // Mending the dropped elements afterwards takes fewer registers than choosing beforehand.
    if (p.dropout.active()) {
      for_each_column([&](int j) {
        const QueryRecord& record = queries.records[column_of(j)];
        for_each_row<S>([&](int r) {
          const uint32_t pair = first / 2 + r / 2 * 8 + lane_index() / row_lanes;
          const uint32_t bits = dropout::pair_bits(record.dropout_stream, pair);
          const bool kept = p.dropout.keeps_half(bits, r % 2);
          grads(r, j) = kept ? grads(r, j) : -record.delta * s(r, j);
          s(r, j) = kept ? s(r, j) : 0;
        });
      });
    }
    start_weighted_rows(grad_v, s, queries.grad_out);
    start_weighted_rows(grad_k, grads, queries.q);
    finish(grad_v);
    finish(grad_k);
  }
};

template <class S>
__device__ __forceinline__ void key_gradients(const AttentionProblem& p) {
  constexpr int rows = QueryBuffer<S>::rows;
  constexpr RowOrder paired = RowOrder::paired;
  const TileCoord coord = TileCoord::of_keys(p, blockIdx.x, S::block_rows);
  if (coord.first >= coord.keys) return;
  const auto own_rows = [&](const Tensor& of, int first) {
    return HeadRows<S>(p, of, coord.head, coord.key_offset, coord.keys, first);
  };

  const Tile<S> keys{warpgroup::aligned_shared()};
  const Tile<S> values = keys.from_row(S::block_rows);
  const auto buffer = [&](int index) {
    return QueryBuffer<S>::at(values.from_row(S::block_rows).data, index);
  };
  keys.template start_loading<S::block_rows, paired>(own_rows(p.k, coord.first));
  values.template start_loading<S::block_rows, paired>(own_rows(p.v, coord.first));

  // Streams each head of the group in turn, from the first query that sees one of the block's keys.
  const int start = coord.first_to_see(coord.first);
  const int end = coord.end_to_see(coord.first + S::block_rows - 1);
  const int end_head = (coord.head + 1) * p.group;
  int head = start < end ? coord.head * p.group : end_head;
  if (head < end_head) buffer(0).start_loading(p, coord, head, start);
  finish_loading<S>();

  const OwnRows<S> skip;
  OwnKeys<S> own(coord.first + skip.of_warp, keys.from_row(skip.of_team),
                 values.from_row(skip.of_team));
  const int team_first = coord.first + skip.of_team;
  for (int loaded = start, current = 0; head < end_head; current ^= 1) {
    const bool head_ends = loaded + rows >= end;
    const int next_head = head_ends ? head + 1 : head, next = head_ends ? start : loaded + rows;
    if (next_head < end_head) buffer(current ^ 1).start_loading(p, coord, next_head, next);
#pragma unroll 1
    for (int first = loaded; first < lesser(loaded + rows, end); first += step_queries<S>) {
      if (team_first >= coord.keys || first + step_queries<S> <= coord.first_to_see(team_first))
        continue;
      own.step(p, coord, buffer(current).from_row(first - loaded), head, first);
    }
    finish_loading<S>();
    head = next_head;
    loaded = next;
  }
  if (own.first >= coord.keys) return;
  keys.from_row(skip.of_warp)
      .template store<paired>(
          own.grad_k, [&](int) { return p.scale; }, own_rows(p.grad_k, own.first));
  values.from_row(skip.of_warp)
      .template store<paired>(
          own.grad_v, [&](int) { return p.dropout.keep_scale; }, own_rows(p.grad_v, own.first));
}

template <class S>
__global__ void __launch_bounds__(S::threads, S::blocks_at_once)
    query_gradients_flash(AttentionProblem p) {
  if constexpr (is_compiled<S>) query_gradients<S>(p);
}

template <class S>
__global__ void __launch_bounds__(S::threads, S::blocks_at_once)
    key_gradients_flash(AttentionProblem p) {
  if constexpr (is_compiled<S>) key_gradients<S>(p);
}

}  // namespace

void run_flash(const Context& context, const kernels::AttentionBackward& backward, Instruction by) {
  const AttentionProblem p(backward, context.workspace);
  run(context, kernels::Zero{p.grad_bias});
  with_shape<occupancy_for_queries>(p, by, [&]<class S>(S) {
    constexpr int64_t bytes =
        bytes_of<S>(2 * S::block_rows + KeyStream<S, stream_rows<S>>::buffer_rows);
    static_assert(bytes <= S::most_shared_bytes);
    launch(context, query_gradients_flash<S>, {p.query_blocks(S::block_rows), S::threads, bytes},
           p);
  });
  with_shape<occupancy_for_keys>(p, by, [&]<class S>(S) {
    constexpr int64_t bytes = bytes_of<S>(2 * S::block_rows) + 2 * QueryBuffer<S>::bytes;
    static_assert(bytes <= S::most_shared_bytes);
    launch(context, key_gradients_flash<S>, {p.key_blocks(S::block_rows), S::threads, bytes}, p);
  });
}

}  // namespace lockstep::cuda
