#pragma once

#include <cmath>

#include "core/random.h"
#include "kernels/kernels.h"

// The arithmetic of the losses that are too small to vectorise, for both back ends.
namespace lockstep::kernels {

struct LossAndSlope {
  float loss;
  float slope;
};

// The cross-entropy of sigmoid(logit) against a probability. No term cancels another.
LOCKSTEP_HOST_DEVICE inline LossAndSlope sigmoid_loss(float logit, float target) {
  const float decay = expf(-fabsf(logit)), tail = decay / (1 + decay);
  const float wrong = logit < 0 ? target : 1 - target;  // the weight on the logit's other side
  return {fabsf(logit) * wrong + log1pf(decay), logit < 0 ? tail - wrong : wrong - tail};
}

// One class's share of its row's.
LOCKSTEP_HOST_DEVICE inline LossAndSlope pointwise_term(const PointwiseLoss& k, int64_t row,
                                                        int64_t col, float logit) {
  const float target = k.targets.cols > 0
                           ? static_cast<const float*>(k.targets.data)[row * k.targets.cols + col]
                           : static_cast<float>(static_cast<const int32_t*>(k.labels.data)[row]);
  const float error = logit - target, classes = static_cast<float>(k.classes());
  const LossAndSlope term = k.kind == PointwiseLoss::Kind::squared_error
                                ? LossAndSlope{error * error, 2 * error}
                                : sigmoid_loss(logit, target);
  return {term.loss / classes, term.slope / classes};
}

// One pair of a PairwiseLoss.
class RankedPair {
 public:
  LOCKSTEP_HOST_DEVICE RankedPair(const PairwiseLoss& k, int64_t pair) : k_(k), pair_(pair) {
    if (static_cast<const int32_t*>(k.labels.data)[pair] == padding_label) return;
    const int32_t* offsets = static_cast<const int32_t*>(k.offsets.data) + 2 * pair;
    first = offsets[0], second_ = offsets[1], end = offsets[2];
    is_padding_ = false;
  }

  // A token's part of the difference.
  LOCKSTEP_HOST_DEVICE double term(int token) const {
    const float loss = static_cast<const float*>(k_.token_losses.data)[token];
    return token < second_ ? -loss : loss;
  }

  // Given the sum of those. Of several threads that share the pair, one `reports`.
  LOCKSTEP_HOST_DEVICE void finish(double difference, bool reports, int own, int step) const {
    const float baseline = is_padding_ ? 0 : static_cast<const float*>(k_.baselines.data)[pair_];
    const float margin = k_.beta * (static_cast<float>(difference) - baseline);
    const LossAndSlope result = sigmoid_loss(margin, 1);
    if (reports) static_cast<float*>(k_.losses.data)[pair_] = is_padding_ ? 0 : result.loss;
    if (reports && k_.results.cols > 0) {
      float* results = static_cast<float*>(k_.results.data) + pair_ * PairwiseLoss::columns;
      results[PairwiseLoss::difference] = static_cast<float>(difference);
      results[PairwiseLoss::margin] = margin;
    }
    if (k_.grad_scale.cols == 0) return;
    const float grad = *static_cast<const float*>(k_.grad_scale.data) * k_.beta * result.slope;
    for (int token = first + own; token < end; token += step) {
      static_cast<float*>(k_.grads.data)[token] = token < second_ ? -grad : grad;
    }
  }

  int first = 0;  // of its tokens
  int end = 0;

 private:
  const PairwiseLoss& k_;
  int64_t pair_;
  int second_ = 0;
  bool is_padding_ = true;
};

}  // namespace lockstep::kernels
