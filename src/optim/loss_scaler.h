#pragma once

#include <algorithm>

#include "core/dtype.h"
#include "deck/deck.h"

namespace lockstep {

// Keeps fp16 gradients as large as they can be without overflowing. It is told only of reduced
// gradients, so all ranks move it alike.
class LossScaler {
 public:
  struct State {
    double scale = 0;  // 0 until a dynamic scale has been used
    int64_t clean_steps = 0;
  };

  LossScaler(const Deck& deck, DType dtype, State& state)
      : rule_(deck.loss_scale), in_use_(dtype == DType::f16), state_(state) {
    if (is_dynamic())
      state_.scale = std::max(state_.scale > 0 ? state_.scale : rule_.initial, rule_.min);
  }

  bool is_dynamic() const { return in_use_ && rule_.dynamic; }
  bool is_at_minimum() const { return is_dynamic() && state_.scale <= rule_.min; }
  double scale() const {
    if (!in_use_) return 1;
    return rule_.dynamic ? state_.scale : rule_.initial;
  }

  void observe(bool overflowed) {
    if (!is_dynamic()) return;
    if (overflowed) {
      state_ = {std::max(state_.scale / 2, rule_.min), 0};
    } else if (++state_.clean_steps >= rule_.window) {
      state_ = {state_.scale < largest_to_double ? state_.scale * 2 : state_.scale, 0};
    }
  }

 private:
  static constexpr double largest_to_double = 0x1p100;  // the scale and its inverse stay fp32

  decltype(Deck::loss_scale) rule_;
  bool in_use_;
  State& state_;
};

}  // namespace lockstep
