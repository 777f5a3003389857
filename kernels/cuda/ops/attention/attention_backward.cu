#include "kernels/cuda/ops/attention/tiled_products.cuh"

namespace lockstep::cuda {
namespace {

using namespace tiled;

struct Recomputed {
  float weight;  // the probability, after dropout
  float grad_score;
};

__device__ __forceinline__ Recomputed recompute(const AttentionProblem& p, const QueryRecord& query,
                                                int key, float score, float grad_weight) {
  const float probability = fast_exp2(score * log2_e - query.log2_sum);
  const float factor = p.dropout.factor(query.dropout_stream, key);
  return {probability * factor, probability * (grad_weight * factor - query.delta)};
}

template <class Products>
__device__ __forceinline__ void query_gradients_in_tiles(const AttentionProblem& p) {
  Products& products = *dynamic_shared<Products>();
  const int part = static_cast<int>(blockIdx.x % parts_of(p));
  const TileCoord coord = TileCoord::of_queries(p, blockIdx.x / parts_of(p), side);
  if (coord.first >= coord.queries) return;
  const int key_head = coord.head / p.group;
  const auto own = [&](const Tensor& of) {
    return query_rows(p, of, coord, coord.head, coord.first);
  };
  const TileRows q = own(p.q), grad_out = own(p.grad_out);

  QueryRecord records[patch_side];
#pragma unroll
  for (int i = 0; i < patch_side; ++i) {
    float delta = 0;
#pragma unroll 1
    for (int col = score_column(0); col < q.size; col += patches_across) {
      delta += grad_out.at(patch_row(i), col) * own(p.out).at(patch_row(i), col);
    }
    const int64_t row = coord.query_row(coord.first + patch_row(i));
    records[i] = {p.log2_sum(row, coord.head), reduce_lanes<Add, patches_across>(delta),
                  p.dropout.stream(row, coord.head)};
    if (part == 0 && score_column(0) == 0 && patch_row(i) < q.count) {
      *p.record_of(row, coord.head) = records[i];
    }
  }

  Part grad_q{};
  for (int first = coord.first_seen_by(coord.first);
       first < coord.keys_seen_by(coord.first + side - 1); first += side) {
    const TileRows k = key_rows(p, p.k, coord, key_head, first);
    const Patch dots = products.dot_rows(q, k);
    Patch grads = products.dot_rows(grad_out, key_rows(p, p.v, coord, key_head, first));
    for_each_in_patch([&](int i, int j) {
      const int key = first + score_column(j);
      const float score =
          score_of(p, coord, coord.head, coord.first + patch_row(i), key, dots[i][j]);
      grads[i][j] = recompute(p, records[i], key, score, grads[i][j]).grad_score;
    });
    if (present(p.bias) && part == 0) {
#pragma unroll
      for (int i = 0; i < patch_side; ++i) {
        BiasGradient<patches_across> gradient(p, coord, coord.first + patch_row(i));
#pragma unroll
        for (int j = 0; j < patch_side; ++j) gradient.add(first + score_column(j), grads[i][j]);
        gradient.finish();
      }
    }
    add_weighted(p, products, grad_q, part, grads, q.count, k);
  }
  store_part(p, own(p.grad_q), grad_q, part, p.scale);
}

// Here rows are keys and columns are queries.
template <class Products>
__device__ __forceinline__ void key_gradients_in_tiles(const AttentionProblem& p) {
  Products& products = *dynamic_shared<Products>();
  const int part = static_cast<int>(blockIdx.x % parts_of(p));
  const TileCoord coord = TileCoord::of_keys(p, blockIdx.x / parts_of(p), side);
  if (coord.first >= coord.keys) return;
  const auto own = [&](const Tensor& of) {
    return key_rows(p, of, coord, coord.head, coord.first);
  };
  const TileRows k = own(p.k);

  Part grad_k{}, grad_v{};
  for (int head = coord.head * p.group; head < (coord.head + 1) * p.group; ++head) {
    for (int first = coord.first_to_see(coord.first);
         first < coord.end_to_see(coord.first + side - 1); first += side) {
      const TileRows q = query_rows(p, p.q, coord, head, first);
      const TileRows grad_out = query_rows(p, p.grad_out, coord, head, first);
      Patch weights = products.dot_rows(k, q);
      Patch grads = products.dot_rows(own(p.v), grad_out);
      for_each_in_patch([&](int j, int i) {
        const int query = first + score_column(j), key = coord.first + patch_row(i);
        const float score = score_of(p, coord, head, query, key, weights[i][j]);
        const Recomputed element =
            recompute(p, *p.record_of(coord.query_row(query), head), key, score, grads[i][j]);
        weights[i][j] = element.weight;
        grads[i][j] = element.grad_score;
      });
      add_weighted(p, products, grad_v, part, weights, k.count, grad_out);
      add_weighted(p, products, grad_k, part, grads, k.count, q);
    }
  }
  store_part(p, own(p.grad_k), grad_k, part, p.scale);
  store_part(p, own(p.grad_v), grad_v, part, 1);
}

template <class Products>
__global__ void __launch_bounds__(threads, 1) query_gradients_tiled(AttentionProblem p) {
  if constexpr (Products::is_compiled) query_gradients_in_tiles<Products>(p);
}

template <class Products>
__global__ void __launch_bounds__(threads, 1) key_gradients_tiled(AttentionProblem p) {
  if constexpr (Products::is_compiled) key_gradients_in_tiles<Products>(p);
}

}  // namespace

void run_tiled(const Context& context, const kernels::AttentionBackward& backward, Instruction by) {
  const AttentionProblem p(backward, context.workspace);
  run(context, kernels::Zero{p.grad_bias});
  with_products(p, by, [&]<class Products>(std::type_identity<Products>) {
    launch(context, query_gradients_tiled<Products>, grid_for<Products>(p, p.query_blocks(side)),
           p);
    launch(context, key_gradients_tiled<Products>, grid_for<Products>(p, p.key_blocks(side)), p);
  });
}

}  // namespace lockstep::cuda
