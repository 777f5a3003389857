#pragma once

#include "kernels/cuda/ops/attention/attention.cuh"
#include "kernels/cuda/simt/accumulator.cuh"

// What flash attention (Dao, "FlashAttention-2", 2023) does to a warp's scores between its
// products, whichever instruction makes those. A block owns some rows, queries or keys, and each
// warp some of those. The other side streams through shared memory.
namespace lockstep::cuda {

// Calls use(element, has bias), as types. Dropout is a branch, but a bias is compiled in: its
// addresses take registers even when unused.
template <class Use>
void with_element_and_bias(const AttentionProblem& p, Use use) {
  const auto with_type = [&](auto biased) {
    if (p.q.dtype == DType::f16) return use(__half{}, biased);
    use(__nv_bfloat16{}, biased);
  };
  if (p.bias) return with_type(std::true_type{});
  with_type(std::false_type{});
}

// One head of a sequence, from a row and a column on.
template <class S>
__device__ __forceinline__ Region<typename S::T> head_rows(const AttentionProblem& p,
                                                           const Tensor& tensor, int head,
                                                           int64_t offset, int length,
                                                           int first_row, int first_col = 0) {
  const auto size = static_cast<int>(p.head_size);
  return {elements<typename S::T>(tensor) + (offset + first_row) * tensor.stride + head * size +
              first_col,
          tensor.stride, length - first_row, size - first_col};
}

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
      dots.in_row(r, [&](float& x, int j) { x = column_offset(j) < seen ? x : -INFINITY; });
    });
  }
  if (first_key < coord.first_seen_by(first_query + S::warp_rows - 1)) {
    for_each_row<S>([&](int r) {
      const int passed = coord.first_seen_by(first_query + row_of(r)) - first_key - column_of(0);
      dots.in_row(r, [&](float& x, int j) { x = column_offset(j) < passed ? -INFINITY : x; });
    });
  }
}

// The same where the rows are keys, the r-th being key_of(r). Queries beyond the end need no mask:
// they, their grad_out and their records are all zeros, and add nothing.
template <class S, int queries, class KeyOf>
__device__ __forceinline__ void add_bias_and_mask_by_key(Accumulator<S, queries>& dots,
                                                         const AttentionProblem& p,
                                                         const TileCoord& coord, int head,
                                                         int first_query, int first_key,
                                                         KeyOf key_of) {
  if constexpr (S::biased) {
    const float unscale = fast_reciprocal(p.scale);
    dots.for_each_column([&](int j) {
      const int query = first_query + column_of(j);
      const float* centre = p.centre_of(p.bias, coord.query_row(query), head);
      for_each_row<S>([&](int r) {
        const float bias = p.bias_at(centre, key_of(r) - coord.position(query));
        dots(r, j) += query < coord.queries ? unscale * bias : 0;
      });
    });
  }
  if (first_query < coord.first_to_see(first_key + S::warp_rows - 1)) {
    for_each_row<S>([&](int r) {
      const int unseen = coord.first_to_see(key_of(r)) - first_query - column_of(0);
      dots.in_row(r, [&](float& x, int j) { x = column_offset(j) < unseen ? -INFINITY : x; });
    });
  }
  if (first_key + coord.sight < coord.position(first_query) + queries) {
    for_each_row<S>([&](int r) {
      const int seen = key_of(r) + coord.sight - coord.position(first_query) - column_of(0);
      dots.in_row(r, [&](float& x, int j) { x = column_offset(j) < seen ? x : -INFINITY; });
    });
  }
}

// Zeroes what dropout drops along a query's row. The caller multiplies by keep_scale.
template <class S, int keys>
__device__ __forceinline__ void drop_in_row(Accumulator<S, keys>& values, int r, const Mask& mask,
                                            uint32_t stream, int first_key) {
  const uint32_t own = stream + dropout::skip_to(first_key + column_of(0));
  values.in_row(r, [&](float& x, int j) {
    x = mask.keeps_half(dropout::pair_bits(own, column_offset(j) / 2), j % 2) ? x : 0;
  });
}

// A thread's queries' softmax so far, in base 2. Each of a row's threads keeps its part of the sum.
template <class S>
class RunningSoftmax {
 public:
  __device__ __forceinline__ RunningSoftmax(const AttentionProblem& p, const TileCoord& coord,
                                            int first_query) {
    for_each_row<S>([&](int r) { tops_[r] = -INFINITY; });
    if (!p.dropout.active()) return;
    for_each_row<S>([&](int r) {
      dropout_streams_[r] = p.dropout.stream(coord.query_row(first_query + row_of(r)), coord.head);
    });
  }

