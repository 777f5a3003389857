#pragma once

#include <span>

#include "tasks/tally.h"

// Counting which classes were taken for which, and scikit-learn's measures of that.
namespace lockstep {

// The likeliest class, and each one's probability.
struct Guess {
  int32_t best = 0;
  std::vector<float> probabilities;

  explicit Guess(std::span<const float> logits);
};

void add_confusion(Tally& tally, int32_t right, int32_t guessed);
// Rows are the right classes. Of many, only the commonest are shown.
ScoreTable confusion_table(const Tally& tally, const std::vector<std::string>& names);

// For each class by its name: how often it was right, how often guessed, and how often both.
void add_match(Tally& tally, const std::string& name, bool is_right, bool is_guessed);

struct ClassCounts {
  double right = 0;
  double guessed = 0;
  double both = 0;

  double f1() const { return Ratio{2 * both, right + guessed}.value(); }
};

// Of those that occurred.
struct ClassScores : std::map<std::string, ClassCounts> {
  explicit ClassScores(const Tally& tally);

  ClassCounts total() const;
  double macro_f1() const;
  double matthews() const;  // where each example has one class
  ScoreTable table(const std::string& noun) const;
};

}  // namespace lockstep
