#include <algorithm>
#include <cmath>
#include <optional>

#include "core/progress.h"
#include "core/random.h"
#include "kernels/cpu/bf16/products.h"
#include "kernels/cpu/runtime/team.h"
#include "kernels/cpu/runtime/workspace.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// Where a sequence's queries and keys lie.
struct SequenceRows {
  int64_t first_query;
  int64_t queries;
  int64_t first_key;
  int64_t keys;
  int64_t prefix = 0;  // keys that every query sees
  int64_t window;

  SequenceRows(const kernels::Attention& k, int64_t sequence)
      : first_query(k.query_offsets.as<int32_t>()[sequence]),
        queries(k.query_offsets.as<int32_t>()[sequence + 1] - first_query),
        first_key(k.key_offsets.as<int32_t>()[sequence]),
        keys(k.key_counts ? k.key_counts.as<int32_t>()[sequence]
                          : k.key_offsets.as<int32_t>()[sequence + 1] - first_key),
        window(k.window > 0 ? k.window : INT32_MAX) {
    if (!k.causal) {
      prefix = keys;
    } else if (k.prefix) {
      prefix = k.prefix.as<int32_t>()[sequence];
    }
  }

  // The keys that the query at a position sees.
  int64_t first_seen(int64_t position) const {
    return std::clamp<int64_t>(position + 1 - window, 0, keys);
  }
  int64_t end_seen(int64_t position) const {
    return std::clamp<int64_t>(std::min(std::max(position + 1, prefix), position + window), 0,
                               keys);
  }
};

// Every `of`-th tile, from the one with this index on. Under a causal mask they are equal work.
struct Tiles {
  int64_t index = 0;
  int64_t of = 1;
};

// With fewer queries, a task would mostly load its keys.
inline constexpr int64_t least_shared_queries = 128;

// One task of attention: a sequence and a key head, with the query heads that read it. Its keys and
// values are widened, or packed in bf16, once. Queries then pass over them a tile at a time, so
// that the scores in hand are [keys, 32] at most.
class AttentionTask {
 protected:
  static constexpr int64_t tile_queries = AttentionTiles::queries;
  static constexpr int64_t tile_keys = AttentionTiles::keys;

  AttentionTask(const kernels::Attention& k, AttentionTiles::Pass pass, const Team& team,
                int64_t sequence, int64_t key_head, int thread)
      : k_(k), tiles_(k, pass, team.floats(), thread), key_head_(key_head), sequence_(k, sequence) {
    if (team.has_engine_for(k.q.dtype)) bf16_.emplace(team.engine(), sequence_.keys, tiles_.pitch);
    load_keys(k.k, tiles_.k);
    load_keys(k.v, tiles_.v);
  }

  // Calls body() with those tiles of each query head as the current one, and its q loaded.
  template <class Body>
  void each_query_tile(Tiles own, const Body& body) {
    const int64_t group = k_.heads() / k_.key_heads();
    for (head_ = key_head_ * group; head_ < (key_head_ + 1) * group; ++head_) {
      for (int64_t query = own.index * tile_queries; query < sequence_.queries;
           query += own.of * tile_queries) {
        row_ = sequence_.first_query + query;
        rows_ = std::min(tile_queries, sequence_.queries - query);
        position_ = query + sequence_.keys - sequence_.queries;
        // Packed keys lie in blocks as long as a tile of queries.
        hidden_ = sequence_.first_seen(position_) / tile_queries * tile_queries;
        visible_ = sequence_.end_seen(position_ + rows_ - 1);
        for (int64_t i = 0; i < rows_ && k_.mask.active(); ++i) {
          const uint32_t row_key = k_.mask.row_keys.as<uint32_t>()[row_ + i];
          streams_[i] = stream_of(k_.mask, row_key, head_);
        }
        load_queries(k_.q, q_);
        body();
        progress::beat();
      }
    }
  }

  Tile by_row(float* data) const { return {data, tiles_.pitch}; }
  static Tile by_query(float* data) { return {data, tile_queries}; }

  Tensor key_part(const Tensor& all) const {
    return all.slice_rows(sequence_.first_key, sequence_.keys)
        .slice_cols(key_head_ * k_.head_size, k_.head_size);
  }

  // The current tile's rows of a tensor that has some columns for each query head.
  Tensor query_part(const Tensor& all) const {
    const int64_t width = all.cols / k_.heads();
    return all.slice_rows(row_, rows_).slice_cols(head_ * width, width);
  }

  HWY_INLINE void prefetch_next_tile(const Tensor& all) const {
    prefetch_rows(all.slice_cols(head_ * k_.head_size, k_.head_size), row_ + rows_, tile_queries);
  }

  float& log_sum_exp(int64_t query) const {
    return *static_cast<float*>(k_.log_sum_exp.at(row_ + query, head_));
  }

  // The current tile of q or of grad_out, times `scale`.
  struct Queries {
    float* straight;
    float* transposed;
    float scale;
  };

  void load_keys(const Tensor& all, float* keys) const {
    bf16_ ? bf16_->load_keys(key_part(all), keys) : load_tile(key_part(all), by_row(keys));
  }

  void load_queries(const Tensor& all, Queries to) const {
    if (bf16_) return bf16_->load_queries(query_part(all), to.straight);
    load_tile(query_part(all), by_row(to.straight), to.scale);
    std::fill(by_row(to.straight).at(rows_), by_row(to.straight).at(tile_queries), 0.0f);
    transpose(by_row(to.straight), by_query(to.transposed), tile_queries, k_.head_size);
  }