  // Turns scores into weights, and calls correct(r, factor) for what the earlier ones have weighed.
  template <int keys, class Correct>
  __device__ __forceinline__ void weigh(Accumulator<S, keys>& s, const AttentionProblem& p,
                                        int first_key, Correct correct) {
    const float scale = p.scale * log2_e;
    for_each_row<S>([&](int r) {
      float greatest[2] = {-INFINITY, -INFINITY};  // so that no maximum waits for the last
      s.in_row(r, [&](float x, int j) { greatest[j % 2] = fmaxf(greatest[j % 2], x); });
      const float top =
          fmaxf(tops_[r], scale * reduce_lanes<Max, row_lanes>(fmaxf(greatest[0], greatest[1])));
      const float origin = origin_of(top);
      const float correction = fast_exp2(tops_[r] - origin);
      tops_[r] = top;
      sums_[r] *= correction;
      correct(r, correction);
      s.in_row(r, [&](float& x, int) { sums_[r] += x = fast_exp2(x * scale - origin); });
    });
    if (!p.dropout.active()) return;
    for_each_row<S>([&](int r) { drop_in_row(s, r, p.dropout, dropout_streams_[r], first_key); });
  }

  // Writes log_sum_exp. After it, share(r) is what a row of weighted values is multiplied by.
  __device__ __forceinline__ void finish(const AttentionProblem& p, const TileCoord& coord,
                                         int first_query) {
    for_each_row<S>([&](int r) {
      sums_[r] = reduce_lanes<Add, row_lanes>(sums_[r]);
      const int query = first_query + row_of(r);
      if (column_of(0) != 0 || query >= coord.queries) return;
      elements<float>(p.log_sum_exp)[coord.query_row(query) * p.query_heads + coord.head] =
          (tops_[r] + log2f(sums_[r])) * ln_2;
    });
  }
  __device__ __forceinline__ float share(const AttentionProblem& p, int r) const {
    return sums_[r] == 0 ? 0 : p.dropout.keep_scale * fast_reciprocal(sums_[r]);
  }

 private:
  float tops_[thread_rows<S>];
  float sums_[thread_rows<S>] = {};
  uint32_t dropout_streams_[thread_rows<S>] = {};
};

// The records of a thread's queries, in the backward kernel that owns them.
template <class S>
class QueryRecords {
 public:
  __device__ __forceinline__ QueryRecords(const AttentionProblem& p, const TileCoord& coord,
                                          int first_query) {
    const auto row = [&](int r) { return coord.query_row(first_query + row_of(r)); };
    for_each_row<S>([&](int r) { rows_[r] = {p.log2_sum(row(r), coord.head)}; });
    if (!p.dropout.active()) return;
    for_each_row<S>([&](int r) { rows_[r].dropout_stream = p.dropout.stream(row(r), coord.head); });
  }

  // A row's four threads share its chunks of out and grad_out.
  __device__ __forceinline__ void add_to_delta(int r, uint4 out, uint4 grad_out,
                                               bool counts = true) {
    const auto a = Packed<typename S::T>::widen(out), b = Packed<typename S::T>::widen(grad_out);
    float dot = 0;
#pragma unroll
    for (int e = 0; e < 8; ++e) dot += a[e] * b[e];
    rows_[r].delta += counts ? dot : 0;
  }
  __device__ __forceinline__ void leave(const AttentionProblem& p, const TileCoord& coord,
                                        int first_query) {
    for_each_row<S>([&](int r) {
      rows_[r].delta = reduce_lanes<Add, row_lanes>(rows_[r].delta);
      const int query = first_query + row_of(r);
      if (column_of(0) != 0 || query >= coord.queries) return;
      *p.record_of(coord.query_row(query), coord.head) = rows_[r];
    });
  }

  // From scores to probabilities.
  template <int keys>
  __device__ __forceinline__ void weigh(Accumulator<S, keys>& s, const AttentionProblem& p) const {
    const float scale = p.scale * log2_e;
    for_each_row<S>([&](int r) {
      s.in_row(r, [&](float& x, int) { x = fast_exp2(x * scale - rows_[r].log2_sum); });
    });
  }

  // From grad_out v^T to the gradient of the scores, which is also the bias's.
  template <int keys>
  __device__ __forceinline__ void differentiate(Accumulator<S, keys>& grads,
                                                Accumulator<S, keys>& probabilities,
                                                const AttentionProblem& p, const TileCoord& coord,
                                                int first_query, int first_key) const {
    if (p.dropout.active()) {
      for_each_row<S>(
          [&](int r) { drop_in_row(grads, r, p.dropout, rows_[r].dropout_stream, first_key); });
    }
    for_each_row<S>([&](int r) {
      grads.in_row(r, [&](float& x, int j) {
        x = probabilities(r, j) * (x * p.dropout.keep_scale - rows_[r].delta);
      });
    });
    if constexpr (S::biased) {
      for_each_row<S>([&](int r) {
        BiasGradient<row_lanes> gradient(p, coord, first_query + row_of(r));
        grads.in_row(r, [&](float x, int j) { gradient.add(first_key + column_of(j), x); });
        gradient.finish();
      });
    }
  }

 private:
  QueryRecord rows_[thread_rows<S>];
};

}  // namespace lockstep::cuda
