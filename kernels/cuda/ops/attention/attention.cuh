#pragma once

#include "kernels/cuda/ops/attention/attention.h"
#include "kernels/cuda/runtime/workspace.h"
#include "kernels/cuda/simt/mask.cuh"

// What the tiled and the flash attention kernels share.
//
// The backward pass is two kernels, so that every output has one writer and no atomics are needed.
// The first owns queries: it leaves a QueryRecord for each, and writes grad_q and grad_bias. The
// second owns keys, and writes grad_k and grad_v. Both recompute the probabilities P, and with
// them dS = P * (dropout(grad_out v^T) - delta), the gradient of the scores.
namespace lockstep::cuda {

struct AttentionProblem : kernels::Attention {
  int query_heads;
  int group;  // query heads for each key head
  int bias_reach;
  int sight;  // the window, or more than any sequence has
  Mask dropout;
  bool in_chunks;  // whether each head's rows start and end on 16 bytes

  Tensor grad_out, grad_q, grad_k, grad_v, grad_bias;
  QueryRecord* records = nullptr;  // [heads, query rows]

  explicit AttentionProblem(const kernels::Attention& attention)
      : Attention(attention),
        query_heads(static_cast<int>(heads())),
        group(static_cast<int>(heads() / key_heads())),
        bias_reach(static_cast<int>(reach())),
        sight(static_cast<int>(window > 0 ? window : 1 << 30)),
        dropout(mask),
        in_chunks(has_aligned_heads(attention)) {}

  AttentionProblem(const kernels::AttentionBackward& backward, void* workspace)
      : AttentionProblem(backward.forward) {
    in_chunks = has_aligned_heads(backward);
    grad_out = backward.grad_out;
    grad_q = backward.grad_q;
    grad_k = backward.grad_k;
    grad_v = backward.grad_v;
    grad_bias = backward.grad_bias;
    records = static_cast<QueryRecord*>(workspace);
  }

  // Blocks for tiles of `rows` queries of each head, or `rows` keys of each key head: see
  // TileCoord.
  int64_t query_blocks(int rows) const { return (q.rows / rows + query_offsets.rows) * heads(); }
  int64_t key_blocks(int rows) const { return (k.rows / rows + key_offsets.rows) * key_heads(); }

  // The entry for distance 0 in a row of `bias` or `grad_bias`.
  __device__ float* centre_of(const Tensor& table, int64_t row, int head) const {
    const int64_t start = table.rows == 1 ? 0 : row * table.cols;
    return elements<float>(table) + start + head * (2 * bias_reach + 1) + bias_reach;
  }
  __device__ float bias_at(const float* centre, int distance) const {
    return centre[lesser(greater(distance, -bias_reach), bias_reach)];
  }

  __device__ float log2_sum(int64_t row, int head) const {
    const float log_sum = elements<float>(log_sum_exp)[row * query_heads + head];
    return log_sum == -INFINITY ? 0 : log_sum * log2_e;
  }
  __device__ QueryRecord* record_of(int64_t row, int head) const {
    return records + head * q.rows + row;
  }
};

// A block's work: a tile of one head of one sequence. Queries and keys count from the sequence's
// start.
//
// Sequence s has the tiles from offset / rows + s on, which is enough for any length. So the grid
// follows from the counts of rows and sequences alone: one long sequence among short ones costs no
// empty blocks, and a graph serves batches of any lengths. The padding is a last sequence, which
// lacks the other side.
struct TileCoord {
  int head;
  int first;  // of the tile's own rows
  int query_offset, queries;
  int key_offset, keys;
  int open_keys;  // how many leading keys no causal mask hides
  int sight;

  // Under a causal mask late queries and early keys have the most work, so they start first.
  // The tiles of a few heads are neighbours, which keeps what they stream in the L2 cache.
  static __device__ TileCoord of_queries(const AttentionProblem& p, unsigned block, int rows) {
    const Slot slot(p.query_offsets, p.q.rows, p.query_heads, block, rows);
    TileCoord coord(p, slot, (slot.tiles - 1 - slot.tile) * rows);
    if (slot.is_padding) coord.queries = static_cast<int>(p.q.rows) - coord.query_offset;
    return coord;
  }
  static __device__ TileCoord of_keys(const AttentionProblem& p, unsigned block, int rows) {
    const Slot slot(p.key_offsets, p.k.rows, p.query_heads / p.group, block, rows);
    TileCoord coord(p, slot, slot.tile * rows);
    if (slot.is_padding) coord.keys = static_cast<int>(p.k.rows) - coord.key_offset;
    return coord;
  }

