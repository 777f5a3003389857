// Rotary positions: Su et al., "RoFormer: Enhanced Transformer with Rotary Position Embedding",
// 2021.
#include "models/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error.h"

namespace lockstep {
namespace {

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
  const double context = above(0, rope, "original_max_position_embeddings", positions);
  for (float& frequency : frequencies) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - few) / (many - few), 0.0, 1.0);
    frequency = static_cast<float>(frequency * std::lerp(1 / factor, 1.0, kept));
  }
}

}  // namespace

std::vector<float> rotary_frequencies(ConfigReader& config, int64_t head_size, int64_t positions) {
  // As in transformers, the older name wins.
  const ModelConfig newer = config.section("rope_parameters");
  const ModelConfig older = config.section("rope_scaling");
  const ModelConfig& rope = older.empty() ? newer : older;

  const char* type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  if (type != "default" && type != "llama3") {
    throw InputError("{}: {} is not implemented; default and llama3 are", rope.where(type_key),
                     type);
  }
  constexpr const char* share = "partial_rotary_factor";
  config.require(share, "1");
  if (rope.number(share, 1) != 1) throw InputError("{}: only 1 is implemented", rope.where(share));

  const float base = rope.has("rope_theta") ? static_cast<float>(above(0, rope, "rope_theta"))
                                            : config.positive("rope_theta", 10000);
  std::vector<float> frequencies;
  for (int64_t i = 0; i < head_size; i += 2) {
    frequencies.push_back(1 /
                          std::pow(base, static_cast<float>(i) / static_cast<float>(head_size)));
  }
  if (type == "llama3") stretch_long_waves(frequencies, rope, static_cast<double>(positions));
  return frequencies;
}

}  // namespace lockstep
