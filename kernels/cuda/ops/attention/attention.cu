#include "kernels/cuda/ops/attention/tiled_products.cuh"

namespace lockstep::cuda {
namespace {

using namespace tiled;

// A block takes a tile of queries past the keys, keeping a running softmax for each.
template <class Products>
__device__ __forceinline__ void attend_in_tiles(const AttentionProblem& p) {
  Products& products = *dynamic_shared<Products>();
  const int part = static_cast<int>(blockIdx.x % parts_of(p));
  const TileCoord coord = TileCoord::of_queries(p, blockIdx.x / parts_of(p), side);
  if (coord.first >= coord.queries) return;
  const int key_head = coord.head / p.group;
  const TileRows q = query_rows(p, p.q, coord, coord.head, coord.first);

  Part out{};
  Floats<patch_side> top, sum{};
  for (float& value : top) value = -INFINITY;
  for (int first = coord.first_seen_by(coord.first);
       first < coord.keys_seen_by(coord.first + side - 1); first += side) {
    Patch s = products.dot_rows(q, key_rows(p, p.k, coord, key_head, first));
#pragma unroll
    for (int i = 0; i < patch_side; ++i) {
      const int query = coord.first + patch_row(i);
      float new_top = top[i];
#pragma unroll
      for (int j = 0; j < patch_side; ++j) {
        s[i][j] = score_of(p, coord, coord.head, query, first + score_column(j), s[i][j]);
        new_top = fmaxf(new_top, s[i][j]);
      }
      new_top = reduce_lanes<Max, patches_across>(new_top);
      const float correction = fast_exp2((top[i] - origin_of(new_top)) * log2_e);
      top[i] = new_top;
      sum[i] *= correction;
      const uint32_t stream = p.dropout.stream(coord.query_row(query), coord.head);
#pragma unroll
      for (int j = 0; j < patch_side; ++j) {
        const float weight = fast_exp2((s[i][j] - origin_of(new_top)) * log2_e);
        sum[i] += weight;
        s[i][j] = weight * p.dropout.factor(stream, first + score_column(j));
        for (Patch& patch : out) patch[i][j] *= correction;
      }
    }
    add_weighted(p, products, out, part, s, q.count, key_rows(p, p.v, coord, key_head, first));
  }

#pragma unroll
  for (int i = 0; i < patch_side; ++i) {
    const float total = reduce_lanes<Add, patches_across>(sum[i]);
    const float share = total == 0 ? 0 : fast_reciprocal(total);
    for (Patch& patch : out) {
      for (float& value : patch[i]) value *= share;
    }
    if (part != 0 || score_column(0) != 0 || patch_row(i) >= q.count) continue;
    const int64_t row = coord.query_row(coord.first + patch_row(i));
    elements<float>(p.log_sum_exp)[row * p.query_heads + coord.head] = top[i] + logf(total);
  }
  store_part(p, query_rows(p, p.out, coord, coord.head, coord.first), out, part, 1);
}

template <class Products>
__global__ void __launch_bounds__(threads, 1) attend_tiled(AttentionProblem p) {
  if constexpr (Products::is_compiled) attend_in_tiles<Products>(p);
}

}  // namespace

void run_tiled(const Context& context, const kernels::Attention& attention, Instruction by) {
  if (attention.q.rows == 0) return;
  const AttentionProblem p(attention);
  with_products(p, by, [&]<class Products>(std::type_identity<Products>) {
    launch(context, attend_tiled<Products>, grid_for<Products>(p, p.query_blocks(side)), p);
  });
}

}  // namespace lockstep::cuda
