#include "kernels/cuda/ops/attention/flash.cuh"

namespace lockstep::cuda {
namespace {

using namespace flash;

constexpr int step_keys = 64;

template <class S>
__device__ __forceinline__ void attend(const AttentionProblem& p) {
  const TileCoord coord = TileCoord::of_queries(p, blockIdx.x, S::block_rows);
  if (coord.first >= coord.queries) return;
  const int key_head = coord.head / p.group;
  const int own_row = warp_index() * S::warp_rows, first_query = coord.first + own_row;
  const int keys_seen = keys_seen_by_warp<S>(coord, first_query);
  const auto own_rows = [&](const Tensor& of, int first) {
    return head_rows<S>(p, of, coord.head, coord.query_offset, coord.queries, first);
  };

  const Tile<S> queries{dynamic_shared<std::byte>()};
  const KeyStream<S, step_keys> stream{queries.from_row(S::block_rows)};
  queries.template start_loading<S::block_rows>(own_rows(p.q, coord.first));
  stream.start_loading(p, coord, key_head, stream.begin(coord));
  RunningSoftmax<S> softmax(p, coord, first_query);
  finish_loading();

  const Fragments<S, S::size> q(queries.from_row(own_row));
  Accumulator<S, S::size> out{};
  for (int first = stream.begin(coord); first < stream.end(coord); first += step_keys) {
    stream.start_loading(p, coord, key_head, first + step_keys);
    if (first < keys_seen) {
      Accumulator<S, step_keys> s;
      dot_rows(s, q, stream.keys(first));
      add_bias_and_mask(s, p, coord, first_query, first);
      softmax.weigh(s, p, first, [&](int r, float correction) {
        out.in_row(r, [&](float& x, int) { x *= correction; });
      });
      add_weighted_rows(out, s, stream.values(first));
    }
    finish_loading();
  }
  if (first_query >= coord.queries) return;
  softmax.finish(p, coord, first_query);
  queries.from_row(own_row).store(
      out, [&](int r) { return softmax.share(p, r); }, own_rows(p.out, first_query));
}

template <class S>
__global__ void __launch_bounds__(S::threads, 1) attend_flash(AttentionProblem p) {
  if constexpr (compiled_for_sm80) attend<S>(p);
}

}  // namespace

void run_flash(const Context& context, const kernels::Attention& attention) {
  if (attention.q.rows == 0) return;
  const AttentionProblem p(attention);
  with_shape(p, [&]<class S>(S) {
    constexpr int64_t bytes = bytes_of<S>(S::block_rows + KeyStream<S, step_keys>::buffer_rows);
    static_assert(bytes <= most_shared_bytes);
    launch(context, attend_flash<S>, {p.query_blocks(S::block_rows), S::threads, bytes}, p);
  });
}

}  // namespace lockstep::cuda
