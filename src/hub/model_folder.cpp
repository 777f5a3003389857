#include "hub/model_folder.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/log.h"
#include "formats/weights.h"
#include "hub/hub.h"

namespace lockstep {
namespace {

constexpr const char* generation_config = "generation_config.json";
// In the order of fetching. The files that make a tokenizer usable come after those that adjust it,
// so an interrupted fetch is never taken for a whole one.
constexpr std::array tokenizer_files{"tokenizer_config.json",
                                     "special_tokens_map.json",
                                     "added_tokens.json",
                                     "chat_template.jinja",
                                     "tokenizer.json",
                                     "vocab.json",
                                     "merges.txt"};
// Each of these is a vocabulary, needed only where there is no tokenizer.json.
constexpr std::array older_vocabularies{"vocab.txt", "spiece.model", "sentencepiece.bpe.model",
                                        "tokenizer.model"};

void fetch_tokenizer(HubModel& model) {
  // Another program may have cached the vocabulary alone, without the chat template.
  const char* settings = tokenizer_files.front();
  if (has_tokenizer(model.snapshot()) && (model.is_cached(settings) || !model.fetch(settings)))
    return;
  model.fetch("config.json");  // its model_type implies the tokenizer's class
  for (const char* file : tokenizer_files) model.fetch(file);
  for (const char* file : older_vocabularies) {
    if (!has_tokenizer(model.snapshot())) model.fetch(file);
  }
  model.fetch(settings);  // its absence can be recorded only once some file has told the commit
}

void fetch_weights(HubModel& model) {
  const auto* found =
      std::ranges::find_if(weights_files, [&](const char* file) { return model.is_cached(file); });
  if (found == weights_files.end()) {
    model.fetch(generation_config);
    found =
        std::ranges::find_if(weights_files, [&](const char* file) { return model.fetch(file); });
  }
  if (found == weights_files.end())
    model.fail_for_lack_of("model.safetensors or pytorch_model.bin");
  if (!is_index(*found)) return;
  for (const auto& [tensor, file] : read_weight_map(model.snapshot() / *found)) {
    if (!model.fetch(file)) model.fail_for_lack_of(file);
  }
}

void copy_if_present(const fs::path& from, const fs::path& to, const char* file) {
  if (is_file(from / file)) copy_file_atomically(from / file, to / file);
}

}  // namespace

fs::path find_model(const std::string& name, ModelParts parts, const std::string& where) {
  if (is_folder(name)) return name;
  if (is_file(name)) {
    if (parts == ModelParts::tokenizer || name.ends_with("config.json")) {
      throw InputError("{}: '{}' is a file; name the folder that holds it", where, name);
    }
    return fs::path(name).has_parent_path() ? fs::path(name).parent_path() : ".";
  }
  if (!HubModel::is_name(name)) throw InputError("{}: there is no folder '{}'", where, name);

  HubModel model(name, where);
  if (parts == ModelParts::tokenizer) {
    fetch_tokenizer(model);
    if (!has_tokenizer(model.snapshot())) model.fail_for_lack_of("tokenizer.json");
    return model.snapshot();
  }
  if (!model.fetch("config.json")) model.fail_for_lack_of("config.json");
  if (parts == ModelParts::weights) fetch_weights(model);
  try {
    fetch_tokenizer(model);
  } catch (const InputError& error) {
    log::warn("{}; going on without its tokenizer, which shards do not need", error.what());
  }
  return model.snapshot();
}

bool has_tokenizer(const fs::path& folder) {
  const auto exists = [&](const char* file) { return is_file(folder / file); };
  return exists("tokenizer.json") || (exists("vocab.json") && exists("merges.txt")) ||
         std::ranges::any_of(older_vocabularies, exists);
}

void copy_tokenizer_files(const fs::path& from, const fs::path& to) {
  for (const char* file : tokenizer_files) copy_if_present(from, to, file);
  for (const char* file : older_vocabularies) copy_if_present(from, to, file);
}

void copy_generation_config(const fs::path& from, const fs::path& to) {
  copy_if_present(from, to, generation_config);
}

}  // namespace lockstep
