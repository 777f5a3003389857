#include "tasks/tally.h"

#include <fmt/format.h>

#include "core/strings.h"
#include "metrics/rouge.h"

namespace lockstep {

Fields Tally::to_fields() const {
  Fields sums, rows;
  for (const auto& [name, ratio] : *this) {
    sums.insert(sums.end(), {name, fmt::to_string(ratio.sum), fmt::to_string(ratio.count)});
  }
  for (const auto& [example, cells] : samples) {
    rows.insert(rows.end(), {fmt::to_string(example), pack(cells)});
  }
  return {pack(sums), pack(rows)};
}

void Tally::add(const Fields& other) {
  const Fields sums = unpack(other.at(0)), rows = unpack(other.at(1));
  const auto number = [](const std::string& text) { return std::strtod(text.c_str(), nullptr); };
  for (size_t i = 0; i < sums.size(); i += 3) {
    (*this)[sums[i]].add(number(sums[i + 1]), number(sums[i + 2]));
  }
  for (size_t i = 0; i < rows.size(); i += 2) samples[std::stoll(rows[i])] = unpack(rows[i + 1]);
}

void add_rouge(const std::vector<std::string>& summary, const std::vector<std::string>& references,
               Tally& tally) {
  Rouge best;
  for (const std::string& reference : references) {
    const Rouge score = rouge(summary, trimmed_parts(reference, "\n", " \t\r"));
    best = {std::max(best.one, score.one), std::max(best.two, score.two), std::max(best.l, score.l),
            std::max(best.l_sum, score.l_sum)};
  }
  tally["rouge1"].add(best.one);
  tally["rouge2"].add(best.two);
  tally["rougeL"].add(best.l);
  tally["rougeLsum"].add(best.l_sum);
}

}  // namespace lockstep
