#include <algorithm>
#include <optional>

#include "kernels/cpu/runtime/team.h"
#include "kernels/cpu/runtime/workspace.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// Recomputes the probabilities P from log_sum_exp, a tile of keys at a time. With D the dropout
// factors and G = grad_out v^T, the scores' gradient is P (D G - grad_out . out). A task owns every
// row that it adds to, so it needs no atomics.
class BackwardTask : AttentionTask {
 public:
  BackwardTask(const kernels::AttentionBackward& k, const Team& team, int64_t sequence,
               int64_t key_head, int thread)
      : AttentionTask(k.forward, AttentionTiles::Pass::backward, team, sequence, key_head, thread),
        grads_(k) {}

  // The gradients of some tiles of queries, or of keys, or of all of both.
  void run(std::optional<Tiles> queries, std::optional<Tiles> keys) {
    owns_queries_ = queries.has_value();
    owns_keys_ = keys.has_value();
    const Tiles own_keys = keys.value_or(Tiles{});
    const auto each_key_tile = [&](int64_t begin, int64_t end, const auto& body) {
      for (int64_t first = own_keys.index * tile_keys; first < end;
           first += own_keys.of * tile_keys) {
        const int64_t from = std::max(first, begin), to = std::min(first + tile_keys, end);
        if (from < to) body(from, to - from);
      }
    };
    if (owns_keys_) {
      std::fill_n(tiles_.grad_k, sequence_.keys * tiles_.pitch, 0.0f);
      std::fill_n(tiles_.grad_v, sequence_.keys * tiles_.pitch, 0.0f);
    }
    each_query_tile(queries.value_or(Tiles{}), [&] {
      begin_queries();
      prefetch_next_tile(k_.q);
      prefetch_next_tile(grads_.grad_q);
      each_key_tile(hidden_, visible_,
                    [&](int64_t first, int64_t count) { add_keys(first, count); });
      prefetch_next_tile(k_.out);
      prefetch_next_tile(grads_.grad_out);
      if (owns_queries_) store_sums(grads_.grad_q, k_.scale);
    });
    each_key_tile(0, owns_keys_ ? sequence_.keys : 0, [&](int64_t first, int64_t count) {
      store_tile(by_row(tiles_.grad_k).from(first),
                 key_part(grads_.grad_k).slice_rows(first, count));
      store_tile(by_row(tiles_.grad_v).from(first),
                 key_part(grads_.grad_v).slice_rows(first, count));
    });
  }

 private:
  void begin_queries() {
    load_queries(grads_.grad_out, grad_out_);
    std::fill_n(tiles_.sums_t, k_.head_size * tile_queries, 0.0f);
    const Tensor outputs = query_part(k_.out), grad_outputs = query_part(grads_.grad_out);
    for (int64_t i = 0; i < rows_; ++i) {
      const Row out(outputs, i), grad_out(grad_outputs, i);
      dots_[i] =
          sum_over(0, k_.head_size, [&](Columns at) LOOP_BODY { return out[at] * grad_out[at]; });
      // A query that sees no key has only scores of -infinity, and they must not become NaN.
      shifts_[i] = log_sum_exp(i) == -infinity ? 0 : log_sum_exp(i);
      if (k_.bias && owns_queries_) std::fill_n(grad_bias(i), 2 * reach_ + 1, 0.0f);
    }
  }

  void add_keys(int64_t first, int64_t count) {
    const Tile scores = by_query(tiles_.scores);
    const Tile grad_scores = by_query(tiles_.grad_scores);
    compute_scores(first, count, scores);
    compare(tiles_.v, first, count, grad_out_, grad_scores, Result::overwrite);
    for (int64_t query = 0; query < rows_; query += lanes) {
      const Floats shift = hn::LoadU(f32s, shifts_ + query);
      const Floats dot = hn::LoadU(f32s, dots_ + query);
      each_key(query, first, count, [&](int64_t j, Floats keep) LOOP_BODY {
        const Floats probability = exponential(hn::LoadU(f32s, scores.at(j, query)) - shift);
        const Floats grad = hn::LoadU(f32s, grad_scores.at(j, query));
        hn::StoreU(probability * keep, f32s, scores.at(j, query));
        hn::StoreU(probability * hn::MulSub(grad, keep, dot), f32s, grad_scores.at(j, query));
      });
    }
    if (owns_keys_) {
      scatter(scores, count, grad_out_, by_row(tiles_.grad_v).from(first));
      scatter(grad_scores, count, q_, by_row(tiles_.grad_k).from(first));
    }
    if (!owns_queries_) return;
    gather(tiles_.k, first, count, grad_scores);
    if (k_.bias) add_to_bias(first, count);
  }

  void add_to_bias(int64_t first, int64_t count) const {
    HWY_ALIGN float room[tile_queries * tile_keys];
    const Tile by_key{room, tile_keys};
    transpose(by_query(tiles_.grad_scores), by_key, count, rows_);
    for (int64_t i = 0; i < rows_; ++i) {
      const Row terms(by_key.at(i));
      const auto term = [&](Columns at) LOOP_BODY { return terms[at]; };
      float* sums = grad_bias(i);
      const BiasRun run = bias_run(i, first, count);
      sums[0] += sum_over(0, run.begin, term);
      each_vector(run.begin, run.end, [&](Columns at) LOOP_BODY {
        Row(sums).add({at.first + run.shift, at.count}, terms[at]);
      });
      sums[2 * reach_] += sum_over(run.end, count, term);
    }
  }

  float* grad_bias(int64_t query) const {
    return static_cast<float*>(query_part(grads_.grad_bias).at(query));
  }

  const kernels::AttentionBackward& grads_;
  const Queries grad_out_{tiles_.grad_out, tiles_.grad_out_t, 1};
  bool owns_queries_ = true;
  bool owns_keys_ = true;
  float shifts_[tile_queries] = {};
  float dots_[tile_queries] = {};
};

inline void run(const kernels::AttentionBackward& k, const Team& team) {
  for (const Tensor& grad : {k.grad_q, k.grad_bias}) fill_padding(grad, k.forward.query_offsets, 0);
  for (const Tensor& grad : {k.grad_k, k.grad_v}) fill_padding(grad, k.forward.key_offsets, 0);
  const int64_t key_heads = k.forward.key_heads(), tasks = k.forward.sequences() * key_heads;
  const auto task_for = [&](int64_t task, int thread) {
    return BackwardTask(k, team, task / key_heads, task % key_heads, thread);
  };
  const int64_t threads = team.threads(), most = k.forward.longest_query / least_shared_queries;
  if (tasks == 0 || 3 * tasks > 2 * threads || most < 2) {
    return team.each_task(
        tasks, [&](int64_t task, int thread) { task_for(task, thread).run(Tiles{}, Tiles{}); });
  }
  // Threads would idle. So some tasks own queries and others keys: seven products in place of five,
  // with the same sums in the same order.
  const int64_t parts = std::min(ceil_div(2 * threads, tasks), most);
  team.each_task(2 * parts * tasks, [&](int64_t task, int thread) {
    const Tiles own{task / 2 % parts, parts};
    BackwardTask one = task_for(task / 2 / parts, thread);
    task % 2 == 0 ? one.run(own, std::nullopt) : one.run(std::nullopt, own);
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
