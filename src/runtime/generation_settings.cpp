#include "runtime/generation_settings.h"

#include <algorithm>
#include <set>

#include "core/log.h"
#include "files/json.h"
#include "models/encoder.h"
#include "models/encoder_decoder.h"
#include "tasks/tasks.h"

namespace lockstep {
namespace {

using TokenIds = std::vector<int32_t>;

template <class Kind>
bool is_a(const ModelSource& source) {
  return dynamic_cast<const Kind*>(source.model.get()) != nullptr;
}

ModelConfig generation_config_of(const ModelSource& source) {
  const bool adapter_has_it =
      source.adapter && is_file(source.adapter_folder / generation_config_file);
  return load_generation_config(adapter_has_it ? source.adapter_folder : source.folder,
                                source.config);
}

bool is_among(const TokenIds& ids, std::optional<int32_t> id) {
  return id && std::ranges::count(ids, *id) > 0;
}

Json one_or_list(const TokenIds& ids) {
  return ids.empty() ? Json() : ids.size() == 1 ? Json(ids[0]) : Json(ids);
}

// A config's ids may be transformers' defaults, or another tokenizer's. These are the right ones.
class TrainedIds {
 public:
  explicit TrainedIds(const ModelSource& source)
      : source_(source), stops_(source.ask_task(&Task::stop_tokens)) {
    if (is_a<EncoderDecoder>(source)) stops_ = source.config.ids("eos_token_id");
    try {
      if (!source.tokenizer_name.empty()) tokenizer_ = &source.tokenizer();
    } catch (const InputError&) {
      tokenizer_ = nullptr;  // shards need none
    }
  }

  bool knows_tokens() const { return tokenizer_ != nullptr; }

  // Those that were trained, and then those of `settings` that still end a text.
  TokenIds ends(const ModelConfig& settings) const {
    TokenIds own = settings.ids("eos_token_id");
    if (tokenizer_ != nullptr && !source_.config.is_from_deck("eos_token_id") &&
        !is_among(own, tokenizer_->end_token())) {
      const TokenIds markers = source_.ask_task(&Task::marker_tokens);
      std::erase_if(own, [&](int32_t id) {
        return source_.has_other_tokenizer || !tokenizer_->is_special(id) || is_among(markers, id);
      });
    }
    own.insert(own.begin(), stops_.begin(), stops_.end());
    if (own.empty() && tokenizer_ != nullptr && tokenizer_->end_token())
      own = {*tokenizer_->end_token()};
    std::set<int32_t> seen;
    std::erase_if(own, [&](int32_t id) { return !is_in_model(id) || !seen.insert(id).second; });
    return own;
  }

  // The deck's, the tokenizer's, or else that of `settings` if it can still be one.
  Json id_of(const ModelConfig& settings, const char* key, TokenRole role) const {
    if (source_.config.is_from_deck(key)) return source_.config.value(key);
    const std::optional<int32_t> id =
        tokenizer_ != nullptr ? tokenizer_->find_token(role) : std::nullopt;
    if (id && is_in_model(*id)) return *id;
    return still_valid(settings, key);
  }

  Json still_valid(const ModelConfig& settings, const char* key) const {
    const TokenIds own = settings.ids(key);
    const bool is_valid = own.size() == 1 && is_in_model(own[0]) &&
                          (tokenizer_ == nullptr || source_.config.is_from_deck(key) ||
                           tokenizer_->is_special(own[0]));
    return is_valid ? Json(own[0]) : Json();
  }

 private:
  bool is_in_model(int32_t id) const { return id >= 0 && id < source_.model->sizes().vocabulary; }

