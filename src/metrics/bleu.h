#pragma once

#include <array>
#include <span>
#include <string>

namespace lockstep {

// The counts behind sacrebleu's corpus BLEU with its defaults: words by the rules 13a, with their
// case, and exponential smoothing. Those of several texts add up.
struct Bleu {
  static constexpr int orders = 4;

  std::array<double, orders> matched{};
  std::array<double, orders> written{};
  double reference_words = 0;

  static Bleu of(std::string_view text, std::span<const std::string> references);
  double score() const;  // from 0 to 100
};

}  // namespace lockstep
