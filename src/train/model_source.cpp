#include "train/model_source.h"

#include <set>

#include "comm/agreement.h"
#include "comm/copies.h"
#include "core/digest.h"
#include "core/log.h"
#include "core/progress.h"
#include "data/text_formats.h"
#include "text/tokenizer.h"

namespace lockstep {
namespace {

struct Locations {
  std::string folder;
  std::string tokenizer;
};

Locations locate(const Deck& deck, ModelParts parts) {
  Locations found;
  if (!deck.model.from.empty()) {
    found.folder = find_model(deck.model.from, parts, deck.where("model.from"));
    if (has_tokenizer(found.folder)) found.tokenizer = found.folder;
  }
  if (!deck.model.tokenizer.empty()) {
    found.tokenizer = find_tokenizer(deck.model.tokenizer, deck.where("model.tokenizer"));
  }
  return found;
}

// A new model is a GPT-2 with its tokenizer's vocabulary, unless the deck says otherwise.
void complete_new_config(ModelConfig& config, const std::string& tokenizer_source) {
  if (!config.has("model_type")) config.set_text("model_type", "gpt2");
  if (tokenizer_source.empty()) return;
  const auto tokenizer = load_tokenizer(tokenizer_source);
  if (!config.has("vocab_size")) config.set_integer("vocab_size", tokenizer->vocabulary_size());
  const std::optional<int32_t> end = tokenizer->end_token();
  for (const char* key : {"bos_token_id", "eos_token_id"}) {
    if (end && !config.has(key)) config.set_integer(key, *end);
  }
}

ModelSource open(const Deck& deck, const Locations& found) {
  ModelConfig config = ModelConfig::load(found.folder, deck);
  if (found.folder.empty()) complete_new_config(config, found.tokenizer);
  ConfigReader reader(config, deck.model.dropout);
  std::shared_ptr<const Model> model = make_model(reader);

  const int64_t limit = model->sizes().positions;
  const int64_t max_length = deck.data.max_length.value_or(limit);
  if (max_length > limit) {
    throw InputError("{}: {} is more than the model's {} positions", deck.where("data.max_length"),
                     max_length, limit);
  }
  return {found.folder, found.tokenizer, config, reader.options(), std::move(model), max_length};
}

// The weights and the tokenizer, among whatever else lies there.
std::vector<std::string> files_in(const Locations& found) {
  std::set<std::string> files;
  for (const std::string& folder : {found.folder, found.tokenizer}) {
    if (!is_folder(folder)) continue;
    for (const fs::path& path : fs::directory_iterator(folder)) {
      const fs::path type = path.extension();
      if (type == ".safetensors" || type == ".json" || path.filename() == "merges.txt")
        files.insert(path);
    }
  }
  return {files.begin(), files.end()};
}

}  // namespace

ModelSource ModelSource::find(const Deck& deck, ModelParts parts) {
  return open(deck, locate(deck, parts));
}

ModelSource ModelSource::find(World& world, const Deck& deck, ModelParts parts) {
  progress::at("finding the model");
  Locations found;
  world.on_first_rank([&] { found = locate(deck, parts); });
  found = {world.broadcast(found.folder), world.broadcast(found.tokenizer)};

  std::optional<ModelSource> source;
  world.together([&] { source = open(deck, found); });
  require_agreement(world, {{"the digest of the model's config.json",
                             Digest().add(source.value().config.to_json()).hex()}});
  require_same_files(world, files_in(found));
  return std::move(source).value();
}

CorpusRequest ModelSource::corpus(const Deck& deck, const std::string& split, int threads) const {
  CorpusRequest request{.where = deck.where("data." + split),
                        .sources = split == "train" ? deck.data.train : deck.data.valid,
                        .tokenizer_name = tokenizer,
                        .limits = {max_length, model->sizes().vocabulary, model->sizes().types},
                        .threads = threads};
  if (tokenizer != "bytes" && (tokenizer.empty() || !has_tokenizer(tokenizer))) return request;
  request.tokenizer = [name = tokenizer,
                       loaded =
                           std::make_shared<std::unique_ptr<Tokenizer>>()]() -> const Tokenizer& {
    if (!*loaded) *loaded = load_tokenizer(name);
    return **loaded;
  };
  request.formats = [get = request.tokenizer, length = max_length] {
    return Formats{running_text_formats(get(), length)};
  };
  return request;
}

void ModelSource::save_description(const fs::path& to) const {
  config.save(to);
  if (!folder.empty()) copy_generation_config(folder, to);
  // Copied files serve even if they describe a tokenizer that Lockstep cannot run.
  if (tokenizer == "bytes") {
    load_tokenizer(tokenizer)->save(to);
  } else if (!tokenizer.empty()) {
    copy_tokenizer_files(tokenizer, to);
    if (!has_tokenizer(to))
      log::warn_once(tokenizer + ": the tokenizer has gone, so exports lack it");
  }
}

}  // namespace lockstep