  const ModelSource& source_;
  TokenIds stops_;
  const Tokenizer* tokenizer_ = nullptr;
};

// An absent id means the family's default, so "none" is written as null.
ModelConfig with_trained_ids(const ModelSource& source, const TrainedIds& ids) {
  ModelConfig config = source.config;
  if (source.has_other_tokenizer) config.erase("tokenizer_class");
  const bool writes_all = source.weights.empty() || (ids.knows_tokens() && !is_a<Encoder>(source));
  const auto update = [&](const char* key, const Json& id) {
    if (writes_all || config.has(key)) config.set(key, id);
  };
  update("bos_token_id", ids.id_of(config, "bos_token_id", TokenRole::bos));
  const TokenIds ends = ids.ends(config);
  const bool is_list = config.value("eos_token_id").is_array();
  update("eos_token_id", is_list || ends.empty() ? one_or_list(ends) : Json(ends.front()));
  // The others compute with their padding token.
  if (is_a<Encoder>(source) || is_a<EncoderDecoder>(source)) return config;
  // So does a head that reads the last token before the padding.
  if (has_labels(head_of_class(config))) return config;
  // Its embedding would stop training in transformers, so an end token is not made the padding.
  Json padding = ids.id_of(config, "pad_token_id", TokenRole::pad);
  if (padding.is_number() && is_among(ends, padding.get<int32_t>())) {
    padding = ids.still_valid(config, "pad_token_id");
  }
  update("pad_token_id", padding);
  return config;
}

// A base model's settings may ban the very token that now ends its replies.
void allow_ends(ModelConfig& settings, const TokenIds& ends) {
  for (const char* key : {"suppress_tokens", "bad_words_ids"}) {
    if (!settings.value(key).is_array()) continue;
    Json kept = Json::array();
    for (const Json& banned : settings.value(key)) {
      const Json& id = banned.is_array() && banned.size() == 1 ? banned[0] : banned;
      if (!id.is_number_integer() || !is_among(ends, id.get<int32_t>())) kept.push_back(banned);
    }
    kept.empty() ? settings.erase(key) : settings.set(key, kept);
  }
}

ModelConfig with_trained_ids(ModelConfig settings, const ModelSource& source,
                             const ModelConfig& config, const TrainedIds& ids) {
  const auto update = [&](const char* key, const Json& id) {
    id.is_null() ? settings.erase(key) : settings.set(key, id);
  };
  const TokenIds ends = ids.ends(settings.has("eos_token_id") ? settings : config);
  update("eos_token_id", one_or_list(ends));
  allow_ends(settings, ends);
  if (settings.has("forced_eos_token_id") && !ends.empty()) update("forced_eos_token_id", ends[0]);
  update("bos_token_id", ids.id_of(settings, "bos_token_id", TokenRole::bos));
  update("pad_token_id", ids.id_of(settings, "pad_token_id", TokenRole::pad));
  update("decoder_start_token_id", config.value("decoder_start_token_id"));
  if (is_a<EncoderDecoder>(source)) update("pad_token_id", config.integer("pad_token_id", 0));
  settings.erase("_from_model_config");  // transformers 4 would make it anew from config.json
  return settings;
}

}  // namespace

std::function<DecodingRules()> decoding_rules_for(const Deck& deck, const ModelSource& source) {
  return [&deck, source] {
    if (is_a<Encoder>(source) || has_labels(task_kind(deck).head)) return DecodingRules{};
    ModelConfig settings = deck.predict.generation_config
                               ? generation_config_of(source)
                               : ModelConfig("{}", generation_config_file);
    if (deck.predict.beams) settings.set_integer("num_beams", *deck.predict.beams);
    if (deck.predict.length_penalty) settings.set("length_penalty", *deck.predict.length_penalty);
    const bool samples = sampling_for(deck).top_k != 1;
    DecodingRules rules = DecodingRules::of(settings, samples, task_kind(deck).searches_beams);
    if (samples && rules.num_beams > 1) {
      throw InputError("{}: a search of {} beams cannot draw tokens; set predict.beams=1",
                       deck.where("predict.beams"), rules.num_beams);
    }
    if (deck.predict.length_penalty && rules.num_beams == 1) {
      throw InputError("{}: it needs predict.beams", deck.where("predict.length_penalty"));
    }
    // Another tokenizer has other ids.
    if (source.has_other_tokenizer && !source.config.is_from_deck("eos_token_id") &&
        !is_among(rules.end_tokens, source.tokenizer().end_token())) {
      rules.end_tokens.clear();
    }
    return rules;
  };
}

void save_configs(const ModelSource& source, const fs::path& to) {
  const TrainedIds ids(source);
  ModelConfig config = with_trained_ids(source, ids);
  if (!is_a<Encoder>(source) && head_of_class(config) == HeadKind::words) {
    std::string settings;
    try {
      settings = with_trained_ids(generation_config_of(source), source, config, ids).to_json();
    } catch (const InputError& error) {
      log::warn_once(fmt::format("{}; exports get a new one", error.what()));
      settings = with_trained_ids({"{}", generation_config_file}, source, config, ids).to_json();
    }
    write_file(to / generation_config_file, settings);
    // transformers 5 reads these only there.
    for (const std::string& key : config.keys()) {
      if (is_generation_key(key)) config.erase(key);
    }
  }
  config.save(to);
}

}  // namespace lockstep
