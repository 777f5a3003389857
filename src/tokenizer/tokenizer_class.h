#pragma once

#include "tokenizer/tokenizer_json.h"

namespace lockstep {

// By TokenRole.
using RoleSpellings = std::array<std::string_view, role_keys.size()>;

// transformers takes only the vocabulary from a tokenizer's files if it knows its class, which
// supplies the other steps. Published files often differ from it, and we follow transformers.
struct TokenizerClass {
  std::string_view name;
  // The model types that have it if the files name no class, and other classes that equal it.
  std::vector<std::string_view> model_types;
  std::vector<std::string_view> aliases;
  Subwords::Kind kind;
  std::string_view old_file;  // read if there is no tokenizer.json
  RoleSpellings roles;        // unless the files name others
  // Its steps as tokenizer.json would hold them, but for `model`, whose options it sets.
  // `character_maps` is a list of the files' own such normalizers.
  Json (*steps)(const Json& config, const Json& character_maps, Subwords& subwords);
  // Its own templates for a text and a pair, if it does not heed post_processor. A and B are the
  // texts, and b, e, c and s are bos, eos, cls and sep. Token types count up at each |.
  std::string_view single;
  std::string_view pair;
};

// The class that leaves every step to tokenizer.json.
constexpr const char* plain_class = "PreTrainedTokenizerFast";

std::span<const TokenizerClass> tokenizer_classes();
// Beside some models, transformers 5 takes this one whatever the files name. Empty for the others.
std::string_view class_imposed_by(std::string_view model_type);

}  // namespace lockstep
