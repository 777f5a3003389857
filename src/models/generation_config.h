#pragma once

#include <span>
#include <vector>

#include "models/model_config.h"

// A model's generation_config.json.
namespace lockstep {

inline constexpr const char* generation_config_file = "generation_config.json";

// Whether `generate` takes it as a setting. Older models have these in config.json.
bool is_generation_key(std::string_view key);

// The file in `folder`, or else the same settings of `config`. The deck's ids win over both.
ModelConfig load_generation_config(const fs::path& folder, const ModelConfig& config);

// What it says of the next token's scores, under transformers' names and with their meanings.
struct DecodingRules {
  std::vector<int32_t> end_tokens;
  float repetition_penalty = 1;
  int64_t no_repeat_ngram_size = 0;
  int64_t min_length = 0;
  int64_t min_new_tokens = 0;
  std::vector<std::vector<int32_t>> bad_words_ids;
  std::vector<int32_t> suppress_tokens;
  std::vector<int32_t> begin_suppress_tokens;

  enum class EarlyStopping { when_unlikely, when_full, never };  // false, true and "never"
  int64_t num_beams = 1;
  double length_penalty = 1;
  EarlyStopping early_stopping{};

  // Refuses a setting that would take effect and is not implemented.
  static DecodingRules of(const ModelConfig& settings, bool samples, bool has_beams);
  // For kernels::ChooseTokens: the tokens to penalise, and the complements of those to ban.
  // `tokens` are the prompt's and then `generated` more.
  std::vector<int32_t> adjustments(std::span<const int32_t> tokens, int64_t generated,
                                   int64_t vocabulary) const;
};

}  // namespace lockstep
