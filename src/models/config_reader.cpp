#include "models/config_reader.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "files/json.h"
#include "files/utf8.h"
#include "models/harmless_keys.h"

namespace lockstep {
namespace {

constexpr int64_t largest_size = int64_t{1} << 24;
constexpr int64_t most_layers = 1024;
constexpr int64_t largest_head = 256;

}  // namespace

std::string real_json(double value) {
  return fmt::format("{}{}", value, value == std::floor(value) && value < 1e15 ? ".0" : "");
}

HeadKind head_of_class(const ModelConfig& config) {
  const std::string name = config.json("architectures");
  if (name.find("ForSequenceClassification") != std::string::npos) return HeadKind::sequence_labels;
  if (name.find("ForTokenClassification") == std::string::npos) return HeadKind::words;
  return config.section("id2label").keys().size() == 1 ? HeadKind::scores : HeadKind::token_labels;
}

int64_t ConfigReader::classes() {
  if (!has_labels(head_)) return 1;
  for (const char* key : {"label2id", "problem_type"}) ignore(key);
  options_["problem_type"] = config_.json("problem_type");
  return std::ssize(section("id2label").keys());
}

void ConfigReader::use(const std::string& key, const std::string& json) {
  known_.insert(key);
  options_[key] = json;
  config_.set_json(key, json);
}

int64_t ConfigReader::layers(const std::string& key, int64_t fallback, const std::string& alias) {
  const int64_t count = size(key, fallback, alias);
  if (count > most_layers)
    throw InputError("{}: {} is more than {}", where(key), count, most_layers);
  return count;
}

int64_t ConfigReader::size(const std::string& key, int64_t fallback, const std::string& alias) {
  ignore(alias);
  const bool is_overridden =
      config_.is_from_deck(key) && !config_.is_from_deck(alias) && !keeps_first_edition();
  const std::string& given = config_.has(alias) && !is_overridden ? alias : key;
  const int64_t value = config_.integer(given, fallback);
  if (value < 1 || value > largest_size) {
    throw InputError("{}: {} is not between 1 and {}", where(given), value, largest_size);
  }
  config_.erase(alias);
  use(key, fmt::format("{}", value));
  return value;
}

int ConfigReader::size_above(const std::string& key, int fallback, int bound) {
  const int64_t value = size(key, fallback);
  if (value <= bound) throw InputError("{}: {} is not above {}", where(key), value, bound);
  return static_cast<int>(value);
}

float ConfigReader::positive(const std::string& key, double fallback) {
  const double value = config_.number(key, fallback);
  if (value <= 0) throw InputError("{}: {} is not above 0", where(key), value);
  use(key, real_json(value));
  return static_cast<float>(value);
}

double ConfigReader::at_least_zero(const std::string& key, double fallback) {
  const double value = config_.number(key, fallback);
  if (value < 0) throw InputError("{}: {} is below 0", where(key), value);
  use(key, real_json(value));
  return value;
}

int64_t ConfigReader::size_or_none(const std::string& key, int64_t fallback) {
  if (config_.has(key) || (fallback > 0 && !config_.is_null(key))) return size(key, fallback);
  use(key, "null");
  return 0;
}

std::vector<bool> ConfigReader::layer_types(int64_t layers, const std::string& other,
                                            const std::string& key, int64_t fallback, int phase) {
  const std::string list = "layer_types", full = "full_attention";
  const int64_t period = size(key, fallback);
  Json types = config_.value(list);
  if (types.is_null() || (config_.is_from_deck(key) && !config_.is_from_deck(list))) {
    types = Json::array();
    for (int64_t i = 0; i < layers; ++i) types.push_back((i + phase) % period == 0 ? full : other);
  }
  // The deck may leave the last layers out.
  if (!types.is_array() || std::ssize(types) < layers ||
      (std::ssize(types) > layers && !config_.is_from_deck("num_hidden_layers"))) {
    throw InputError("{}: expected a list with a type for each of the {} layers", where(list),
                     layers);
  }
  types.erase(types.begin() + layers, types.end());
  std::vector<bool> is_other;
  for (const Json& type : types) {
    is_other.push_back(type == other);
    if (type == other || type == full) continue;
    throw InputError("{}: {} is not implemented; these are: {}, {}", where(list),
                     excerpt(json_text(type)), full, other);
  }
  use(list, json_text(types));
  return is_other;
}

// The override is a matter of this run, so the exported model keeps its own rates.
float ConfigReader::dropout(const std::string& key, double fallback) {
  const double rate = config_.number(key, fallback);
  if (rate < 0 || static_cast<float>(rate) >= 1) {
    throw InputError("{}: {} is not at least 0 and below 1", where(key), rate);
  }
  use(key, real_json(rate));
  return static_cast<float>(dropout_.value_or(rate));
}

bool ConfigReader::flag(const std::string& key, bool fallback) {
  const bool value = config_.flag(key, fallback);
  use(key, fmt::format("{}", value));
  return value;
}

std::string ConfigReader::choice(const std::string& key, const std::vector<std::string>& choices) {
  std::string name = config_.text(key, choices.front());
  if (std::ranges::count(choices, name) == 0) {
    throw InputError("{}: {} is not implemented; these are: {}", where(key), name,
                     fmt::join(choices, ", "));
  }
  use(key, '"' + name + '"');
  return name;
}

int32_t ConfigReader::token(const std::string& key, int32_t fallback, int64_t vocabulary) {
  const int64_t id = config_.integer(key, fallback);
  if (id < 0 || id >= vocabulary) {
    throw InputError("{}: {} is outside the vocabulary of {}", where(key), id, vocabulary);
  }
  use(key, fmt::format("{}", id));
  return static_cast<int32_t>(id);
}

std::vector<int32_t> ConfigReader::numbers(const std::string& key) {
  std::vector<int32_t> list = config_.ids(key);
  use(key, json_text(list));
  return list;
}

kernels::Nonlinearity ConfigReader::nonlinearity(const std::string& key,
                                                 const std::string& fallback) {
  using enum kernels::Nonlinearity;
  const std::map<std::string, kernels::Nonlinearity> functions{
      {"gelu", gelu_erf},      {"gelu_fast", gelu_tanh},
      {"gelu_new", gelu_tanh}, {"gelu_pytorch_tanh", gelu_tanh},
      {"relu", relu},          {"silu", silu},
      {"swish", silu}};
  const std::string name = config_.text(key, fallback);
  const kernels::Nonlinearity function = pick(key, name, functions);
  use(key, '"' + name + '"');
  return function;
}

int64_t ConfigReader::head_size(const std::string& key, int64_t heads, int64_t width) const {
  if (width % heads != 0) {
    throw InputError("{}: {} heads do not divide the width, {}", where(key), heads, width);
  }
  if (width / heads > largest_head) {
    throw InputError("{}: heads of size {} are not implemented; the limit is {}", where(key),
                     width / heads, largest_head);
  }
  return width / heads;
}

int32_t ConfigReader::padding_id(int64_t vocabulary, int32_t fallback) {
  const std::string key = "pad_token_id";
  if (!config_.has(key)) return fallback < vocabulary ? fallback : -1;
  const int64_t id = config_.integer(key);
  if (id < -vocabulary || id >= vocabulary) {
    throw InputError("{}: {} is outside the vocabulary of {}", where(key), id, vocabulary);
  }
  use(key, fmt::format("{}", id));
  return static_cast<int32_t>(id < 0 ? id + vocabulary : id);
}

ModelConfig ConfigReader::section(const std::string& key) {
  ignore(key);
  options_[key] = config_.json(key);
  return config_.section(key);
}

void ConfigReader::require(const std::string& key, const std::string& json) {
  ignore(key);
  const std::string found = config_.json(key);
  std::string list = "[" + json;
  while (list.size() + 1 < found.size()) list += "," + json;
  if (config_.allows(key, json) || found == list + "]") return;
  throw InputError("{}: {} is not implemented; only {} is", where(key),
                   found.size() > 80 ? excerpt(found) : on_one_line(found), json);
}

void ConfigReader::rewrite(const std::string& key, const std::string& json) {
  ignore(key);
  json == "null" ? config_.erase(key) : config_.set_json(key, json);
}

void ConfigReader::refuse(const std::string& key) {
  ignore(key);
  if (config_.flag(key, false)) throw InputError("{}: true is not implemented", where(key));
}

void ConfigReader::refuse_unknown_keys() const {
  for (const std::string& key : config_.keys()) {
    if (known_.contains(key)) continue;
    if (config_.is_from_deck(key)) {
      throw InputError("{}: {} has no such option, or Lockstep does not implement it", where(key),
                       model_type());
    }
    if (keeps_first_edition() || is_harmless(config_, key)) continue;
    throw InputError(
        "{}: {}; to go on without it, set the key to null in model.config", where(key),
        key == "auto_map"
            ? "the model brings code of its own, which Lockstep cannot run"
            : fmt::format("Lockstep does not implement this for {}, and it may change what the "
                          "model computes",
                          model_type()));
  }
}

void ConfigReader::finish(const std::string& family, const char* with_words) {
  // The tensors of bitsandbytes describe themselves, and exports are never quantised.
  if (const ModelConfig packing = config_.section("quantization_config"); !packing.keys().empty()) {
    if (!packing.allows("quant_method", R"("bitsandbytes")") ||
        packing.value("load_in_4bit") != true) {
      throw InputError("{}: of quantised models, only bitsandbytes' 4 bits are implemented",
                       where("quantization_config"));
    }
  }
  config_.erase("quantization_config");
  refuse_unknown_keys();
  // The export needs these.
  config_.ids("eos_token_id");
  for (const char* key : {"bos_token_id", "pad_token_id"}) config_.integer(key, 0);
  config_.set_json("architectures",
                   fmt::format(R"(["{}{}"])", family,
                               head_ == HeadKind::words             ? with_words
                               : head_ == HeadKind::sequence_labels ? "ForSequenceClassification"
                                                                    : "ForTokenClassification"));
  if (head_ == HeadKind::scores) {
    for (const char* key : {"num_labels", "_num_labels", "problem_type"}) config_.erase(key);
    config_.set_json("id2label", R"({"0": "chosen"})");
    config_.set_json("label2id", R"({"chosen": 0})");
  }
  config_.erase("torch_dtype");
  config_.set_text("dtype", "float32");
}

}  // namespace lockstep
