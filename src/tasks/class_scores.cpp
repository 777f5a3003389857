#include "tasks/class_scores.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep {
namespace {

constexpr size_t most_in_matrix = 24;
constexpr size_t most_in_list = 200;
constexpr std::string_view right_prefix = "right ";
constexpr std::string_view guessed_prefix = "guessed ";
constexpr std::string_view confusion_prefix = "confusion ";

// The `most` places with the greatest counts, in their order.
std::vector<size_t> commonest(const std::vector<double>& counts, size_t most) {
  std::vector<size_t> places(counts.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::stable_sort(places, std::greater{}, [&](size_t place) { return counts[place]; });
  places.resize(std::min(most, places.size()));
  std::ranges::sort(places);
  return places;
}

std::string note_on(size_t shown, size_t all) {
  return shown < all ? fmt::format(", the commonest {} of {}", shown, all) : "";
}

}  // namespace

Guess::Guess(std::span<const float> logits)
    : best(static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin())) {
  double total = 0;
  for (const float logit : logits) {
    total += probabilities.emplace_back(std::exp(logit - logits[best]));
  }
  for (float& probability : probabilities) probability /= static_cast<float>(total);
}

void add_confusion(Tally& tally, int32_t right, int32_t guessed) {
  tally[fmt::format("{}{} {}", confusion_prefix, right, guessed)].add(1);
}

ScoreTable confusion_table(const Tally& tally, const std::vector<std::string>& names) {
  std::vector<double> counts(names.size());
  for (const auto& [key, ratio] : tally) {
    if (!key.starts_with(confusion_prefix)) continue;
    counts.at(std::stoul(key.substr(confusion_prefix.size()))) += ratio.sum;
  }
  const std::vector<size_t> shown = commonest(counts, most_in_matrix);
  ScoreTable table{.title = "Confusion matrix" + note_on(shown.size(), names.size()),
                   .heading = {"right \\ predicted"},
                   .holds_counts = true};
  for (const size_t right : shown) {
    table.heading.push_back(names[right]);
    std::vector<std::string>& row = table.rows.emplace_back(1, names[right]);
    for (const size_t guessed : shown) {
      const Ratio cell = tally.of(fmt::format("{}{} {}", confusion_prefix, right, guessed));
      row.push_back(fmt::format("{:.0f}", cell.sum));
    }
  }
  return table;
}

void add_match(Tally& tally, const std::string& name, bool is_right, bool is_guessed) {
  if (is_right) tally[std::string(right_prefix) + name].add(is_guessed ? 1 : 0);
  if (is_guessed) tally[std::string(guessed_prefix) + name].add(1);
}

ClassScores::ClassScores(const Tally& tally) {
  for (const auto& [key, ratio] : tally) {
    if (key.starts_with(guessed_prefix))
      (*this)[key.substr(guessed_prefix.size())].guessed = ratio.count;
    if (!key.starts_with(right_prefix)) continue;
    ClassCounts& counts = (*this)[key.substr(right_prefix.size())];
    counts.right = ratio.count;
    counts.both = ratio.sum;
  }
}

ClassCounts ClassScores::total() const {
  ClassCounts sum;
  for (const auto& [name, one] : *this) {
    sum = {sum.right + one.right, sum.guessed + one.guessed, sum.both + one.both};
  }
  return sum;
}

double ClassScores::macro_f1() const {
  Ratio mean;
  for (const auto& [name, counts] : *this) mean.add(counts.f1());
  return mean.value();
}

double ClassScores::matthews() const {
  const double examples = total().right;
  double covariance = total().both * examples;
  double right_spread = examples * examples, guessed_spread = right_spread;
  for (const auto& [name, one] : *this) {
    covariance -= one.right * one.guessed;
    right_spread -= one.right * one.right;
    guessed_spread -= one.guessed * one.guessed;
  }
  return Ratio{covariance, std::sqrt(right_spread * guessed_spread)}.value();
}

ScoreTable ClassScores::table(const std::string& noun) const {
  const std::vector<std::pair<std::string, ClassCounts>> all(begin(), end());
  std::vector<double> counts;
  counts.reserve(all.size());
  for (const auto& [name, one] : all) counts.push_back(one.right);
  const std::vector<size_t> shown = commonest(counts, most_in_list);
  ScoreTable table{"Scores by " + noun + note_on(shown.size(), all.size()),
                   {noun, "precision", "recall", "f1", "support"}};
  for (const size_t place : shown) {
    const auto& [name, one] = all[place];
    table.rows.push_back({name, fmt::format("{:.4f}", Ratio{one.both, one.guessed}.value()),
                          fmt::format("{:.4f}", Ratio{one.both, one.right}.value()),
                          fmt::format("{:.4f}", one.f1()), fmt::format("{:.0f}", one.right)});
  }
  return table;
}

}  // namespace lockstep
