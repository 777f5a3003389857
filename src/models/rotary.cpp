// Rotary positions: Su et al., "RoFormer: Enhanced Transformer with Rotary Position Embedding",
// 2021.
#include "models/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "core/error.h"
#include "files/json.h"

namespace lockstep {
namespace {

constexpr const char* first_context = "original_max_position_embeddings";
constexpr const char* turned_share = "partial_rotary_factor";

double above(double floor, const ModelConfig& rope, const char* key,
             std::optional<double> fallback = {}) {
  const double value = rope.number(key, fallback);
  if (value <= floor) throw InputError("{}: {} is not above {}", rope.where(key), value, floor);
  return value;
}

// Llama 3 stretches the waves that were long for its first context, and leaves the short ones.
void stretch_long_waves(std::vector<float>& frequencies, const ModelConfig& rope,
                        double positions) {
  const double factor = above(0, rope, "factor");
  const double few = above(0, rope, "low_freq_factor");
  const double many = above(few, rope, "high_freq_factor");
  const double context = above(0, rope, first_context, positions);
  for (float& frequency : frequencies) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - few) / (many - few), 0.0, 1.0);
    frequency = static_cast<float>(frequency * std::lerp(1 / factor, 1.0, kept));
  }
}

// Peng et al., "YaRN: Efficient Context Window Extension of Large Language Models", 2023. It blends
// by a wave's place among the others, and sharpens attention to make up for it.
void stretch_by_yarn(Rotary& rotary, const ModelConfig& rope, double theta) {
  const double context = above(0, rope, first_context, rotary.positions);
  const double factor = above(0, rope, "factor", static_cast<double>(rotary.positions) / context);
  const auto pairs = static_cast<double>(rotary.frequencies.size());
  const auto pair_that_turns = [&](const char* key, double times) {
    const double wave = context / above(0, rope, key, times) / (2 * std::numbers::pi);
    return pairs * std::log(wave) / std::log(theta);
  };
  double low = pair_that_turns("beta_fast", 32), high = pair_that_turns("beta_slow", 1);
  if (rope.flag("truncate", true))
    std::tie(low, high) = std::pair(std::floor(low), std::ceil(high));
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pairs - 1);
  double pair = 0;
  for (float& frequency : rotary.frequencies) {
    const double stretched =
        std::clamp((pair++ - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
    frequency = static_cast<float>(frequency * std::lerp(1.0, 1 / factor, stretched));
  }
  const auto gain = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const double own = rope.number("mscale", 0), of_all = rope.number("mscale_all_dim", 0);
  rotary.scale = static_cast<float>(above(
      0, rope, "attention_factor", own != 0 && of_all != 0 ? gain(own) / gain(of_all) : gain(1)));
}

// LongRoPE changes its factors for a whole batch once a sequence passes the first context, so that
// a row's result would depend on its neighbours. Only the first context is offered.
void stretch_each_wave(Rotary& rotary, const ModelConfig& rope, double context) {
  const Json& factors = rope.value("short_factor");
  const auto is_positive = [](const Json& factor) { return factor.is_number() && factor > 0; };
  if (!factors.is_array() || factors.size() != rotary.frequencies.size() ||
      !std::ranges::all_of(factors, is_positive)) {
    throw InputError("{}: expected a list of {} numbers above 0", rope.where("short_factor"),
                     rotary.frequencies.size());
  }
  for (size_t i = 0; i < factors.size(); ++i) rotary.frequencies[i] /= factors[i].get<float>();
  const double factor = above(0, rope, "factor", static_cast<double>(rotary.positions) / context);
  rotary.scale =
      static_cast<float>(above(0, rope, "attention_factor",
                               std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(context))));
  rotary.positions = std::llround(std::min(context, static_cast<double>(rotary.positions)));
}

