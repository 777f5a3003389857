#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/runtime/team.h"
#include "kernels/cpu/runtime/workspace.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

class ForwardTask : AttentionTask {
 public:
  ForwardTask(const kernels::Attention& k, const Team& team, int64_t sequence, int64_t key_head,
              int thread)
      : AttentionTask(k, AttentionTiles::Pass::forward, team, sequence, key_head, thread) {}

  void run(Tiles own) {
    each_query_tile(own, [&] { attend(); });
  }

 private:
  void attend() {
    const Tile scores = by_query(tiles_.scores);
    const Tile sums = by_query(tiles_.sums_t);
    for (int64_t first = hidden_; first < visible_; first += tile_keys) {
      compute_scores(first, std::min(tile_keys, visible_ - first), scores.from(first - hidden_));
    }
    prefetch_next_tile(k_.q);
    float totals[tile_queries];
    for (int64_t query = 0; query < rows_; query += lanes) exponentiate(query, totals + query);

    prefetch_next_tile(k_.out);
    std::fill(sums.at(0), sums.at(k_.head_size), 0.0f);
    for (int64_t first = hidden_; first < visible_; first += tile_keys) {
      gather(tiles_.v, first, std::min(tile_keys, visible_ - first), scores.from(first - hidden_));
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
    for (int64_t j = 0; j < visible_ - hidden_; ++j) {
      largest = hn::Max(largest, hn::LoadU(f32s, scores.at(j)));
    }
    Floats total = splat(0);
    each_key(query, hidden_, visible_ - hidden_, [&](int64_t j, Floats keep) LOOP_BODY {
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
  std::vector<int64_t> tiled, decoding;
  int64_t longest = 0;
  for (int64_t sequence = 0; sequence < k.sequences(); ++sequence) {
    const int64_t queries = SequenceRows(k, sequence).queries;
    if (queries > 0) (DecodingTask::suits(k, queries) ? decoding : tiled).push_back(sequence);
    longest = std::max(longest, queries);
  }

  // Where sequences and heads are too few for the threads, tasks share them. That changes no bit.
  const auto parts_for = [&](int64_t tasks, int64_t most) {
    return std::clamp<int64_t>(ceil_div(4 * int64_t{team.threads()}, std::max<int64_t>(tasks, 1)),
                               1, std::max<int64_t>(most, 1));
  };
  const int64_t key_heads = k.key_heads(), tasks = std::ssize(tiled) * key_heads;
  const int64_t parts = parts_for(tasks, longest / least_shared_queries);
  team.each_task(tasks * parts, [&](int64_t task, int thread) {
    ForwardTask(k, team, tiled[task / parts / key_heads], task / parts % key_heads, thread)
        .run({task % parts, parts});
  });

  const int64_t heads = std::min(ceil_div(k.heads(), parts_for(std::ssize(decoding), key_heads)),
                                 DecodingTask::most_heads);
  const int64_t ranges = ceil_div(k.heads(), heads);
  team.each_task(std::ssize(decoding) * ranges, [&](int64_t task, int thread) {
    const int64_t first = task % ranges * heads;
    DecodingTask(k, team, decoding[task / ranges], first, std::min(heads, k.heads() - first),
                 thread)
        .run();
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
