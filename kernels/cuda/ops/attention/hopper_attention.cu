#include "kernels/cuda/ops/attention/hopper.cuh"

namespace lockstep::cuda {
namespace hopper {
namespace {

template <class S>
struct Attend : OverQueries<S> {
  using Shared = Buffers<S, 1, 1>;
  using Stream = Ring<Shared::stream_slots>;
  static_assert(Shared::stream_slots >= 2, "a step holds its keys and the last values");

  using Maps = hopper::Maps<S, 1, 2>;

  static Maps maps(const AttentionProblem& p) { return {p, {p.q}, {p.k, p.v}}; }

  static __device__ __forceinline__ void load_stream(Shared& shared, Stream& stream,
                                                     const AttentionProblem& p, const Maps& maps,
                                                     const TileCoord& coord) {
    Attend::load_keys(shared, stream, p, maps.streamed, coord);
  }

  // Each step's softmax runs beside the product of the last step's weights and values.
  static __device__ __forceinline__ void work(Shared& shared, Stream& stream,
                                              const AttentionProblem& p, const TileCoord& coord,
                                              const typename S::Own* own, const Place<S>& place) {
    const OwnQueries<S> queries(coord, place);
    RunningSoftmax<S> softmax(p, coord, queries.first);
    typename S::Result out{};
    typename S::Scores s;
    float corrections[thread_rows<S>];
    const auto weigh = [&](int first_key) {
      queries.mask(s, p, coord, first_key);
      softmax.weigh(s, p, first_key, [&](int r, float factor) { corrections[r] = factor; });
      pin(s);
    };
    const auto add_values = [&](const Fragments<S, S::step_rows>& weights, int values) {
      for_each_row<S>([&](int r) { out.in_row(r, [&](float& x, int) { x *= corrections[r]; }); });
      start_weighted_rows(out, weights, place, shared.stream[values][0]);
    };

    if (queries.keys.count > 0) {
      int keys = stream.take();
      start_dot_rows(s, own[0], place, shared.stream[keys][0]);
      finish(s);
      stream.release(keys);
      weigh(queries.keys.first);
      auto weights = rounded(s);
#pragma unroll 1
      for (int step = 1; step < queries.keys.count; ++step) {
        const int values = stream.take();
        keys = stream.take();
        start_dot_rows(s, own[0], place, shared.stream[keys][0]);
        add_values(weights, values);
        finish<1>(s);
        stream.release(keys);
        weigh(queries.keys.first + step * S::step_rows);
        finish(out);
        stream.release(values);
        weights = rounded(s);
      }
      const int values = stream.take();
      add_values(weights, values);
      finish(out);
      stream.release(values);
    }
    if (queries.first < coord.queries) {
      softmax.finish(p, coord, queries.first);
      store_rows(
          out, [&](int r) { return softmax.share(p, r); },
          head_rows<S>(p, p.out, coord.head, coord.query_offset, coord.queries, queries.first));
    }
    stream.skip(2 * queries.spare_steps);
  }
};

// The fastest on an H100. A narrow head has more exponentials for each product, so more warpgroups.
constexpr Tiling forward_tiling(int size, bool biased) {
  if (biased) return {.warpgroups = 3, .step_rows = 64, .own_slots = 3};
  if (size == 64) return {.warpgroups = 3, .step_rows = 128, .own_slots = 3};
  if (size == 128) return {.step_rows = 128, .own_slots = 2};
  return {.step_rows = 64, .own_slots = 1};
}

}  // namespace
}  // namespace hopper

void run_hopper(const Context& context, const kernels::Attention& attention) {
  if (attention.q.rows == 0) return;
  const AttentionProblem p(attention);
  hopper::with_shape<hopper::forward_tiling>(
      p, [&]<class S>(S) { hopper::launch_pass<hopper::Attend<S>>(context, p); });
}

}  // namespace lockstep::cuda
