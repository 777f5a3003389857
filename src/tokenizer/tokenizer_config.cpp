#include "tokenizer/tokenizer_config.h"

#include <algorithm>

#include "core/error.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

constexpr std::array special_lists{"extra_special_tokens", "additional_special_tokens"};
constexpr const char* named_specials = "model_specific_special_tokens";

bool names_token(const std::string& key, const Json& value) {
  return key.ends_with("_token") && !content_of(value).empty();
}

bool is_plain_class(std::string_view name) {
  return name == "PreTrainedTokenizer" || name == "TokenizersBackend" || name == "BloomTokenizer";
}

const TokenizerClass* find_class(std::string_view name_or_type, bool first_edition) {
  if (name_or_type == "DistilBertTokenizer") name_or_type = "BertTokenizer";
  if (first_edition && name_or_type == "GPTNeoXTokenizer") return nullptr;
  for (const TokenizerClass& known : tokenizer_classes()) {
    if (name_or_type == known.name || std::ranges::count(known.model_types, name_or_type) > 0 ||
        (!first_edition && std::ranges::count(known.aliases, name_or_type) > 0)) {
      return &known;
    }
  }
  return nullptr;
}

// In transformers the map overrides the config, unless that lists the added tokens itself.
void add_special_map(const Json& map, bool first_edition, Json& settings) {
  const bool counts = !settings.contains("added_tokens_decoder");
  for (auto item = map.begin(); item != map.end(); ++item) {
    const std::string& key = item.key();
    const bool is_list = std::ranges::count(special_lists, key) > 0;
    if (!is_list && !names_token(key, *item)) continue;
    if (first_edition ? !member(settings, key).is_null() : !counts) continue;
    if (item->is_array() && member(settings, key).is_array()) {
      settings[key].insert(settings[key].end(), item->begin(), item->end());
    } else {
      settings[key] = *item;
    }
  }
}

void check_types(const Json& settings, const std::string& file) {
  const auto expect = [&](const char* key, bool holds, const char* what) {
    const Json& value = member(settings, key);
    if (holds || value.is_null()) return;
    throw InputError("{}: {}: expected {}, but found {}", file, key, what,
                     excerpt(json_text(value)));
  };
  for (const char* key : {"add_bos_token", "add_prefix_space", "do_lower_case", "legacy",
                          "split_special_tokens", "strip_accents", "tokenize_chinese_chars"}) {
    expect(key, member(settings, key).is_boolean(), "true or false");
  }
  for (const char* key : role_keys) {
    const Json& token = member(settings, key);
    expect(key, token.is_string() || !content_of(token).empty(), "a token");
  }
  for (const char* key : special_lists)
    expect(key, member(settings, key).is_structured(), "a list");
  expect("added_tokens_decoder", member(settings, "added_tokens_decoder").is_object(),
         "tokens by id");
  expect("tokenizer_class", member(settings, "tokenizer_class").is_string(), "a name");
}

void refuse_other_settings(const TokenizerConfig& config) {
  const auto setting = [&](const char* key) -> const Json& { return member(config.settings, key); };
  const auto refuse_if = [&](const char* key, bool acts) {
    if (acts) refuse_option(config.file, key, setting(key));
  };
  const Json& code = setting("auto_map");
  if (code.is_array() || !member(code, "AutoTokenizer").is_null()) {
    throw InputError(
        "{}: auto_map: the tokenizer is Python code, which Lockstep does not run; if {} "
        "describes it, remove auto_map and set tokenizer_class to {}",
        config.file, whole_file, plain_class);
  }
  if (config.known_class == nullptr && !config.class_name.empty() &&
      !is_plain_class(config.class_name)) {
    throw InputError(
        "{}: tokenizer_class: {} is not implemented; if {} describes it, set the class to {}",
        config.file, excerpt(config.class_name), whole_file, plain_class);
  }
  // Each of these would put something else in the place of the folder's files.
  for (const char* key : {"fast_tokenizer_files", "gguf_file", "init_inputs", "merges", "vocab"}) {
    refuse_if(key, !setting(key).empty());
  }
  refuse_if("sanitize_control_tokens", setting("sanitize_control_tokens") == true);
  refuse_if("sp_model_kwargs", flag_of(setting("sp_model_kwargs"), "enable_sampling"));
  const bool is_mistral =
      config.model_type.ends_with("tral") || config.model_type.ends_with("tral3");
  refuse_if("fix_mistral_regex", is_mistral && setting("fix_mistral_regex") == true);
  // Only one of transformers 4 and 5 follows each of these, so no ids would be right for both.
  const std::string_view name = config.known_class != nullptr ? config.known_class->name : "";
  if (name == "BertTokenizer") {
    refuse_if("do_basic_tokenize", setting("do_basic_tokenize") == false);
    refuse_if("never_split", !setting("never_split").empty());
  } else if (name == "XLNetTokenizer") {
    refuse_if("keep_accents", setting("keep_accents") == true);
    refuse_if("remove_space", setting("remove_space") == false);
    refuse_if("unk_id", !setting("unk_id").is_null() && setting("unk_id") != 0);
  } else if (name == "XLMRobertaTokenizer") {
    refuse_if("add_prefix_space", config.settings.value("add_prefix_space", Json(true)).is_null());
  }
}

}  // namespace

Json optional_json(const fs::path& file) {
  return is_file(file) ? read_tokenizer_file(file) : Json::object();
}

TokenizerConfig::TokenizerConfig(const fs::path& folder, bool first_edition)
    : file(folder / config_file), settings(optional_json(file)) {
  add_special_map(optional_json(folder / "special_tokens_map.json"), first_edition, settings);
  const Json model = optional_json(folder / "config.json");
  model_type = string_of(member(model, "model_type"));
  class_name = string_of(member(settings, "tokenizer_class"));
  if (class_name.empty()) class_name = string_of(member(model, "tokenizer_class"));
  const std::string_view imposed = class_imposed_by(model_type);
  const bool keeps_own = first_edition || member(settings, "trust_remote_code") == true;
  if (!imposed.empty() && !keeps_own && is_file(folder / whole_file)) class_name = imposed;
  if (class_name.ends_with("Fast")) class_name.resize(class_name.size() - 4);
  known_class = find_class(class_name.empty() ? model_type : class_name, first_edition);
  if (first_edition) {
    // It took null for the class's usual token, and knew only the roles and the lists.
    for (auto item = settings.begin(); item != settings.end();) {
      const bool is_role = std::ranges::count(role_keys, item.key()) > 0;
      const bool is_unread = is_role ? content_of(*item).empty() : names_token(item.key(), *item);
      item = is_unread ? settings.erase(item) : std::next(item);
    }
    for (const char* key : {"split_special_tokens", "trust_remote_code", named_specials}) {
      settings.erase(key);
    }
    return;
  }
  check_types(settings, file);
  refuse_other_settings(*this);
}

std::vector<Json> TokenizerConfig::other_special_tokens() const {
  std::vector<Json> tokens;
  for (auto item = settings.begin(); item != settings.end(); ++item) {
    const bool is_role = std::ranges::count(role_keys, item.key()) > 0;
    if (!is_role && names_token(item.key(), *item)) tokens.push_back(*item);
  }
  // Beside other named tokens, transformers passes over this key.
  if (tokens.empty() && !member(settings, special_lists[0]).is_object()) {
    for (const Json& token : member(settings, named_specials)) tokens.push_back(token);
  }
  for (const char* key : special_lists) {
    for (const auto& item : member(settings, key).items()) tokens.push_back(item.value());
  }
  return tokens;
}

}  // namespace lockstep
