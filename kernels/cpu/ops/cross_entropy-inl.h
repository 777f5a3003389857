#include <cfloat>
#include <cmath>
#include <cstring>

#include "kernels/cpu/runtime/team.h"
#include "kernels/cpu/runtime/workspace.h"
#include "kernels/row_losses.h"
#include "kernels/whole_softmax.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

inline bool comes_first(Row logits, int64_t label, float largest) {
  return hn::GetLane(logits[{label, 1}]) == largest && largest_of(logits, label) < largest;
}

// Zeroes a padding row's loss and gradient, and says whether it is one.
inline bool clear_if_padding(const auto& k, int64_t row) {
  if (k.labels.template as<int32_t>()[row] != kernels::padding_label) return false;
  k.losses.template as<float>()[row] = 0;
  if (k.grad_scale) std::memset(k.logits.at(row), 0, k.logits.cols * size_of(k.logits.dtype));
  return true;
}

inline void cross_entropy_row(const kernels::CrossEntropy& k, int64_t row, float* scratch) {
  if (k.hits) k.hits.as<float>()[row] = 0;
  if (clear_if_padding(k, row)) return;
  const Row logits(k.logits, row), exponentials(scratch);
  const float largest = largest_of(logits, k.classes);
  const double total = sum_over(0, k.classes, [&](Columns at) LOOP_BODY {
    const Floats term = exponential(logits[at] - splat(largest));
    exponentials.store(at, term);
    return term;
  });
  const int64_t label = k.labels.as<int32_t>()[row];
  k.losses.as<float>()[row] = std::log(total) + (largest - hn::GetLane(logits[{label, 1}]));
  if (k.hits && comes_first(logits, label, largest)) k.hits.as<float>()[row] = 1;
  if (!k.grad_scale) return;

  scratch[label] -= total;
  const Floats scale = splat(k.grad_scale.as<float>()[k.grad_scale.rows > 1 ? row : 0] / total);
  each_vector(0, k.classes,
              [&](Columns at) LOOP_BODY { logits.store(at, exponentials[at] * scale); });
  const Tensor padding = k.logits.slice_cols(k.classes, k.logits.cols - k.classes);
  std::memset(padding.at(row), 0, padding.cols * size_of(padding.dtype));
}

inline void run(const kernels::CrossEntropy& k, const Team& team) {
  const int64_t rows_per_task = ceil_div(Team::grain, k.classes);
  team.each_task(ceil_div(k.logits.rows, rows_per_task), [&](int64_t task, int thread) {
    const int64_t end = std::min((task + 1) * rows_per_task, k.logits.rows);
    for (int64_t row = task * rows_per_task; row < end; ++row) {
      cross_entropy_row(k, row, team.floats() + thread * exponentials_per_thread(k));
    }
  });
}

inline void run(const kernels::SummariseLogits& k, const Team& team) {
  using Summary = kernels::SummariseLogits;
  team.each_row(k.logits, [&](int64_t row) HWY_ATTR {
    const Row logits(k.logits, row);
    const float largest = std::max(largest_of(logits, k.classes), -FLT_MAX);
    const int64_t label = k.labels.as<int32_t>()[row] - k.first_class;
    const bool is_own = label >= 0 && label < k.classes;
    auto* summary = static_cast<float*>(k.summary.at(row));
    summary[Summary::greatest] = largest;
    summary[Summary::exponentials] = sum_over(0, k.classes, [&](Columns at) LOOP_BODY {
      return exponential(logits[at] - splat(largest));
    });
    summary[Summary::label_logit] = is_own ? hn::GetLane(logits[{label, 1}]) : 0;
    summary[Summary::label_leads] = is_own && comes_first(logits, label, largest) ? 1 : 0;
  });
}

inline void run(const kernels::SplitCrossEntropy& split, const Team& team) {
  const kernels::CrossEntropy& k = split.own;
  team.each_row(k.logits, [&](int64_t row) HWY_ATTR {
    if (k.hits) k.hits.as<float>()[row] = 0;
    if (clear_if_padding(k, row)) return;
    const kernels::WholeSoftmax whole(split, row);
    k.losses.as<float>()[row] = whole.loss();
    if (k.hits) k.hits.as<float>()[row] = whole.hit;
    if (!k.grad_scale) return;

    const Row logits(k.logits, row);
    const float grad_scale = k.grad_scale.as<float>()[k.grad_scale.rows > 1 ? row : 0];
    const Floats scale = splat(grad_scale / whole.exponentials);
    each_vector(0, k.classes, [&](Columns at) LOOP_BODY {
      logits.store(at, exponential(logits[at] - splat(whole.greatest)) * scale);
    });
    const int64_t label = k.labels.as<int32_t>()[row] - split.first_class;
    if (label >= 0 && label < k.classes) {
      const float own = std::exp(whole.label_logit - whole.greatest);
      logits.store({label, 1}, splat(own - whole.exponentials) * scale);
    }
    const Tensor padding = k.logits.slice_cols(k.classes, k.logits.cols - k.classes);
    std::memset(padding.at(row), 0, padding.cols * size_of(padding.dtype));
  });
}

inline void run(const kernels::PointwiseLoss& k, const Team& team) {
  team.each_row(k.logits, [&](int64_t row) HWY_ATTR {
    if (clear_if_padding(k, row)) return;
    const Row logits(k.logits, row);
    double total = 0;
    for (int64_t col = 0; col < k.classes(); ++col) {
      const auto [loss, slope] = pointwise_term(k, row, col, hn::GetLane(logits[{col, 1}]));
      total += loss;
      if (k.grad_scale) logits.store({col, 1}, splat(slope * *k.grad_scale.as<float>()));
    }
    k.losses.as<float>()[row] = total;
    const Tensor padding = k.logits.slice_cols(k.classes(), k.logits.cols - k.classes());
    if (k.grad_scale) std::memset(padding.at(row), 0, padding.cols * size_of(padding.dtype));
  });
}

inline void run(const kernels::PairwiseLoss& k, const Team& /*team*/) {
  for (int64_t i = 0; i < k.labels.rows; ++i) {
    const kernels::RankedPair pair(k, i);
    double difference = 0;
    for (int token = pair.first; token < pair.end; ++token) difference += pair.term(token);
    pair.finish(difference, true, 0, 1);
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
