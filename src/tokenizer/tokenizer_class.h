#pragma once

#include "tokenizer/tokenizer_json.h"

namespace lockstep {

// transformers takes only the vocabulary from a tokenizer's files if it knows its class, which
// supplies the other steps. Published files often differ from it, and we follow transformers.
struct TokenizerClass {
  std::string_view name;
  std::vector<std::string_view> model_types;  // that have it if the files name no class
  Subwords::Kind kind;
  std::string_view old_file;                             // read if there is no tokenizer.json
  std::array<std::string_view, role_keys.size()> roles;  // unless the files name others
  // Sets the normalizers, which come with the files' character map, and the splitters.
  void (*set_steps)(Pipeline&, const Json& config);
};

std::span<const TokenizerClass> tokenizer_classes();

}  // namespace lockstep
