#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// YAML as it was written: scalars are still text, and a map keeps its order.
struct Yaml {
  enum class Kind { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string text;
  bool quoted = false;
  std::vector<Yaml> items;  // of a list or a map
  std::string key;          // in a map
  std::string place;        // of the key if there is one: "deck.yaml: line 7"
};

// One document of bounded size, without repeated keys. `name` starts the places and the errors;
// `with_lines` adds line numbers to them.
Yaml parse_yaml(std::string_view text, const std::string& name, bool with_lines);

// In double quotes, for YAML and JSON alike.
std::string quote(std::string_view text);

}  // namespace lockstep
