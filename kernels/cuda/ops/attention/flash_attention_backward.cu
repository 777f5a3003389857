#include "kernels/cuda/ops/attention/flash.cuh"

namespace lockstep::cuda {
namespace {

using namespace flash;

// How many streamed rows a warp works on at once: two accumulators of them must fit in registers.
constexpr int step_rows = 32;
// The same beside the gradients of both k and v, which for 32 keys of 64 take 128 registers.
template <class S>
constexpr int step_queries = S::warp_rows == 32 && S::size == 64 ? 16 : step_rows;
// How many are loaded at once.
template <class S>
constexpr int stream_rows = S::size == 128 ? step_rows : 64;

// The loads have no branch between them, so that they wait for memory together.
template <class S>
__device__ __forceinline__ void find_deltas(QueryRecords<S>& records, const AttentionProblem& p,
                                            const TileCoord& coord, int first_query) {
  using Access = Packed<typename S::T>;
  for_each_row<S>([&](int r) {
    const auto size = static_cast<int>(p.head_size);
    const int64_t start = coord.query_row(first_query + row_of(r)) * p.out.cols + coord.head * size;
#pragma unroll
    for (int done = 0; done < S::size; done += row_lanes * 8) {
      const int col = done + lane_index() % row_lanes * 8;
      const int64_t at = start + lesser(col, size - 8);
      records.add_to_delta(r, Access::fetch(p.out, at), Access::fetch(p.grad_out, at), col < size);
    }
  });
}

template <class S>
__device__ __forceinline__ void query_gradients(const AttentionProblem& p) {
  const TileCoord coord = TileCoord::of_queries(p, blockIdx.x, S::block_rows);
  if (coord.first >= coord.queries) return;
  const int key_head = coord.head / p.group;
  const int own_row = warp_index() * S::warp_rows, first_query = coord.first + own_row;
  const int keys_seen = keys_seen_by_warp<S>(coord, first_query);
  const auto own_rows = [&](const Tensor& of, int first) {
    return head_rows<S>(p, of, coord.head, coord.query_offset, coord.queries, first);
  };

  const Tile<S> queries{dynamic_shared<std::byte>()};
  const KeyStream<S, stream_rows<S>> stream{queries.from_row(2 * S::block_rows)};
  queries.template start_loading<S::block_rows>(own_rows(p.q, coord.first));
  queries.from_row(S::block_rows)
      .template start_loading<S::block_rows>(own_rows(p.grad_out, coord.first));
  stream.start_loading(p, coord, key_head, stream.begin(coord));
  QueryRecords<S> records(p, coord, first_query);
  find_deltas(records, p, coord, first_query);
  records.leave(p, coord, first_query);
  finish_loading();

  const Fragments<S, S::size> q(queries.from_row(own_row));
  const Tile<S> grad_out = queries.from_row(S::block_rows + own_row);
  Accumulator<S, S::size> grad_q{};
  for (int loaded = stream.begin(coord); loaded < stream.end(coord); loaded += stream_rows<S>) {
    stream.start_loading(p, coord, key_head, loaded + stream_rows<S>);
#pragma unroll 1
    for (int first = loaded; first < lesser(loaded + stream_rows<S>, keys_seen);
         first += step_rows) {
      Accumulator<S, step_rows> s, grads;
      dot_rows(s, q, stream.keys(first));
      dot_rows(grads, grad_out, stream.values(first));
      add_bias_and_mask(s, p, coord, first_query, first);
      records.weigh(s, p);
      records.differentiate(grads, s, p, coord, first_query, first);
      add_weighted_rows(grad_q, grads, stream.keys(first));
    }
    finish_loading();
  }
  if (first_query >= coord.queries) return;
  queries.from_row(own_row).store(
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
    q.template start_loading<rows>(
        head_rows<S>(p, p.q, head, coord.query_offset, coord.queries, first));
    grad_out.template start_loading<rows>(
        head_rows<S>(p, p.grad_out, head, coord.query_offset, coord.queries, first));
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
  Tile<S> k, v;
  Accumulator<S, S::size> grad_k{}, grad_v{};

  __device__ __forceinline__ OwnKeys(int first_key, const Tile<S>& keys, const Tile<S>& values)
      : first(first_key), k(keys), v(values) {}

  __device__ __forceinline__ int key(int r) const {
    return first + r / 2 * 16 + r % 2 + lane_index() / row_lanes * 2;
  }

  __device__ __forceinline__ void step(const AttentionProblem& p, const TileCoord& coord,
                                       const QueryBuffer<S>& queries, int head, int first_query) {
    Scores s, grads;
    const float scale = p.scale * log2_e;
    // In this order it fits in registers.
    dot_rows(s, k, queries.q);
    add_bias_and_mask_by_key(s, p, coord, head, first_query, first, [&](int r) { return key(r); });
    dot_rows(grads, v, queries.grad_out);
    s.for_each_column([&](int j) {
      const auto sum_and_delta = load_aligned<float2>(queries.records + column_of(j));
      for_each_row<S>([&](int r) {
        s(r, j) = fast_exp2(s(r, j) * scale - sum_and_delta.x);
        grads(r, j) = s(r, j) * (grads(r, j) * p.dropout.keep_scale - sum_and_delta.y);
      });
    });
    // Mending the dropped elements afterwards takes fewer registers than choosing beforehand.
    if (p.dropout.active()) {
      s.for_each_column([&](int j) {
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
    add_weighted_rows(grad_v, s, queries.grad_out);
    add_weighted_rows(grad_k, grads, queries.q);
  }
};

template <class S>
__device__ __forceinline__ void key_gradients(const AttentionProblem& p) {
  constexpr int rows = QueryBuffer<S>::rows;
  constexpr RowOrder paired = RowOrder::paired;
  const TileCoord coord = TileCoord::of_keys(p, blockIdx.x, S::block_rows);
  if (coord.first >= coord.keys) return;
  const auto own_rows = [&](const Tensor& of, int first) {
    return head_rows<S>(p, of, coord.head, coord.key_offset, coord.keys, first);
  };

  const Tile<S> keys{dynamic_shared<std::byte>()};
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
  finish_loading();

  const int own_row = warp_index() * S::warp_rows;
  OwnKeys<S> own(coord.first + own_row, keys.from_row(own_row), values.from_row(own_row));
  for (int loaded = start, current = 0; head < end_head; current ^= 1) {
    const bool head_ends = loaded + rows >= end;
    const int next_head = head_ends ? head + 1 : head, next = head_ends ? start : loaded + rows;
    if (next_head < end_head) buffer(current ^ 1).start_loading(p, coord, next_head, next);
#pragma unroll 1
    for (int first = loaded; first < lesser(loaded + rows, end); first += step_queries<S>) {
      if (own.first >= coord.keys || first + step_queries<S> <= coord.first_to_see(own.first))
        continue;
      own.step(p, coord, buffer(current).from_row(first - loaded), head, first);
    }
    finish_loading();
    head = next_head;
    loaded = next;
  }
  if (own.first >= coord.keys) return;
  keys.from_row(own_row).template store<paired>(
      own.grad_k, [&](int) { return p.scale; }, own_rows(p.grad_k, own.first));
  values.from_row(own_row).template store<paired>(
      own.grad_v, [&](int) { return p.dropout.keep_scale; }, own_rows(p.grad_v, own.first));
}

template <class S>
__global__ void __launch_bounds__(S::threads, 1) query_gradients_flash(AttentionProblem p) {
  if constexpr (compiled_for_sm80) query_gradients<S>(p);
}

template <class S>
__global__ void __launch_bounds__(S::threads, 1) key_gradients_flash(AttentionProblem p) {
  if constexpr (compiled_for_sm80) key_gradients<S>(p);
}

}  // namespace

void run_flash(const Context& context, const kernels::AttentionBackward& backward) {
  const AttentionProblem p(backward, context.workspace);
  run(context, kernels::Zero{p.grad_bias});
  with_shape(p, [&]<class S>(S) {
    constexpr int64_t own_bytes = bytes_of<S>(2 * S::block_rows);
    constexpr int64_t for_queries =
        own_bytes + bytes_of<S>(KeyStream<S, stream_rows<S>>::buffer_rows);
    constexpr int64_t for_keys = own_bytes + 2 * QueryBuffer<S>::bytes;
    static_assert(for_queries <= most_shared_bytes && for_keys <= most_shared_bytes);
    launch(context, query_gradients_flash<S>,
           {p.query_blocks(S::block_rows), S::threads, for_queries}, p);
    launch(context, key_gradients_flash<S>, {p.key_blocks(S::block_rows), S::threads, for_keys}, p);
  });
}

}  // namespace lockstep::cuda