// The object that counts. As in transformers the older name wins, but the deck wins over the file.
ModelConfig rope_options(ConfigReader& config) {
  const ModelConfig newer = config.section("rope_parameters");
  const ModelConfig older = config.section("rope_scaling");
  ModelConfig rope = older.keys().empty() ? newer : older;
  const ModelConfig& given = config.given();
  if (config.keeps_first_edition()) return rope;

  if (given.is_from_deck("rope_scaling") != given.is_from_deck("rope_parameters")) {
    rope = given.is_from_deck("rope_scaling") ? older : newer;
  }
  const bool is_replaced =
      given.is_from_deck("rope_scaling") || given.is_from_deck("rope_parameters");
  if (is_replaced && rope.has("rope_theta")) {
    if (!given.is_from_deck("rope_theta") || given.allows("rope_theta", rope.json("rope_theta")))
      return rope;
    throw InputError("{}: it contradicts {}", given.where("rope_theta"), rope.where("rope_theta"));
  }
  // Another kind of scaling keeps the base that the model was trained with.
  const ModelConfig file = given.stored();
  const ModelConfig stored =
      file.section(file.allows("rope_scaling", "{}") ? "rope_parameters" : "rope_scaling");
  if (given.is_from_deck("rope_theta")) {
    rope.erase("rope_theta");
  } else if (is_replaced && stored.has("rope_theta")) {
    rope.set_json("rope_theta", stored.json("rope_theta"));
  }
  return rope;
}

std::string type_of(const ConfigReader& config, const ModelConfig& rope, bool is_phi3 = false) {
  // `dynamic` changes nothing within max_position_embeddings, which no sequence exceeds.
  const std::map<std::string, std::set<std::string>> options_by_type{
      {"default", {}},
      {"dynamic", {"factor", first_context}},
      {"linear", {"factor", first_context}},
      {"llama3", {"factor", "low_freq_factor", "high_freq_factor", first_context}},
      {"longrope", {"factor", "attention_factor", "long_factor", "short_factor", first_context}},
      {"yarn",
       {"factor", "attention_factor", "beta_fast", "beta_slow", "finetuned", "mscale",
        "mscale_all_dim", "truncate", first_context}}};
  // Text has the same position along all axes of a multimodal rotation.
  const std::set<std::string> of_all{
      "rope_type", "type", "rope_theta", turned_share, "mrope_interleaved", "mrope_section"};
  const char* type_key = rope.has("rope_type") ? "rope_type" : "type";
  std::string type = rope.text(type_key, "default");
  if (is_phi3 && (type == "su" || type == "yarn")) type = "longrope";
  if (!options_by_type.contains(type)) {
    throw InputError(
        "{}: {} is not implemented; default, dynamic, linear, llama3, longrope and yarn are",
        rope.where(type_key), type);
  }
  for (const std::string& key : rope.keys()) {
    if (config.keeps_first_edition() || of_all.contains(key) ||
        options_by_type.at(type).contains(key))
      continue;
    throw InputError("{}: rope_type {} has no such option", rope.where(key), type);
  }
  return type;
}

void require_whole_heads(ConfigReader& config, const ModelConfig& rope) {
  config.require(turned_share, "1");
  if (rope.number(turned_share, 1) == 1) return;
  throw InputError("{}: only 1 is implemented for {}", rope.where(turned_share),
                   config.model_type());
}

Rotary rotary_of(const ModelConfig& rope, const std::string& type, double theta, int64_t turned,
                 int64_t positions, std::optional<int64_t> own_context = {}) {
  Rotary rotary{.positions = positions};
  const double factor = type == "linear" || type == "dynamic" ? above(0, rope, "factor") : 1;
  for (int64_t i = 0; i < turned; i += 2) {
    const float wave =
        std::pow(static_cast<float>(theta), static_cast<float>(i) / static_cast<float>(turned));
    rotary.frequencies.push_back(1 / wave / (type == "linear" ? static_cast<float>(factor) : 1));
  }
  if (type == "llama3")
    stretch_long_waves(rotary.frequencies, rope, static_cast<double>(positions));
  if (type == "yarn") stretch_by_yarn(rotary, rope, theta);
  if (type == "longrope") {
    stretch_each_wave(
        rotary, rope,
        own_context ? static_cast<double>(*own_context) : above(1, rope, first_context, positions));
  }
  return rotary;
}

