#include <algorithm>
#include <cmath>
#include <optional>

#include "core/progress.h"
#include "core/random.h"
#include "kernels/cpu/amx/amx.h"
#include "kernels/cpu/runtime/team.h"
#include "kernels/cpu/runtime/workspace.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// One task of attention: a sequence and a key head, with the query heads that read it. Its keys and
// values are widened, or packed for AMX, once. Queries then pass over them a tile at a time, so
// that the scores in hand are [keys, 32] at most.
class AttentionTask {
 protected:
  static constexpr int64_t tile_queries = AttentionTiles::queries;
  static constexpr int64_t tile_keys = AttentionTiles::keys;

  AttentionTask(const kernels::Attention& k, AttentionTiles::Pass pass, const Team& team,
                int64_t task, int thread)
      : k_(k), tiles_(k, pass, team.floats(), thread), key_head_(task % k.key_heads()) {
    const int64_t sequence = task / k.key_heads();
    first_query_ = k.query_offsets.as<int32_t>()[sequence];
    queries_ = k.query_offsets.as<int32_t>()[sequence + 1] - first_query_;
    first_key_ = k.key_offsets.as<int32_t>()[sequence];
    keys_ = k.key_offsets.as<int32_t>()[sequence + 1] - first_key_;
    if (!k.causal) {
      prefix_ = keys_;
    } else if (k.prefix) {
      prefix_ = k.prefix.as<int32_t>()[sequence];
    }
    if (team.uses_amx_for(k.q.dtype)) amx_.emplace(keys_, tiles_.pitch);
    load_keys(k.k, tiles_.k);
    load_keys(k.v, tiles_.v);
  }

