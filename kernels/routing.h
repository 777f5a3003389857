#pragma once

#include <cmath>

#include "core/random.h"
#include "kernels/kernels.h"

// One token's way to its experts, for both back ends. It is too little work to share or vectorise.
namespace lockstep::kernels {

class RoutedToken {
 public:
  LOCKSTEP_DEVICE RoutedToken(const Route& k, int64_t row)
      : experts_(static_cast<int>(k.probabilities.cols)),
        chosen_(static_cast<int>(k.choices.cols)),
        row_(row),
        probabilities_(static_cast<float*>(k.probabilities.data) + row * experts_),
        choices_(static_cast<int32_t*>(k.choices.data) + row * chosen_),
        weights_(static_cast<float*>(k.weights.data) + row * chosen_) {}

  LOCKSTEP_DEVICE void route(const Route& k) const {
    if (static_cast<const int32_t*>(k.tokens.data)[row_] < 0) {
      for (int e = 0; e < experts_; ++e) probabilities_[e] = 0;
      for (int j = 0; j < chosen_; ++j) choices_[j] = Route::nobody, weights_[j] = 0;
      return;
    }
    const float* logits = static_cast<const float*>(k.logits.data) + row_ * experts_;
    float greatest = -INFINITY, total = 0, kept = 0;
    for (int e = 0; e < experts_; ++e) greatest = fmaxf(greatest, logits[e]);
    for (int e = 0; e < experts_; ++e) total += probabilities_[e] = expf(logits[e] - greatest);
    for (int e = 0; e < experts_; ++e) probabilities_[e] /= total;

    // Logits that are not finite have no order. Any experts pass their NaN on.
    for (int j = 0, last = -1; j < chosen_; ++j) {
      last = total > 0 ? next_after(logits, last) : j;
      choices_[j] = last + 1;
      kept += weights_[j] = probabilities_[last];
    }
    for (int j = 0; j < chosen_ && k.normalises; ++j) weights_[j] /= kept;
  }

  // Calls store(expert, its logit's gradient) for each.
  template <class Store>
  LOCKSTEP_DEVICE void carry_back(const RouteBackward& k, const Store& store) const {
    const float* grads = static_cast<const float*>(k.grad_weights.data) + row_ * chosen_;
    const auto* pressures = static_cast<const float*>(k.pressures.data);
    const bool is_pressed = k.pressures.cols > 0;
    float mean_grad = 0, mean_pressure = 0;
    for (int j = 0; j < chosen_; ++j) mean_grad += grads[j] * weights_[j];
    for (int e = 0; e < experts_ && is_pressed; ++e) {
      mean_pressure += pressures[e] * probabilities_[e];
    }
    const float scale = is_pressed ? *static_cast<const float*>(k.grad_scale.data) : 0;
    // Weights that add up to 1 are a softmax of the chosen logits alone.
    const float for_all = k.forward.normalises ? 0 : mean_grad;
    for (int e = 0; e < experts_; ++e) {
      const float pressed = is_pressed ? scale * (pressures[e] - mean_pressure) : 0;
      float grad = probabilities_[e] * (pressed - for_all);
      for (int j = 0; j < chosen_; ++j) {
        if (choices_[j] == e + 1) grad += weights_[j] * (grads[j] - (mean_grad - for_all));
      }
      store(e, grad);
    }
  }

 private:
  // By falling logit, and then by number.
  LOCKSTEP_DEVICE int next_after(const float* logits, int last) const {
    int best = -1;
    for (int e = 0; e < experts_; ++e) {
      const bool is_left =
          last < 0 || logits[e] < logits[last] || (logits[e] == logits[last] && e > last);
      if (is_left && (best < 0 || logits[e] > logits[best])) best = e;
    }
    return best;
  }

  int experts_;
  int chosen_;
  int64_t row_;
  float* probabilities_;
  int32_t* choices_;
  float* weights_;
};

}  // namespace lockstep::kernels
