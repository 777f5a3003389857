#include <algorithm>
#include <numeric>
#include <span>

#include "kernels/cpu/runtime/team.h"
#include "kernels/routing.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

inline void run(const kernels::Route& k, const Team& team) {
  team.each_range(k.logits.rows, 128, [&](int64_t first, int64_t count) {
    for (int64_t row = first; row < first + count; ++row) kernels::RoutedToken(k, row).route(k);
  });
}

inline void run(const kernels::RouteBackward& k, const Team& team) {
  team.each_row(k.grad_logits, [&](int64_t row) {
    kernels::RoutedToken(k.forward, row).carry_back(k, [&](int expert, float grad) {
      narrow(&grad, k.grad_logits.at(row, expert), k.grad_logits.dtype, 1);
    });
  });
}

// A counting sort. An offset is its expert's next place while they are filled, and so ends as the
// following one's.
inline void run(const kernels::SortByExpert& k, const Team& /*team*/) {
  const std::span offsets(k.offsets.as<int32_t>(), k.offsets.rows);
  const auto next_of = [&](int64_t choice) {
    const int64_t own = k.choices.as<int32_t>()[choice] - k.first;
    return own >= 1 && own < k.offsets.rows ? &offsets[own] : nullptr;
  };
  std::ranges::fill(offsets, 0);
  for (int64_t choice = 0; choice < k.choices.count(); ++choice) {
    if (int32_t* count = next_of(choice)) ++*count;
  }
  std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), 0);
  for (int64_t choice = 0; choice < k.choices.count(); ++choice) {
    int32_t* next = next_of(choice);
    const int32_t place = k.places.as<int32_t>()[choice] = next == nullptr ? -1 : (*next)++;
    if (place >= 0) k.sources.as<int32_t>()[place] = static_cast<int32_t>(choice / k.choices.cols);
  }
}

inline void run(const kernels::Combine& k, const Team& team) {
  const int64_t terms = k.places.cols;
  team.each_row(k.out, [&](int64_t row) HWY_ATTR {
    const int32_t* places = k.places.as<int32_t>() + row * terms;
    const Row out(k.out, row);
    each_vector(0, k.out.cols, [&](Columns at) LOOP_BODY {
      Floats sum = splat(0);
      for (int64_t j = 0; j < terms; ++j) {
        const float weight = k.weights ? k.weights.as<float>()[row * terms + j] : 1;
        if (places[j] >= 0) sum = hn::MulAdd(splat(weight), Row(k.x, places[j])[at], sum);
      }
      out.store(at, sum);
    });
  });
}

inline void run(const kernels::CombineBackward& k, const Team& team) {
  const Tensor &x = k.forward.x, &places = k.forward.places, &weights = k.forward.weights;
  team.each_row(k.grad_out, [&](int64_t row) HWY_ATTR {
    for (int64_t choice = row * places.cols; choice < (row + 1) * places.cols; ++choice) {
      const int32_t place = places.as<int32_t>()[choice];
      float& grad_weight = k.grad_weights.as<float>()[choice] = 0;
      if (place < 0) continue;
      const Row grad(k.grad_out, row), term(x, place), grad_term(k.grad_x, place);
      const Floats weight = splat(weights.as<float>()[choice]);
      grad_weight = sum_over(0, x.cols, [&](Columns at) LOOP_BODY {
        grad_term.store(at, grad[at] * weight);
        return grad[at] * term[at];
      });
    }
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