  __device__ int position(int query) const { return query + keys - queries; }
  // A query sees the keys from the first of these up to the second.
  __device__ int first_seen_by(int query) const { return greater(position(query) + 1 - sight, 0); }
  __device__ int keys_seen_by(int query) const {
    return lesser(greater(position(query) + 1, lesser(open_keys, position(query) + sight)), keys);
  }
  // The same for the queries that see a key.
  __device__ int first_to_see(int key) const {
    return greater((key < open_keys ? key + 1 - sight : key) - position(0), 0);
  }
  __device__ int window_end(int key) const { return key + sight - position(0); }
  __device__ int end_to_see(int key) const { return lesser(window_end(key), queries); }
  // In the tensors. Queries beyond the sequence's end stand in for its last, so they can be read.
  __device__ int64_t query_row(int query) const {
    return query_offset + lesser(query, queries - 1);
  }

 private:
  struct Slot {
    int sequence = 0;
    bool is_padding;
    int head, tile, tiles;

    __device__ Slot(const Tensor& offsets, int64_t all_rows, unsigned heads, unsigned block,
                    unsigned rows) {
      const auto end = static_cast<int>(offsets.rows);
      const auto first_tile = [&](int s) {
        return static_cast<unsigned>(s < end ? elements<int32_t>(offsets)[s] : all_rows) / rows + s;
      };
      for (int beyond = end; beyond - sequence > 1;) {
        const int middle = (sequence + beyond) / 2;
        const bool is_reached = first_tile(middle) * heads <= block;
        sequence = is_reached ? middle : sequence;
        beyond = is_reached ? beyond : middle;
      }
      is_padding = sequence == end - 1;
      tiles = static_cast<int>(first_tile(sequence + 1) - first_tile(sequence));
      const auto within = static_cast<int>(block - first_tile(sequence) * heads);
      constexpr int most_together = 16;
      const int first_head = within / tiles & -most_together, rest = within - first_head * tiles;
      const int together = lesser(static_cast<int>(heads) - first_head, most_together);
      head = first_head + rest % together;
      tile = rest / together;
    }
  };

  __device__ TileCoord(const AttentionProblem& p, const Slot& slot, int first_row)
      : head(slot.head), first(first_row), sight(p.sight) {
    const int next = slot.is_padding ? slot.sequence : slot.sequence + 1;
    query_offset = elements<int32_t>(p.query_offsets)[slot.sequence];
    queries = elements<int32_t>(p.query_offsets)[next] - query_offset;
    key_offset = elements<int32_t>(p.key_offsets)[slot.sequence];
    keys = elements<int32_t>(p.key_offsets)[next] - key_offset;
    if (present(p.key_counts) && !slot.is_padding) {
      keys = elements<int32_t>(p.key_counts)[slot.sequence];
    }
    open_keys = p.causal ? 0 : keys;
    if (p.causal && present(p.prefix) && !slot.is_padding) {
      open_keys = elements<int32_t>(p.prefix)[slot.sequence];
    }
  }
};

// Gathers the gradient of one query's bias from one tile of keys. An inner entry belongs to a
// single key. The two outermost ones are sums, over the `lanes` threads that share the query.
template <int lanes>
class BiasGradient {
 public:
  __device__ BiasGradient(const AttentionProblem& p, const TileCoord& coord, int query)
      : centre_(p.centre_of(p.grad_bias, coord.query_row(query), coord.head)),
        reach_(p.bias_reach),
        position_(coord.position(query)),
        writes_(query < coord.queries) {}

  __device__ void add(int key, float gradient) {
    const int distance = key - position_;
    behind_ += distance <= -reach_ ? gradient : 0;
    ahead_ += distance > -reach_ && distance >= reach_ ? gradient : 0;
    if (writes_ && distance > -reach_ && distance < reach_) centre_[distance] = gradient;
  }

  // By the whole warp.
  __device__ void finish() const {
    const float behind = reduce_lanes<Add, lanes>(behind_);
    const float ahead = reduce_lanes<Add, lanes>(ahead_);
    if (!writes_ || lane_index() % lanes != 0) return;
    centre_[-reach_] += behind;
    centre_[reach_] += ahead;
  }

 private:
  float* centre_;
  int reach_;
  int position_;
  bool writes_;
  float behind_ = 0;
  float ahead_ = 0;
};

// What the scores' exponents are measured from: their maximum, or 0 while no key has been seen.
__device__ __forceinline__ float origin_of(float top) { return top == -INFINITY ? 0 : top; }

}  // namespace lockstep::cuda
