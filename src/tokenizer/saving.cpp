// A tokenizer's folder, written so that transformers gives the ids that were trained on.
#include <algorithm>

#include "hub/model_folder.h"
#include "tokenizer/tokenizer_config.h"

namespace lockstep {
namespace {

std::string spelling_of_id(const Pipeline& steps, int32_t id) {
  for (const AddedToken& token : steps.added) {
    if (token.id == id) return token.content;
  }
  return steps.subwords.vocabulary.spellings().at(id);
}

Json post_processor_of(const Pipeline& steps) {
  if (steps.single.size() == 1) return {};
  Json processor{{"type", "TemplateProcessing"}};
  const auto add_token = [&](const char* layout, int32_t id) {
    const std::string name = spelling_of_id(steps, id);
    processor["special_tokens"][name] = {
        {"id", name}, {"ids", Json::array({id})}, {"tokens", Json::array({name})}};
    processor[layout].push_back({{"SpecialToken", {{"id", name}, {"type_id", 0}}}});
  };
  for (const auto& [layout, pieces] : {std::pair{"single", steps.single}, {"pair", steps.pair}}) {
    for (const TemplatePiece& piece : pieces) {
      const char* text = piece.id == TemplatePiece::first_text ? "A" : "B";
      piece.id >= 0 ? add_token(layout, piece.id)
                    : processor[layout].push_back({{"Sequence", {{"id", text}, {"type_id", 0}}}});
    }
  }
  return processor;
}

// Named tokens become plain strings, since added_tokens_decoder has their options.
void state_special_tokens(const TokenizerClass* named_class, const Pipeline& steps, Json& config) {
  for (auto item = config.begin(); item != config.end(); ++item) {
    if (item.key().ends_with("_token") && item->is_object()) *item = content_of(*item);
    if (!item.key().ends_with("_special_tokens") || !item->is_structured()) continue;
    for (Json& token : *item) token = content_of(token);
  }
  const bool wraps_texts = named_class != nullptr && !named_class->single.empty();
  for (size_t role = 0; role < role_keys.size(); ++role) {
    const std::optional<int32_t> id = steps.roles[role];
    const std::string spelling = id ? spelling_of_id(steps, *id) : "";
    if (steps.has_added(spelling)) {
      config[role_keys[role]] = spelling;
    } else if (!wraps_texts || role > static_cast<size_t>(TokenRole::sep)) {
      config[role_keys[role]] = nullptr;  // or the class would add its usual one
    }
  }
  Json& listed = config["added_tokens_decoder"] = Json::object();
  for (AddedToken token : steps.added) {
    token.special |= std::ranges::count(steps.roles, std::optional(token.id)) > 0;
    listed[std::to_string(token.id)] = json_of(token);
  }
}

Json config_for_saving(Json config, const TokenizerClass* named_class, const Pipeline& steps) {
  for (const char* key : {"auto_map", "fix_mistral_regex", "trust_remote_code"}) config.erase(key);
  config["tokenizer_class"] = named_class != nullptr ? named_class->name : plain_class;
  state_special_tokens(named_class, steps, config);
  // transformers 4 lets these override tokenizer.json, even by their defaults.
  if (steps.subwords.kind == Subwords::Kind::byte_bpe) {
    config["add_prefix_space"] = steps.has_splitter(Splitter::Kind::prefix_space);
  }
  if (!steps.first_edition &&
      (config.contains("add_bos_token") || config["tokenizer_class"] == "LlamaTokenizer")) {
    config["add_bos_token"] = !steps.opening().empty();
  }
  return config;
}

}  // namespace

void save_tokenizer(const TokenizerOrigin& origin, const Pipeline& steps, const fs::path& folder) {
  if (!origin.folder.empty()) copy_tokenizer_files(origin.folder, folder);
  const bool has_class = origin.used_class != nullptr;
  // Beside a Qwen2 model, transformers 5 puts Qwen's steps in the place of any class's. Only this
  // key makes it keep those of tokenizer.json. It runs no code, as there is no auto_map.
  const std::string type = string_of(member(optional_json(folder / "config.json"), "model_type"));
  const std::string_view imposed = type == "qwen2" ? "Qwen2Tokenizer" : class_imposed_by(type);
  const bool is_overruled =
      !imposed.empty() && imposed != (has_class ? origin.used_class->name : plain_class);
  Json config =
      config_for_saving(origin.settings, is_overruled ? nullptr : origin.used_class, steps);
  if (is_overruled && imposed != plain_class) config["trust_remote_code"] = true;
  write_file(folder / config_file, json_text(config, 2) + "\n");

  const bool has_whole = is_file(folder / whole_file);
  const bool is_wrapped =
      steps.is_wrapped_by_task && !(has_class && !origin.used_class->single.empty());
  const bool is_new =
      has_class && (is_overruled || origin.folder.empty() || (is_wrapped && !has_whole));
  const bool has_changed = is_wrapped || steps.added.size() != origin.added_in_whole_file;
  if (!is_new && !(has_whole && has_changed)) return;

  Json whole = is_new ? origin.class_steps : read_tokenizer_file(folder / whole_file);
  if (is_new) whole.update({{"version", "1.0"}, {"model", json_of(steps.subwords)}});
  if (is_new || is_wrapped) whole["post_processor"] = post_processor_of(steps);
  Json& listed = whole["added_tokens"] = Json::array();
  for (const AddedToken& token : steps.added_by_id()) {
    listed.push_back(config["added_tokens_decoder"][std::to_string(token.id)]);
    listed.back()["id"] = token.id;
  }
  write_file(folder / whole_file, json_text(whole) + "\n");
}

}  // namespace lockstep
