#include "models/model_config.h"

#include <cmath>

#include "core/error.h"
#include "files/json.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

bool is_whole(const Json& value) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number == std::floor(number) && std::abs(number) <= 0x1p53;
}

}  // namespace

ModelConfig::ModelConfig(std::string_view json, std::string origin)
    : json_(std::make_shared<Json>(parse_json_object(json, origin))), origin_(std::move(origin)) {}

ModelConfig ModelConfig::load(const fs::path& folder) {
  const fs::path file = folder / "config.json";
  if (!is_file(file) && is_file(folder / "adapter_config.json")) {
    throw InputError("{}: it holds only an adapter; name the merged model", folder.string());
  }
  return {read_file(file, int64_t{16} << 20), file.string()};
}

ModelConfig ModelConfig::load(const fs::path& folder, const Deck& deck) {
  const std::string place = deck.where("model.config");
  // A lone file of weights can have its whole config in the deck.
  const bool is_lone =
      is_file(deck.model.from) && !is_file(folder / "config.json") && deck.model.config != "{}";
  ModelConfig config = folder.empty() || is_lone ? ModelConfig("{}", place) : load(folder);
  const Json overrides = parse_json_object(deck.model.config, place);
  for (auto item = overrides.begin(); item != overrides.end(); ++item) {
    config.edit()[item.key()] = *item;
    config.deck_places_[item.key()] = deck.where("model.config." + item.key());
  }
  return config;
}

bool ModelConfig::has(std::string_view key) const { return !member(*json_, key).is_null(); }

template <class Type>
Type ModelConfig::get(std::string_view key, std::optional<Type> fallback, std::string_view expected,
                      bool (*is_right)(const Json&)) const {
  const Json& value = member(*json_, key);
  if (is_right(value)) return value.get<Type>();
  if (!value.is_null()) {
    throw InputError("{}: expected {}, but found {}", where(key), expected,
                     excerpt(json_text(value)));
  }
  if (!fallback) throw InputError("{}: missing; expected {}", where(key), expected);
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

ModelConfig ModelConfig::section(std::string_view key) const {
  const auto is_object = [](const Json& json) { return json.is_object(); };
  return {json_text(get<Json>(key, Json::object(), "an object", is_object)), where(key)};
}

bool ModelConfig::empty() const { return json_->empty(); }

std::string ModelConfig::json(std::string_view key) const { return json_text(member(*json_, key)); }

std::string ModelConfig::where(std::string_view key) const {
  const auto found = deck_places_.find(key);
  return found != deck_places_.end() ? found->second : fmt::format("{}: {}", origin_, key);
}

Json& ModelConfig::edit() {
  if (json_.use_count() > 1) json_ = std::make_shared<Json>(*json_);
  return *json_;
}

void ModelConfig::set_integer(std::string_view key, int64_t value) { edit()[key] = value; }
void ModelConfig::set_text(std::string_view key, std::string_view value) { edit()[key] = value; }

void ModelConfig::set_json(std::string_view key, std::string_view json) {
  edit()[key] =
      member(parse_json_object(fmt::format(R"({{"value": {}}})", json), where(key)), "value");
}

void ModelConfig::erase(std::string_view key) { edit().erase(key); }

std::string ModelConfig::to_json() const { return json_text(*json_, 2) + "\n"; }

void ModelConfig::save(const fs::path& folder) const {
  write_file(folder / "config.json", to_json());
}

}  // namespace lockstep