int64_t turned_part(ConfigReader& config, const ModelConfig& rope, int64_t head_size,
                    double usual) {
  const bool is_outer = !rope.has(turned_share) || config.given().is_from_deck(turned_share);
  const ModelConfig& source = is_outer ? config.given() : rope;
  const double share = above(0, source, turned_share, usual);
  const auto turned = static_cast<int64_t>(static_cast<double>(head_size) * std::min(share, 2.0));
  if (turned == 0 || turned > head_size || turned % 2 != 0) {
    throw InputError("{}: it turns {} of a head's {} numbers, and they must be whole pairs",
                     source.where(turned_share), turned, head_size);
  }
  config.rewrite(turned_share, real_json(share));
  config.positive(turned_share, share);
  return turned;
}

}  // namespace

Rotary read_rotary(ConfigReader& config, int64_t head_size, int64_t positions,
                   const RotaryDefaults& defaults) {
  ModelConfig rope = rope_options(config);
  const std::string type = type_of(config, rope, defaults.first_context.has_value());
  if (!defaults.share) require_whole_heads(config, rope);
  const int64_t turned =
      defaults.share ? turned_part(config, rope, head_size, *defaults.share) : head_size;
  if (!rope.has("rope_theta")) config.positive("rope_theta", defaults.theta);
  const double theta = above(0, rope.has("rope_theta") ? rope : config.given(), "rope_theta");
  Rotary rotary = rotary_of(rope, type, theta, turned, positions, defaults.first_context);

  // transformers 5 reads either spelling, but 4 would pass over the newer one.
  rope.erase("rope_theta");
  rope.set_text("rope_type", type);
  if (defaults.share) rope.erase(turned_share);
  if (defaults.first_context) {  // and for Phi-3 it takes no further key
    rope.set_text("type", type);
    for (const char* key : {"rope_type", first_context}) rope.erase(key);
  }
  const bool is_plain = type == "default" && !rope.has("mrope_section");
  config.rewrite("rope_theta", real_json(theta));
  config.rewrite("rope_scaling", is_plain ? "null" : rope.to_json());
  config.rewrite("rope_parameters", "null");
  return rotary;
}

std::vector<Rotary> read_rotaries(ConfigReader& config, int64_t head_size, int64_t positions,
                                  const std::array<RotaryBase, 2>& bases) {
  constexpr std::array kinds{"full_attention", "sliding_attention"};
  const ModelConfig by_kind = config.section("rope_parameters");
  const ModelConfig scaling = config.section("rope_scaling");
  for (const std::string& key : by_kind.keys()) {
    if (key == kinds[0] || key == kinds[1]) continue;
    throw InputError("{}: expected only {} and {}", by_kind.where(key), kinds[0], kinds[1]);
  }
  std::vector<Rotary> rotaries;
  Json written;
  for (size_t i = 0; i < kinds.size(); ++i) {
    const auto [key, fallback, is_scaled] = bases.at(i);
    const bool is_replaced = is_scaled && !scaling.keys().empty();
    const ModelConfig own = by_kind.section(kinds.at(i)), rope = is_replaced ? scaling : own;
    const std::string type = type_of(config, rope);
    require_whole_heads(config, rope);
    const ModelConfig& with_theta = rope.has("rope_theta") ? rope : own;
    if (with_theta.has("rope_theta") && !config.given().is_from_deck(key)) {
      config.rewrite(key, real_json(above(0, with_theta, "rope_theta")));
    }
    config.positive(key, fallback);
    const double theta = config.given().number(key);
    rotaries.push_back(rotary_of(rope, type, theta, head_size, positions));
    Json& entry = written[kinds.at(i)] = Json::parse(rope.to_json());
    entry.update({{"rope_type", type}, {"rope_theta", theta}});
  }
  config.rewrite("rope_parameters", json_text(written));
  for (Json& entry : written) entry.erase("rope_theta");
  const Json& full = written[kinds[0]];
  const bool has_older =
      full["rope_type"] != "default" && (!bases[1].is_scaled || full == written[kinds[1]]);
  config.rewrite("rope_scaling", has_older ? json_text(full) : "null");
  return rotaries;
}

}  // namespace lockstep
