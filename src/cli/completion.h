#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

namespace lockstep::cli {

struct CommandWords {
  std::set<std::string> options;
  bool takes_deck = false;
};
using Commands = std::map<std::string, CommandWords>;

// What the last word of a command line could become. None means that the shell should offer files.
std::vector<std::string> completions(const Commands& commands, const std::string& line);

}  // namespace lockstep::cli
