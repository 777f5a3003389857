#pragma once

#include "models/model.h"

namespace lockstep {

// Each token sees its whole sequence.
class Encoder : public Backbone {
 public:
  // Those of the family's published models, for want of a tokenizer. The mask comes last.
  virtual std::vector<int32_t> special_tokens() const = 0;

  int64_t summary_token(std::span<const int32_t> /*tokens*/) const override { return 0; }

 protected:
  // With the name that it has in a model that was saved without a head, which has no prefix.
  static std::vector<std::string> with_bare_names(std::vector<std::string> names,
                                                  const std::string& body) {
    for (const std::string& name : std::vector(names)) {
      if (name.starts_with(body)) names.push_back(name.substr(body.size()));
    }
    return names;
  }
  static std::vector<int32_t> word_piece_specials(int64_t vocabulary) {
    const auto last = static_cast<int32_t>(vocabulary - 1);
    return last > 103 ? std::vector{0, 100, 101, 102, 103} : std::vector{0, last};
  }
};

}  // namespace lockstep
