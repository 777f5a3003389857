#pragma once

#include "data/records/format.h"

// The files that dialogues come in.
namespace lockstep {

struct Turn {
  std::string text;
  bool is_taught = true;  // false at a weight of 0
};
using Dialogue = std::vector<Turn>;

// A row of TSV can give several dialogues, one for each of its replies.
std::vector<Format> dialogue_formats(const std::function<void(const Dialogue&, Yield&)>& convert);
// Whether the first of these files, folders or globs is raw, and in a format other than DialoGPT's.
bool holds_whole_dialogues(const std::vector<std::string>& sources, const std::string& format);

// The turns that `predict` is to answer.
std::vector<std::string> history_in(const Record& prompt);

}  // namespace lockstep
