#pragma once

#include "models/model.h"

namespace lockstep {

// Each token sees its whole sequence.
class Encoder : public Backbone {
 public:
  // Those of the family's published models, for want of a tokenizer. The mask comes last.
  virtual std::vector<int32_t> special_tokens() const = 0;

  int64_t summary_token(std::span<const int32_t> /*tokens*/) const override { return 0; }
};

}  // namespace lockstep
