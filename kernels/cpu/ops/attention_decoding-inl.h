#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/cpu/runtime/team.h"
#include "kernels/cpu/runtime/workspace.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// Attention for a sequence with a query or two, as in generation. Tiles would be nearly empty, and
// the time goes on reading keys and values. So they are read where they lie, for neighbouring heads
// at once.
class DecodingTask {
 public:
  static constexpr int64_t most_heads = AttentionTiles::queries;
  static bool suits(const kernels::Attention& k, int64_t queries) {
    return queries <= 2 && !k.mask.active();
  }

  DecodingTask(const kernels::Attention& k, const Team& team, int64_t sequence, int64_t first_head,
               int64_t heads, int thread)
      : k_(k),
        tiles_(k, AttentionTiles::Pass::forward, team.floats(), thread),
        sequence_(k, sequence),
        first_head_(first_head),
        heads_(heads) {
    const int64_t group = k.heads() / k.key_heads();
    first_key_col_ = first_head / group * k.head_size;
    for (int64_t head = 0; head < heads; ++head) {
      key_cols_[head] = (first_head + head) / group * k.head_size - first_key_col_;
    }
  }

  void run() const {
    for (int64_t query = 0; query < sequence_.queries; ++query) {
      const int64_t row = sequence_.first_query + query;
      const int64_t position = query + sequence_.keys - sequence_.queries;
      const int64_t first = sequence_.first_seen(position);
      const int64_t visible = sequence_.end_seen(position) - first;
      const Tile scores{tiles_.scores, visible}, sums{tiles_.sums_t, tiles_.pitch};
      compare(row, own_part(k_.k, first, visible), scores);
      float shares[most_heads];
      for (int64_t head = 0; head < heads_; ++head) {
        if (k_.bias) add_bias(row, head, position - first, std::span(scores.at(head), visible));
        shares[head] = exponentiate(row, head, Row(scores.at(head)), visible);
      }
      gather(own_part(k_.v, first, visible), scores, sums);
      for (int64_t head = 0; head < heads_; ++head) {
        store_tile(sums.from(head), head_of(k_.out, row, head), shares[head]);
      }
    }
  }

 private:
  static constexpr int64_t rows_ahead = 4;

  Tensor own_part(const Tensor& all, int64_t first, int64_t keys) const {
    return all.slice_rows(sequence_.first_key + first, keys)
        .slice_cols(first_key_col_, key_cols_[heads_ - 1] + k_.head_size);
  }
  Tensor head_of(const Tensor& all, int64_t row, int64_t head) const {
    return all.slice_rows(row, 1).slice_cols((first_head_ + head) * k_.head_size, k_.head_size);
  }

  void compare(int64_t row, const Tensor& keys, Tile scores) const {
    const Tile q{tiles_.q, tiles_.pitch};
    for (int64_t head = 0; head < heads_; ++head) {
      load_tile(head_of(k_.q, row, head), q.from(head), k_.scale);
    }
    for (int64_t j = 0; j < keys.rows; ++j) {
      prefetch_rows(keys, j + rows_ahead);
      const Row key(keys, j);
      for (int64_t head = 0; head < heads_; ++head) {
        Floats dot = splat(0);
        each_vector(0, k_.head_size, [&](Columns at) LOOP_BODY {
          dot = hn::MulAdd(hn::LoadU(f32s, q.at(head, at.first)),
                           key[{key_cols_[head] + at.first, at.count}], dot);
        });
        *scores.at(head, j) = sum_of_lanes(dot);
      }
    }
  }

  void add_bias(int64_t row, int64_t head, int64_t position, std::span<float> scores) const {
    const int64_t reach = k_.reach(), centre = (first_head_ + head) * (2 * reach + 1) + reach;
    const auto* bias = static_cast<float*>(k_.bias.at(k_.bias.rows == 1 ? 0 : row, centre));
    for (int64_t j = 0; j < std::ssize(scores); ++j) {
      scores[j] += bias[std::clamp(j - position, -reach, reach)];
    }
  }

  // Leaves the softmax's numerators, and gives the reciprocal of their sum.
  float exponentiate(int64_t row, int64_t head, Row scores, int64_t count) const {
    const float largest = std::max(largest_of(scores, count), std::numeric_limits<float>::lowest());
    const double total = sum_over(0, count, [&](Columns at) LOOP_BODY {
      const Floats term = exponential(scores[at] - splat(largest));
      scores.store(at, term);
      return term;
    });
    *static_cast<float*>(k_.log_sum_exp.at(row, first_head_ + head)) = largest + std::log(total);
    return total == 0 ? 0 : 1 / total;
  }

  void gather(const Tensor& values, Tile weights, Tile sums) const {
    std::fill(sums.at(0), sums.at(heads_), 0.0f);
    for (int64_t j = 0; j < values.rows; ++j) {
      prefetch_rows(values, j + rows_ahead);
      const Row value(values, j);
      for (int64_t head = 0; head < heads_; ++head) {
        const Floats weight = splat(*weights.at(head, j));
        each_vector(0, k_.head_size, [&](Columns at) LOOP_BODY {
          float* sum = sums.at(head, at.first);
          const Floats term = value[{key_cols_[head] + at.first, at.count}];
          hn::StoreU(hn::MulAdd(weight, term, hn::LoadU(f32s, sum)), f32s, sum);
        });
      }
    }
  }

  const kernels::Attention& k_;
  const AttentionTiles tiles_;
  const SequenceRows sequence_;
  const int64_t first_head_;
  const int64_t heads_;
  int64_t first_key_col_ = 0;
  int64_t key_cols_[most_heads] = {};  // of each head's keys, from first_key_col_ on
};

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
