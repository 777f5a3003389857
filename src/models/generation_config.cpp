#include "models/generation_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "core/error.h"
#include "files/json.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

// Settings that are not implemented, each with the value that turns it off.
using OffValues = std::map<std::string_view, std::string_view>;

const OffValues& unimplemented_searches() {
  static const OffValues values{{"constraints", "[]"},
                                {"dola_layers", "null"},
                                {"encoder_no_repeat_ngram_size", "0"},
                                {"encoder_repetition_penalty", "1"},
                                {"exponential_decay_length_penalty", "null"},
                                {"force_words_ids", "[]"},
                                {"forced_bos_token_id", "null"},
                                {"forced_decoder_ids", "[]"},
                                {"forced_eos_token_id", "null"},
                                {"guidance_scale", "1"},
                                {"num_beam_groups", "1"},
                                {"num_return_sequences", "1"},
                                {"penalty_alpha", "0"},
                                {"sequence_bias", "[]"},
                                {"stop_strings", "[]"},
                                {"token_healing", "false"},
                                {"watermarking_config", "null"}};
  return values;
}

const OffValues& unimplemented_cutoffs() {
  static const OffValues values{{"epsilon_cutoff", "0"},
                                {"eta_cutoff", "0"},
                                {"min_p", "0"},
                                {"top_h", "null"},
                                {"typical_p", "1"}};
  return values;
}

void require_off(const ModelConfig& settings, const OffValues& values) {
  for (const auto& [key, off] : values) {
    if (settings.allows(key, off)) continue;
    throw InputError(
        "{}: {} is not implemented; predict.generation_config=false generates without the "
        "model's settings",
        settings.where(key), excerpt(settings.json(key)));
  }
}

void read_beams(const ModelConfig& settings, DecodingRules& rules) {
  using enum DecodingRules::EarlyStopping;
  rules.num_beams = settings.integer("num_beams", 1);
  if (rules.num_beams < 1 || rules.num_beams > 256) {
    throw InputError("{}: {} is not between 1 and 256", settings.where("num_beams"),
                     rules.num_beams);
  }
  if (rules.num_beams == 1) return;
  require_off(settings, {{"renormalize_logits", "false"}});
  rules.length_penalty = settings.number("length_penalty", 1);
  rules.early_stopping = settings.value("early_stopping") == "never" ? never
                         : settings.flag("early_stopping", false)    ? when_full
                                                                     : when_unlikely;
}

}  // namespace

bool is_generation_key(std::string_view key) {
  // clang-format off
  static const std::set<std::string_view> others{
      // DecodingRules.
      "bad_words_ids", "begin_suppress_tokens", "min_length", "min_new_tokens",
      "no_repeat_ngram_size", "num_beams", "repetition_penalty", "suppress_tokens",
      // The deck's section `predict` decides these.
      "do_sample", "max_length", "max_new_tokens", "max_time", "temperature", "top_k", "top_p",
      // These change no token without beams.
      "cache_implementation", "diversity_penalty", "early_stopping", "length_penalty",
      "output_scores", "remove_invalid_values", "renormalize_logits", "return_dict_in_generate"};
  // clang-format on
  return others.contains(key) || unimplemented_searches().contains(key) ||
         unimplemented_cutoffs().contains(key);
}

ModelConfig load_generation_config(const fs::path& folder, const ModelConfig& config) {
  constexpr std::array ids{"bos_token_id", "eos_token_id", "pad_token_id",
                           "decoder_start_token_id"};
  if (folder.empty() || !is_file(folder / generation_config_file)) {
    ModelConfig settings = config;
    for (const std::string& key : config.keys()) {
      if (!is_generation_key(key) && std::ranges::count(ids, key) == 0) settings.erase(key);
    }
    return settings;
  }
  ModelConfig settings = ModelConfig::read(folder / generation_config_file);
  for (const char* key : ids) {
    if (config.is_from_deck(key)) settings.set(key, config.value(key));
  }
  return settings;
}

DecodingRules DecodingRules::of(const ModelConfig& settings, bool samples, bool has_beams) {
  if (!has_beams) require_off(settings, {{"num_beams", "1"}});
  require_off(settings, unimplemented_searches());
  if (samples) require_off(settings, unimplemented_cutoffs());
  DecodingRules rules{
      .end_tokens = settings.ids("eos_token_id"),
      .repetition_penalty = static_cast<float>(settings.number("repetition_penalty", 1)),
      .no_repeat_ngram_size = settings.integer("no_repeat_ngram_size", 0),
      .min_length = settings.has("min_new_tokens") ? 0 : settings.integer("min_length", 0),
      .min_new_tokens = settings.integer("min_new_tokens", 0),
      .suppress_tokens = settings.ids("suppress_tokens"),
      .begin_suppress_tokens = settings.ids("begin_suppress_tokens")};
  if (!std::isnormal(rules.repetition_penalty) || rules.repetition_penalty < 0) {
    throw InputError("{}: expected a number above 0", settings.where("repetition_penalty"));
  }
  read_beams(settings, rules);
  ModelConfig one_word = settings;
  for (const Json& word : settings.value("bad_words_ids")) {
    one_word.set("bad_words_ids", word);
    const std::vector<int32_t> ids = one_word.ids("bad_words_ids");
    const bool is_end = ids.size() == 1 && std::ranges::count(rules.end_tokens, ids[0]) > 0;
    if (!ids.empty() && !is_end) rules.bad_words_ids.push_back(ids);
  }
  return rules;
}

std::vector<int32_t> DecodingRules::adjustments(std::span<const int32_t> tokens, int64_t generated,
                                                int64_t vocabulary) const {
  std::set<int32_t> banned;
  const auto ban = [&](int32_t id) {
    if (id >= 0 && id < vocabulary) banned.insert(id);
  };
  // Bans a phrase's last token, if the text ends in all its others.
  const auto ban_end_of = [&](std::span<const int32_t> phrase) {
    const size_t start = phrase.size() - 1;
    if (start <= tokens.size() && std::ranges::equal(phrase.first(start), tokens.last(start))) {
      ban(phrase.back());
    }
  };
  const int64_t size = no_repeat_ngram_size;
  for (int64_t first = 0; size > 0 && first + size <= std::ssize(tokens); ++first) {
    ban_end_of(tokens.subspan(first, size));
  }
  std::ranges::for_each(bad_words_ids, ban_end_of);
  std::ranges::for_each(suppress_tokens, ban);
  if (generated == 0) std::ranges::for_each(begin_suppress_tokens, ban);
  if (std::ssize(tokens) < min_length || generated < min_new_tokens) {
    std::ranges::for_each(end_tokens, ban);
  }

  std::vector<int32_t> entries;
  if (repetition_penalty != 1) {
    std::ranges::set_difference(std::set(tokens.begin(), tokens.end()), banned,
                                std::back_inserter(entries));
  }
  std::ranges::transform(banned, std::back_inserter(entries), std::bit_not{});
  return entries;
}

}  // namespace lockstep