  // All of attention's products have one of three forms, for the `count` keys from `first` on.
  // products [count, queries] = or += keys * queries^T
  void compare(float* keys, int64_t first, int64_t count, Queries queries, Tile products,
               Result result) const {
    if (bf16_) {
      return bf16_->compare(keys, first, count, queries.straight, queries.scale, products.data,
                            result == Result::add);
    }
    multiply(by_row(keys).from(first), by_query(queries.transposed), products, count, rows_,
             k_.head_size, result);
  }

  // sums_t += keys^T * weights [count, queries]
  void gather(float* keys, int64_t first, int64_t count, Tile weights) const {
    if (bf16_) return bf16_->gather(keys, first, count, weights.data, tiles_.sums_t);
    multiply(by_row(keys).from(first).transposed(), weights, by_query(tiles_.sums_t), k_.head_size,
             rows_, count, Result::add);
  }

  // sums [count, head size] += weights [count, queries] * queries
  void scatter(Tile weights, int64_t count, Queries queries, Tile sums) const {
    if (bf16_) {
      return bf16_->scatter(weights.data, count, rows_, queries.straight, queries.scale, sums.data);
    }
    multiply(weights, by_row(queries.straight), sums, count, k_.head_size, rows_, Result::add);
  }

  // Writes sums_t, times `scale`, to the current tile's part of `all`. It spoils q's tile.
  void store_sums(const Tensor& all, float scale) const {
    transpose(by_query(tiles_.sums_t), by_row(tiles_.q), k_.head_size, rows_);
    store_tile(by_row(tiles_.q), query_part(all), scale);
  }

  // How `count` keys from `first` on meet a query's bias: those before `begin` share its first
  // entry, those from `end` on share its last, and key j between them has entry j + shift.
  struct BiasRun {
    int64_t begin;
    int64_t end;
    int64_t shift;
  };
  BiasRun bias_run(int64_t query, int64_t first, int64_t count) const {
    const int64_t shift = first - (position_ + query) + reach_;
    return {std::clamp<int64_t>(-shift, 0, count),
            std::clamp<int64_t>(2 * reach_ + 1 - shift, 0, count), shift};
  }

  // A query's bias lies along the keys, so it is copied that way and then transposed.
  void load_bias(int64_t first, int64_t count, Tile scores) const {
    HWY_ALIGN float room[tile_queries * tile_keys];
    const Tile by_key{room, tile_keys};
    for (int64_t i = 0; i < rows_; ++i) {
      const int64_t row = k_.bias.rows == 1 ? 0 : row_ + i;
      const auto* bias = static_cast<float*>(k_.bias.at(row, head_ * (2 * reach_ + 1)));
      const auto [begin, end, shift] = bias_run(i, first, count);
      fill_row(by_key.at(i), 0, begin, bias[0]);
      if (begin < end) std::copy(bias + (begin + shift), bias + (end + shift), by_key.at(i, begin));
      fill_row(by_key.at(i), end, round_up(count, 4), bias[2 * reach_]);
    }
    std::fill(by_key.at(rows_), by_key.at(tile_queries), 0.0f);
    transpose(by_key, scores, tile_queries, count);
  }

  // scores [count, queries] for the keys from `first` on: -infinity where a key is hidden.
  void compute_scores(int64_t first, int64_t count, Tile scores) const {
    if (k_.bias) load_bias(first, count, scores);
    compare(tiles_.k, first, count, q_, scores, k_.bias ? Result::add : Result::overwrite);
    for (int64_t key = std::max({first, position_ + 1, sequence_.prefix}); key < first + count;
         ++key) {
      std::fill_n(scores.at(key - first), std::min(key - position_, rows_), -infinity);
    }
    for (int64_t key = first; key < first + count && k_.window > 0; ++key) {
      const int64_t near = std::clamp<int64_t>(key - position_ - k_.window + 1, 0, rows_);
      const int64_t far = std::clamp<int64_t>(key - position_ + k_.window, 0, rows_);
      fill_row(scores.at(key - first), 0, near, -infinity);
      fill_row(scores.at(key - first), far, rows_, -infinity);
    }
  }

  // Calls body(key - first, factor) with dropout's factor for a vector of queries and each key.
  // `first` is even.
  template <class Body>
  HWY_INLINE void each_key(int64_t query, int64_t first, int64_t count, const Body& body) const {
    if (!k_.mask.active()) {
      for (int64_t j = 0; j < count; ++j) body(j, splat(1));
      return;
    }
    const KeepFactor factor(k_.mask);
    const Words streams = hn::LoadU(u32s, streams_ + query);
    for (int64_t j = 0; j < count; j += 2) {
      const auto pair = static_cast<uint32_t>((first + j) / 2);
      const Words bits = mix32(streams + splat_word(pair * dropout::pair_step));
      body(j, factor.of_low_half(bits));
      if (j + 1 < count) body(j + 1, factor.of_high_half(bits));
    }
  }

  const kernels::Attention& k_;
  const AttentionTiles tiles_;
  const Queries q_{tiles_.q, tiles_.q_t, k_.scale};
  std::optional<bf16::HeadProducts> bf16_;
  const int64_t key_head_;
  const int64_t reach_ = k_.reach();
  const SequenceRows sequence_;

  // The current tile.
  int64_t head_ = 0;
  int64_t row_ = 0;
  int64_t rows_ = 0;
  int64_t position_ = 0;  // of its first query among the keys
  int64_t hidden_ = 0;    // none of its queries sees an earlier key
  int64_t visible_ = 0;   // nor this or a later one
  uint32_t streams_[tile_queries] = {};
};

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
