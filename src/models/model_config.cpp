#include "models/model_config.h"

#include <cmath>
#include <set>

#include "core/error.h"
#include "files/json.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

// A classifier with 50,000 labels has half of each.
constexpr int64_t most_config_bytes = int64_t{8} << 20;
constexpr int64_t most_config_values = 200'000;

// The multimodal families. Their language models' types end in "_text".
constexpr std::array multimodal_types{"gemma3", "qwen3_5"};
// What such a config says of the whole model, and then what it says for both.
constexpr std::array outer_keys{"architectures", "auto_map",     "id2label",
                                "label2id",      "problem_type", "quantization_config"};
constexpr std::array common_keys{
    "bos_token_id", "dtype", "eos_token_id", "pad_token_id", "tie_word_embeddings", "torch_dtype"};

Json with_language_part(Json whole, Json part) {
  const auto lift = [&](const char* key) {
    whole.erase(key);
    if (part.contains(key)) whole[key] = part[key];
  };
  for (const char* key : common_keys) lift(key);
  for (const char* key : outer_keys) {
    lift(key);
    part.erase(key);
  }
  whole["text_config"] = std::move(part);
  return whole;
}

bool is_whole(const Json& value) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number == std::floor(number) && std::abs(number) <= 0x1p53;
}

}  // namespace

ModelConfig::ModelConfig(std::string_view json, std::string origin)
    : stored_(std::make_shared<Json>(parse_limited_json(json, origin, most_config_values))),
      origin_(std::move(origin)) {}

ModelConfig ModelConfig::read(const fs::path& file) {
  const ModelConfig config(read_file(file, most_config_bytes), file.string());
  const auto is_type = [&](const char* type) { return config.value("model_type") == type; };
  return std::ranges::any_of(multimodal_types, is_type) ? config.language_part() : config;
}

ModelConfig ModelConfig::language_part() const {
  Json part = *section("text_config").stored_;
  part["model_type"] = text("model_type") + "_text";
  for (const char* key : outer_keys) {
    if (has(key)) part[key] = value(key);
  }
  for (const std::string key : common_keys) {
    const bool keeps_own = key.ends_with("_id") && !member(part, key).is_null();
    if (has(key) && !keeps_own) part[key] = value(key);
  }
  ModelConfig config(std::make_shared<Json>(std::move(part)), where("text_config"));
  config.whole_ = stored_;
  return config;
}

ModelConfig ModelConfig::load(const fs::path& folder, const Deck& deck) {
  // A lone file of weights can have its whole config in the deck.
  const bool is_lone =
      is_file(deck.model.from) && !is_file(folder / "config.json") && deck.model.config != "{}";
  return (folder.empty() || is_lone ? ModelConfig("{}", deck.where("model.config")) : load(folder))
      .with_overrides(deck);
}

ModelConfig ModelConfig::with_overrides(const Deck& deck) const {
  ModelConfig config = *this;
  const Json overrides = parse_json_object(deck.model.config, deck.where("model.config"));
  for (auto item = overrides.begin(); item != overrides.end(); ++item) {
    item->is_null() ? config.erase(item.key()) : config.set(item.key(), *item);
    config.deck_places_[item.key()] = deck.where("model.config." + item.key());
  }
  return config;
}

ModelConfig ModelConfig::stored() const { return {stored_, origin_}; }

const Json& ModelConfig::value(std::string_view key) const {
  static const Json null;
  const auto edit = edits_.find(key);
  if (edit == edits_.end()) return member(*stored_, key);
  return edit->second ? *edit->second : null;
}

bool ModelConfig::has(std::string_view key) const { return !value(key).is_null(); }

bool ModelConfig::is_null(std::string_view key) const {
  const auto edit = edits_.find(key);
  const bool is_there = edit != edits_.end() ? edit->second != nullptr : stored_->contains(key);
  return !has(key) && (is_there || is_from_deck(key));
}

std::vector<std::string> ModelConfig::keys() const {
  std::set<std::string_view> all;
  for (auto item = stored_->begin(); item != stored_->end(); ++item) all.insert(item.key());
  for (const auto& edit : edits_) all.insert(edit.first);
  std::erase_if(all, [&](std::string_view key) { return !has(key); });
  return {all.begin(), all.end()};
}

void ModelConfig::refuse(std::string_view key, std::string_view expected) const {
  if (!has(key)) throw InputError("{}: missing; expected {}", where(key), expected);
  throw InputError("{}: expected {}, but found {}", where(key), expected, excerpt(json(key)));
}

template <class Type>
Type ModelConfig::get(std::string_view key, std::optional<Type> fallback, std::string_view expected,
                      bool (*is_right)(const Json&)) const {
  if (is_right(value(key))) return value(key).get<Type>();
  if (has(key) || !fallback) refuse(key, expected);
  return *fallback;
}

int64_t ModelConfig::integer(std::string_view key, std::optional<int64_t> fallback) const {
  return get(key, fallback, "a whole number", is_whole);
}

double ModelConfig::number(std::string_view key, std::optional<double> fallback) const {
  return get(key, fallback, "a number", [](const Json& json) { return json.is_number(); });
}

bool ModelConfig::flag(std::string_view key, std::optional<bool> fallback) const {
  return get(key, fallback, "true or false", [](const Json& json) { return json.is_boolean(); });
}

std::string ModelConfig::text(std::string_view key, std::optional<std::string> fallback) const {
  return get(key, std::move(fallback), "a name", [](const Json& json) { return json.is_string(); });
}

std::vector<int32_t> ModelConfig::ids(std::string_view key) const {
  std::vector<int32_t> ids;
  for (const Json& id : value(key)) {
    if (value(key).is_object() || !is_whole(id) || std::abs(id.get<double>()) > INT32_MAX) {
      refuse(key, "a token id or a list of them");
    }
    ids.push_back(id.get<int32_t>());
  }
  return ids;
}

ModelConfig ModelConfig::section(std::string_view key) const {
  if (!has(key)) return {"{}", where(key)};
  if (!value(key).is_object()) refuse(key, "an object");
  return {Shared(edits_.contains(key) ? edits_.find(key)->second : stored_, &value(key)),
          where(key)};
}

std::string ModelConfig::json(std::string_view key) const { return json_text(value(key)); }

bool ModelConfig::allows(std::string_view key, std::string_view json) const {
  return !has(key) || value(key) == Json::parse(json);
}

std::string ModelConfig::where(std::string_view key) const {
  const auto found = deck_places_.find(key);
  if (found != deck_places_.end()) return found->second;
  return fmt::format("{}: {}", origin_, key.size() > 80 ? excerpt(key) : on_one_line(key));
}

void ModelConfig::set(std::string_view key, Json value) {
  edits_[std::string(key)] = std::make_shared<Json>(std::move(value));
}

void ModelConfig::set_integer(std::string_view key, int64_t value) { set(key, value); }
void ModelConfig::set_text(std::string_view key, std::string_view value) { set(key, value); }
void ModelConfig::set_json(std::string_view key, std::string_view json) {
  set(key, Json::parse(json));
}
void ModelConfig::erase(std::string_view key) { edits_[std::string(key)] = nullptr; }

std::string ModelConfig::to_json() const {
  Json all = *stored_;
  for (const auto& [key, edit] : edits_) {
    all.erase(key);
    if (edit) all[key] = *edit;
  }
  return json_text(whole_ ? with_language_part(*whole_, all) : all, 2) + "\n";
}

void ModelConfig::save(const fs::path& folder) const {
  write_file(folder / "config.json", to_json());
}

}  // namespace lockstep
