#pragma once

#include <map>
#include <string>
#include <vector>

#include "comm/fields.h"

// What an evaluation gathers, and what it concludes from that.
namespace lockstep {

struct Ratio {
  double sum = 0;
  double count = 0;

  void add(double more, double of = 1) {
    sum += more;
    count += of;
  }
  double value() const { return count > 0 ? sum / count : 0; }
};

// Named sums. They add up over micro-batches and ranks before any metric is worked out, so neither
// can change it.
struct Tally : std::map<std::string, Ratio> {
  static constexpr int64_t most_samples = 8;

  std::map<int64_t, std::vector<std::string>> samples;  // rows for people, by example

  Ratio of(const std::string& name) const { return contains(name) ? at(name) : Ratio{}; }
  Fields to_fields() const;
  void add(const Fields& other);
};

// For people.
struct ScoreTable {
  std::string title;
  std::vector<std::string> heading;
  std::vector<std::vector<std::string>> rows;
  bool holds_counts = false;  // after each row's name, so that a page can shade them
};

struct Scores {
  std::map<std::string, double> metrics;
  std::vector<ScoreTable> tables;
};

// Adds to rouge1, rouge2, rougeL and rougeLsum. Against several references, each takes its best.
void add_rouge(const std::vector<std::string>& summary, const std::vector<std::string>& references,
               Tally& tally);

}  // namespace lockstep
