#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

inline constexpr int32_t no_label = -100;

// What a task makes of a record, and gets back from a shard. A list that its task has no use for,
// or that a hand-written shard lacks, is empty. It may have no tokens.
struct Example {
  std::vector<int32_t> tokens;
  std::vector<int32_t> labels;    // as long as `tokens`; not shifted
  std::vector<int32_t> type_ids;  // as long as `tokens`

  // For an encoder and a decoder: `tokens` holds passages of these lengths end to end, and each
  // target is a right answer with its end token.
  std::vector<int32_t> passages;
  std::vector<std::vector<int32_t>> targets;

  // Text for metrics: the sentences to choose from, and the right summaries or answers.
  std::vector<std::string> sentences;
  std::vector<std::string> references;

  bool operator==(const Example&) const = default;
};

}  // namespace lockstep
