#pragma once

#include "models/model.h"

namespace lockstep {

// Each token sees its whole sequence, and has a type.
class Encoder : public Model {
 public:
  // What the family's published models expect of their input.
  struct Customs {
    // RoBERTa's padding token has its own id as its position, and the others count on from there.
    std::optional<int32_t> positions_after;
    std::vector<int32_t> special_tokens;  // for want of a tokenizer; the mask comes last
  };
  virtual Customs customs() const = 0;

  // [wanted rows, width]
  virtual Value states(Graph& graph, const Text& text, const ops::Selection& wanted) const = 0;
  // One score for each row.
  virtual Head scoring_head(Graph& graph, Value states) const = 0;
};

}  // namespace lockstep
