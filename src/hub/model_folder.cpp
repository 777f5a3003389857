#include "hub/model_folder.h"

#include <algorithm>
#include <array>
#include <span>

#include "core/error.h"
#include "formats/weights.h"
#include "hub/hub.h"

namespace lockstep {
namespace {

using Need = HubModel::Need;

constexpr const char* generation_config = "generation_config.json";
constexpr const char* adapter_config = "adapter_config.json";
constexpr std::array adapter_weights{"adapter_model.safetensors", "adapter_model.bin"};
constexpr const char* named_templates = "additional_chat_templates";
// What adjusts a tokenizer or a model is fetched before what makes it usable, so that an
// interrupted fetch is never taken for a whole one.
constexpr std::array tokenizer_settings{"tokenizer_config.json", "special_tokens_map.json",
                                        "added_tokens.json", "chat_template.jinja"};
constexpr const char* whole_tokenizer = "tokenizer.json";
constexpr std::array bpe_files{"vocab.json", "merges.txt"};
// Each of these is a vocabulary, needed only where there is no tokenizer.json.
constexpr std::array older_vocabularies{"vocab.txt", "spiece.model", "sentencepiece.bpe.model",
                                        "tokenizer.model"};

Need extra_if(bool is_usable) { return is_usable ? Need::extra : Need::essential; }

// The first of `files` that the folder has, or null.
const char* first_in(const fs::path& folder, std::span<const char* const> files) {
  const auto found =
      std::ranges::find_if(files, [&](const char* file) { return is_file(folder / file); });
  return found == files.end() ? nullptr : *found;
}

// One that is cached, or else the first that the hub has, or null.
const char* fetch_one_of(HubModel& model, std::span<const char* const> files,
                         Need need = Need::essential) {
  for (const char* file : files) {
    if (first_in(model.snapshot(), files) == nullptr) model.fetch(file, need);
  }
  return first_in(model.snapshot(), files);
}

bool has_model_weights(const fs::path& folder) {
  return first_in(folder, weights_files) != nullptr || first_in(folder, adapter_weights) != nullptr;
}

void fetch_tokenizer(HubModel& model, Need need) {
  model.fetch("config.json", need);  // its model_type implies the tokenizer's class
  for (const char* file : tokenizer_settings) model.fetch(file, need);
  model.fetch_folder(named_templates, ".jinja", need);
  // Beside tokenizer.json these two only serve an export's older readers.
  if (!model.fetch(whole_tokenizer, need) || model.can_store()) {
    for (const char* file : bpe_files) model.fetch(file, need);
  }
  if (!has_tokenizer(model.snapshot())) fetch_one_of(model, older_vocabularies, need);
}

void fetch_weights(HubModel& model, bool is_adapter) {
  model.fetch(generation_config, extra_if(has_model_weights(model.snapshot())));
  if (is_adapter && !model.is_cached("config.json")) return;
  if (read_file(model.snapshot() / "config.json").find("\"vision_config\"") != std::string::npos) {
    for (const char* file : processor_files)
      model.fetch(file, extra_if(has_model_weights(model.snapshot())));
  }
  const char* found = fetch_one_of(model, weights_files, extra_if(is_adapter));
  if (found == nullptr && !is_adapter) {
    model.fail_for_lack_of("model.safetensors or pytorch_model.bin");
  }
  if (found == nullptr || !is_index(found)) return;
  for (const auto& [tensor, file] : read_weight_map(model.snapshot() / found)) {
    if (!model.fetch(file)) model.fail_for_lack_of(file);
  }
}

void fetch_model(HubModel& model, ModelParts parts) {
  const bool has_config = model.fetch("config.json", extra_if(model.is_cached(adapter_config)));
  const bool is_adapter = model.fetch(adapter_config, extra_if(has_config));
  if (!has_config && !is_adapter) model.fail_for_lack_of("config.json");
  if (is_adapter) model.fetch("merged_config.json", extra_if(has_model_weights(model.snapshot())));
  if (is_adapter && fetch_one_of(model, adapter_weights) == nullptr) {
    model.fail_for_lack_of(adapter_weights.front());
  }
  if (parts == ModelParts::weights) fetch_weights(model, is_adapter);
}

void copy_if_present(const fs::path& from, const fs::path& to, const char* file) {
  if (is_file(from / file)) copy_file_atomically(from / file, to / file);
}

}  // namespace

fs::path find_model(const std::string& name, ModelParts parts, const std::string& where,
                    const std::string& revision, bool needs_tokenizer) {
  if (is_folder(name)) return name;
  if (is_file(name)) {
    if (parts == ModelParts::tokenizer || name.ends_with("config.json")) {
      throw InputError("{}: '{}' is a file; name the folder that holds it", where, name);
    }
    return fs::path(name).has_parent_path() ? fs::path(name).parent_path() : ".";
  }
  if (!HubModel::is_name(name)) throw InputError("{}: there is no folder '{}'", where, name);

  HubModel model(name, revision.empty() ? "main" : revision, where);
  // An adapter may leave the tokenizer to its base.
  const Need tokenizer = extra_if(!needs_tokenizer || has_tokenizer(model.snapshot()) ||
                                  first_in(model.snapshot(), adapter_weights) != nullptr);
  if (parts != ModelParts::tokenizer) fetch_model(model, parts);
  fetch_tokenizer(model, tokenizer);
  if (parts == ModelParts::tokenizer && !has_tokenizer(model.snapshot())) {
    model.fail_for_lack_of(whole_tokenizer);
  }
  // A branch keeps its older snapshot until the newer can stand in for it offline.
  if (parts == ModelParts::weights || !has_model_weights(model.named_snapshot())) {
    model.name_snapshot();
  }
  return model.snapshot();
}

bool is_on_hub(const std::string& name) {
  return HubModel::is_name(name) && !is_folder(name) && !is_file(name);
}

std::string cached_commit(const std::string& name) {
  if (!is_on_hub(name)) return "";
  return ModelCache(HubSettings::from_environment().cache, name).commit_of("main");
}

bool has_tokenizer(const fs::path& folder) {
  const auto exists = [&](const char* file) { return is_file(folder / file); };
  return exists("tokenizer.json") || (exists("vocab.json") && exists("merges.txt")) ||
         std::ranges::any_of(older_vocabularies, exists);
}

void copy_tokenizer_files(const fs::path& from, const fs::path& to) {
  copy_if_present(from, to, whole_tokenizer);
  for (const char* file : tokenizer_settings) copy_if_present(from, to, file);
  for (const char* file : bpe_files) copy_if_present(from, to, file);
  for (const char* file : older_vocabularies) copy_if_present(from, to, file);
  std::error_code absent;
  for (const fs::path& file : fs::directory_iterator(from / named_templates, absent)) {
    if (file.extension() != ".jinja") continue;
    make_folder(to / named_templates);
    copy_if_present(from / named_templates, to / named_templates, file.filename().c_str());
  }
}

}  // namespace lockstep