  // Calls body() with each tile of each query head as the current one, and its q loaded.
  template <class Body>
  void each_query_tile(const Body& body) {
    const int64_t group = k_.heads() / k_.key_heads();
    for (head_ = key_head_ * group; head_ < (key_head_ + 1) * group; ++head_) {
      for (int64_t query = 0; query < queries_; query += tile_queries) {
        row_ = first_query_ + query;
        rows_ = std::min(tile_queries, queries_ - query);
        position_ = query + keys_ - queries_;
        visible_ = std::clamp<int64_t>(std::max(position_ + rows_, prefix_), 0, keys_);
        for (int64_t i = 0; i < rows_ && k_.mask.active(); ++i) {
          const uint32_t row_key = k_.mask.row_keys.as<uint32_t>()[row_ + i];
          streams_[i] = dropout::stream(row_key, k_.mask.site, head_);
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
    return all.slice_rows(first_key_, keys_).slice_cols(key_head_ * k_.head_size, k_.head_size);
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
    amx_ ? amx_->load_keys(key_part(all), keys) : load_tile(key_part(all), by_row(keys));
  }

  void load_queries(const Tensor& all, Queries to) const {
    if (amx_) return amx_->load_queries(query_part(all), to.straight);
    load_tile(query_part(all), by_row(to.straight), to.scale);
    std::fill(by_row(to.straight).at(rows_), by_row(to.straight).at(tile_queries), 0.0f);
    transpose(by_row(to.straight), by_query(to.transposed), tile_queries, k_.head_size);
  }

  // All of attention's products have one of three forms, for the `count` keys from `first` on.
  // products [count, queries] = or += keys * queries^T
  void compare(float* keys, int64_t first, int64_t count, Queries queries, Tile products,
               Result result) const {
    if (amx_) {
      return amx_->compare(keys, first, count, queries.straight, queries.scale, products.data,
                           result == Result::add);
    }
    multiply(by_row(keys).from(first), by_query(queries.transposed), products, count, rows_,
             k_.head_size, result);
  }

  // sums_t += keys^T * weights [count, queries]
  void gather(float* keys, int64_t first, int64_t count, Tile weights) const {
    if (amx_) return amx_->gather(keys, first, count, weights.data, tiles_.sums_t);
    multiply(by_row(keys).from(first).transposed(), weights, by_query(tiles_.sums_t), k_.head_size,
             rows_, count, Result::add);
  }

  // sums [count, head size] += weights [count, queries] * queries
  void scatter(Tile weights, int64_t count, Queries queries, Tile sums) const {
    if (amx_) {
      return amx_->scatter(weights.data, count, rows_, queries.straight, queries.scale, sums.data);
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
    for (int64_t key = std::max({first, position_ + 1, prefix_}); key < first + count; ++key) {
      std::fill_n(scores.at(key - first), std::min(key - position_, rows_), -infinity);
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
  std::optional<amx::HeadProducts> amx_;
  const int64_t key_head_;
  const int64_t reach_ = k_.reach();
  int64_t first_query_ = 0;
  int64_t queries_ = 0;
  int64_t first_key_ = 0;
  int64_t keys_ = 0;
  int64_t prefix_ = 0;

  // The current tile.
  int64_t head_ = 0;
  int64_t row_ = 0;
  int64_t rows_ = 0;
  int64_t position_ = 0;  // of its first query among the keys
  int64_t visible_ = 0;   // none of its queries sees a later key
  uint32_t streams_[tile_queries] = {};
};

class ForwardTask : AttentionTask {
 public:
  ForwardTask(const kernels::Attention& k, const Team& team, int64_t task, int thread)
      : AttentionTask(k, AttentionTiles::Pass::forward, team, task, thread) {}

  void run() {
    each_query_tile([&] { attend(); });
  }

 private:
  void attend() {
    const Tile scores = by_query(tiles_.scores);
    const Tile sums = by_query(tiles_.sums_t);
    for (int64_t first = 0; first < visible_; first += tile_keys) {
      compute_scores(first, std::min(tile_keys, visible_ - first), scores.from(first));
    }
    prefetch_next_tile(k_.q);
    float totals[tile_queries];
    for (int64_t query = 0; query < rows_; query += lanes) exponentiate(query, totals + query);

    prefetch_next_tile(k_.out);
    std::fill(sums.at(0), sums.at(k_.head_size), 0.0f);
    for (int64_t first = 0; first < visible_; first += tile_keys) {
      gather(tiles_.v, first, std::min(tile_keys, visible_ - first), scores.from(first));
    }
    for (int64_t query = 0; query < rows_; query += lanes) {
      const Floats total = hn::LoadU(f32s, totals + query);
      const Floats scale = hn::IfThenZeroElse(total == splat(0), splat(1) / total);
      for (int64_t i = 0; i < k_.head_size; ++i) {
        hn::StoreU(hn::LoadU(f32s, sums.at(i, query)) * scale, f32s, sums.at(i, query));
      }
    }
    store_sums(k_.out, 1);
  }

  // Turns a vector of queries' scores into the softmax's numerators, after dropout.
  void exponentiate(int64_t query, float* totals) {
    const Tile scores = by_query(tiles_.scores).from(0, query);
    Floats largest = splat(std::numeric_limits<float>::lowest());
    for (int64_t j = 0; j < visible_; ++j) {
      largest = hn::Max(largest, hn::LoadU(f32s, scores.at(j)));
    }
    Floats total = splat(0);
    each_key(query, 0, visible_, [&](int64_t j, Floats keep) LOOP_BODY {
      const Floats term = exponential(hn::LoadU(f32s, scores.at(j)) - largest);
      hn::StoreU(term * keep, f32s, scores.at(j));
      total += term;
    });
    float shifts[lanes];
    hn::StoreU(largest, f32s, shifts);
    hn::StoreU(total, f32s, totals);
    for (int64_t i = 0; i < std::min(lanes, rows_ - query); ++i) {
      log_sum_exp(query + i) = shifts[i] + std::log(totals[i]);
    }
  }
};

// Fills the rows past the last offset.
inline void fill_padding(const Tensor& tensor, const Tensor& offsets, float value) {
  if (!tensor) return;
  for (int64_t row = offsets.as<int32_t>()[offsets.rows - 1]; row < tensor.rows; ++row) {
    each_vector(0, tensor.cols,
                [&](Columns at) LOOP_BODY { Row(tensor, row).store(at, splat(value)); });
  }
}

inline void run(const kernels::Attention& k, const Team& team) {
  fill_padding(k.out, k.query_offsets, 0);
  fill_padding(k.log_sum_exp, k.query_offsets, -infinity);
  team.each_task(k.sequences() * k.key_heads(),
                 [&](int64_t task, int thread) { ForwardTask(k, team, task, thread).run(); });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
