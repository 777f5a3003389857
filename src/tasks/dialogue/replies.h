#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tasks/dialogue/formats.h"

// DialoGPT's records: a context, with EOS between its turns, and replies to it.
namespace lockstep {

inline constexpr std::string_view end_of_utterance = "__eou__";

// Trimmed, and without the empty ones.
std::vector<std::string> turns_between(std::string_view text, std::string_view separator);
// Of a text with separators, or of a list.
std::vector<std::string> turns_in_cell(const Field& cell);
// The cells of a row, or the two fields of an object.
std::vector<Field> context_and_replies(const Record& record);

// Which turns start with a weight, as in "0.0 hi there".
enum class Weights {
  none,
  all,
  any,  // that start with a number, as in the first edition
};
// Whether a file with these first records is meant to have weights.
bool has_weights(const std::vector<Record>& records);

Dialogue context_in(const Record& record, Weights weights);
// One for each reply. The context's own turns are taught with the first only.
std::vector<Dialogue> dialogues_in(const Record& record, Weights weights);

}  // namespace lockstep
