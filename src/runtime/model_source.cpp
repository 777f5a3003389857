#include "runtime/model_source.h"

#include <mutex>
#include <numeric>

#include "comm/agreement.h"
#include "comm/copies.h"
#include "core/digest.h"
#include "core/log.h"
#include "core/progress.h"
#include "core/random.h"
#include "files/json.h"
#include "runtime/generation_settings.h"
#include "tasks/tasks.h"
#include "tokenizer/tokenizer.h"

namespace lockstep {
namespace {

// Shards need no tokenizer, so one is loaded only when it is asked for.
class LazyTokenizer {
 public:
  LazyTokenizer(const Deck& deck, ModelFiles found) : deck_(deck), found_(std::move(found)) {}

  Tokenizer& get() {
    if (found_.tokenizer.empty()) {
      throw InputError("{}: {} has no tokenizer, so name one", deck_.where("model.tokenizer"),
                       found_.folder.empty() ? "a new model" : found_.folder);
    }
    const std::scoped_lock lock(mutex_);
    if (!loaded_) loaded_ = load_tokenizer(found_.tokenizer, deck_.keeps_first_edition());
    return *loaded_;
  }

 private:
  const Deck& deck_;
  ModelFiles found_;
  std::mutex mutex_;
  std::unique_ptr<Tokenizer> loaded_;
};

void add_tokens(const Deck& deck, Tokenizer& tokenizer, ModelSource& source) {
  const uint64_t before = tokenizer.digest();
  const int64_t first = tokenizer.vocabulary_size();
  if (task_kind(deck).add_tokens != nullptr) task_kind(deck).add_tokens(deck, tokenizer);
  for (const std::string& token : deck.model.add_tokens) {
    const bool is_marker =
        !task_kind(deck).adds_only_words && ((token.starts_with('<') && token.ends_with('>')) ||
                                             (token.starts_with('[') && token.ends_with(']')));
    is_marker || deck.keeps_first_edition() ? tokenizer.add_token(token)
                                            : tokenizer.add_word(token);
  }
  source.adds_tokens = tokenizer.digest() != before;
  source.added_tokens.resize(tokenizer.vocabulary_size() - first);
  std::iota(source.added_tokens.begin(), source.added_tokens.end(), first);
}

// A new model has its tokenizer's vocabulary and ids, unless its config says otherwise.
void complete_new_config(const Deck& deck, ModelConfig& config, const Tokenizer& tokenizer) {
  const auto complete = [&](const char* key, std::optional<int64_t> value) {
    if (value && !config.has(key)) config.set_integer(key, *value);
  };
  complete("vocab_size", tokenizer.vocabulary_size());
  const std::optional<int32_t> end = tokenizer.end_token();
  complete("bos_token_id", end);
  complete("eos_token_id", end);
  const std::optional<int32_t> padding = tokenizer.find_token(TokenRole::pad);
  if (deck.keeps_first_edition() || !padding || padding == end) return;
  // RoBERTa's positions count on from its padding token, so only an early one can serve.
  const std::string type = config.text("model_type");
  if (!type.ends_with("roberta") || *padding < 8) complete("pad_token_id", padding);
  if (type == "t5") complete("decoder_start_token_id", padding);
}

ModelConfig given_config(const Deck& deck, const ModelFiles& files) {
  const fs::path merged = fs::path(files.adapter) / merged_config_file;
  ModelConfig config = !files.adapter.empty() && is_file(merged)
                           ? ModelConfig::read(merged).with_overrides(deck)
                           : ModelConfig::load(files.folder, deck);
  if (config.has("model_type")) return config;
  // GPT-2's first configs, DialoGPT's among them, do not say what they describe.
  if (config.has("n_embd")) {
    config.set_text("model_type", "gpt2");
  } else if (files.folder.empty()) {
    config.set_text("model_type", task_kind(deck).usual_model);
  }
  return config;
}

// The adapter and added tokens can each change the config that the model is made from.
void make_model_of(const Deck& deck, const ModelFiles& files, ModelSource& source) {
  ModelConfig given = source.config;
  const auto make = [&] {
    const auto lacks = [&](const std::string& tensor) { return files.lacks(tensor); };
    source.config = given;
    const TaskKind& kind = task_kind(deck);
    ConfigReader reader(source.config, deck.model.dropout ? deck.model.dropout : kind.usual_dropout,
                        kind.head, {deck.keeps_first_edition(), lacks});
    source.model = make_model(reader);
    source.options = reader.options();
  };
  make();
  if (source.adapter) {
    const WordTables tables = source.model->word_tables();
    if (const auto rows = source.adapter->vocabulary(tables))
      given.set_integer("vocab_size", *rows);
    source.adapter_unties = source.adapter->unties(tables);
    if (source.adapter_unties) given.set_json("tie_word_embeddings", "false");
    make();
  }
  // Many embeddings have spare rows, which then serve.
  const int64_t rows = source.model->sizes().vocabulary;
  if (!source.adds_tokens || source.tokenizer().vocabulary_size() <= rows) return;
  source.stored_vocabulary = rows;
  given.set_integer("vocab_size", source.tokenizer().vocabulary_size());
  make();
}

int64_t max_length_for(const Deck& deck, const ModelSizes& sizes) {
  const int64_t max_length = deck.data.max_length.value_or(sizes.usual_length);
  if (max_length > sizes.positions) {
    throw InputError("{}: {} is more than the model's {} positions", deck.where("data.max_length"),
                     max_length, sizes.positions);
  }
  return max_length;
}

LabelSurvey survey_labels(const Deck& deck) {
  const auto survey = task_kind(deck).survey_labels;
  return survey != nullptr ? survey(deck) : LabelSurvey{};
}

ModelSource open(const Deck& deck, const ModelFiles& files, const LabelSurvey& found) {
  const TaskKind& kind = task_kind(deck);
  const bool has_tokenizer = !files.tokenizer.empty();
  const auto tokenizer = std::make_shared<LazyTokenizer>(deck, files);
  ModelSource source{.folder = files.folder,
                     .weights = files.weights,
                     .tokenizer_name = files.tokenizer,
                     .tokenizer = [tokenizer]() -> const Tokenizer& { return tokenizer->get(); },
                     .base = files.base,
                     .adapter_folder = files.adapter,
                     .keeps_first_edition = deck.keeps_first_edition(),
                     .has_other_tokenizer = has_tokenizer && files.tokenizer != files.folder &&
                                            files.tokenizer != files.adapter,
                     .quantizes = deck.lora.quantize == "nf4",
                     .config = given_config(deck, files)};
  // A plan does not fetch the tensors of an adapter on the hub.
  if (!files.adapter.empty() &&
      (is_folder(deck.model.from) || Adapter::weights_in(files.adapter))) {
    source.adapter = std::make_shared<Adapter>(files.adapter, source.config.is_multimodal());
  }
  if (!deck.model.add_tokens.empty() || (has_tokenizer && kind.add_tokens != nullptr)) {
    add_tokens(deck, tokenizer->get(), source);
  }
  if (files.weights.empty() && has_tokenizer) {
    complete_new_config(deck, source.config, source.tokenizer());
  }
  const LabelSet labels =
      has_labels(kind.head) ? LabelSet(found, kind.head, source.config) : LabelSet();
  source.has_other_labels = labels.outdates_head();
  make_model_of(deck, files, source);
  source.max_length = max_length_for(deck, source.model->sizes());
  source.task =
      kind.make({deck, source.model, source.config.text("model_type"), source.max_length,
                 source.tokenizer, has_tokenizer, decoding_rules_for(deck, source), labels});
  return source;
}

// transformers 4 and 5 both read the file, and older programs would read the key.
void save_chat_template(const std::string& jinja, const fs::path& to) {
  write_file(to / "chat_template.jinja", jinja);
  remove_folder(to / "additional_chat_templates");  // tools would choose one that was not trained
  const fs::path file = to / "tokenizer_config.json";
  Json config = is_file(file) ? read_json_object(file) : Json::object();
  if (config.erase("chat_template") > 0) write_file(file, json_text(config, 2) + "\n");
}

// An epoch has 1,000 steps, and an evaluation 10.
std::optional<SyntheticData> synthetic_data(const Deck& deck, std::shared_ptr<const Task> task,
                                            bool trains) {
  if (!deck.data.synthetic) return {};
  return SyntheticData{deck.where("data.synthetic") + ": task " + deck.task,
                       std::bind_front(&Task::synthetic_example, std::move(task)),
                       deck.batch.size * (trains ? 1000 : 10),
                       random_key(deck.train.seed, Purpose::synthetic, {trains ? 0U : 1U})};
}

}  // namespace

ModelSource ModelSource::find(const Deck& deck, ModelParts parts) {
  return open(deck, ModelFiles::locate(deck, parts), survey_labels(deck));
}

ModelSource ModelSource::find(World& world, const Deck& deck, ModelParts parts, Labels labels) {
  LabelSurvey survey;
  if (labels == Labels::of_data && has_labels(task_kind(deck).head)) {
    world.on_first_rank([&] { survey = survey_labels(deck); });
    survey = LabelSurvey::from(unpack(world.broadcast(pack(survey.to_fields()))));
  }
  progress::at("finding the model");
  ModelFiles found;
  world.on_first_rank([&] { found = ModelFiles::locate(deck, parts); });
  found = found.broadcast(world);

  std::optional<ModelSource> source;
  world.together([&] { source = open(deck, found, survey); });
  require_agreement(world, {{"the digest of the model's config.json",
                             Digest().add(source.value().config.to_json()).hex()}});
  require_same_files(world, found.all());
  return std::move(source).value();
}

// All that a check of the data may depend on, but for the files. It loads no tokenizer.
uint64_t ModelSource::digest_of_data_settings(const Deck& deck) const {
  const std::set<std::string_view> idle{"data.train", "data.valid", "data.weights",
                                        "data.max_dropped"};
  Digest digest;
  digest.add(deck.task).add(deck.keeps_first_edition()).add(max_length);
  for (const Setting& setting : settings_of(deck)) {
    const std::string section = setting.key.substr(0, setting.key.find('.'));
    const bool matters = section == "data" || section == "model" || section == deck.task;
    if (matters && !idle.contains(setting.key)) digest.add(setting.value);
  }
  for (const auto& [key, value] : options) digest.add(key).add(value);
  uint64_t stamps = 0;
  std::error_code no_folder;
  for (const fs::path& file : fs::directory_iterator(tokenizer_name, no_folder)) {
    if (is_file(file)) stamps += stamp_of(file);
  }
  return digest.add(stamps).value();
}

CorpusRequest ModelSource::corpus(const Deck& deck, const std::string& split, int threads,
                                  WantsStop wants_stop) const {
  const auto formats = [&deck, task = task] {
    return Formats{task->formats(),    deck.data.format,  deck.where("data.format"),
                   deck.data.skip_bad, deck.data.columns, deck.keeps_first_edition()};
  };
  const bool can_load =
      tokenizer_name == "bytes" || (!tokenizer_name.empty() && has_tokenizer(tokenizer_name));
  const auto recipe = [&deck, task = task] {
    const bool is_new = !deck.keeps_first_edition() && task->has_new_rows();
    return task->recipe() + (is_new ? " edition=2" : "");
  };
  // A long list is one data set in many files.
  const size_t entries = deck.data.valid.size();
  const bool is_scored_apart = entries > 1 && entries <= 16 && !deck.keeps_first_edition();
  const bool reads_train = split == "train" || deck.data.valid_fraction;
  return {.where = deck.where(reads_train ? "data.train" : "data.valid"),
          .sources = reads_train ? deck.data.train : deck.data.valid,
          .weights = reads_train ? deck.data.weights
                                 : std::vector<double>(is_scored_apart ? entries : 0, 1),
          .tokenizer = can_load ? tokenizer : nullptr,
          .tokenizer_name = tokenizer_name,
          .formats = formats,
          .recipe = recipe,
          .limits = task->limits(),
          .holdout = {deck.data.valid_fraction.value_or(0), static_cast<uint64_t>(deck.train.seed),
                      split == "valid"},
          .validation = reads_train ? deck.data.valid : std::vector<std::string>{},
          .max_dropped = deck.keeps_first_edition() ? 1 : deck.data.max_dropped,
          .threads = threads,
          .listing = deck.keeps_first_edition() ? Listing::all : Listing::data,
          .synthetic = synthetic_data(deck, task, split == "train"),
          .memo = fs::path(deck.output) / (".checked-" + split),
          .settings = digest_of_data_settings(deck),
          .wants_stop = std::move(wants_stop)};
}

void ModelSource::hold_description(const fs::path& output) {
  const fs::path scratch = begin_folder(output / "description");
  save_description(scratch);
  for (const fs::path& file : fs::recursive_directory_iterator(scratch)) {
    if (is_file(file)) held_description[file.lexically_relative(scratch)] = read_file(file);
  }
  fs::remove_all(scratch);
  const fs::path file = is_checkpoint(weights) ? weights / carried_file : weights;
  if (!fs::exists(file)) return;
  carried = std::make_shared<CarriedTensors>(file);
  if (carried->declarations().empty()) carried.reset();
}

void ModelSource::save_carried_tensors(const fs::path& to) const {
  if (carried) carried->save(to / carried_file);
}

void ModelSource::save_description(const fs::path& to) const {
  for (const auto& [name, content] : held_description) {
    make_folder((to / name).parent_path());
    write_file(to / name, content);
  }
  if (!held_description.empty()) return;
  save_configs(*this, to);
  for (const char* file : processor_files) {
    if (config.is_multimodal() && is_file(folder / file))
      copy_file_atomically(folder / file, to / file);
  }
  if (tokenizer_name.empty()) return;
  try {
    tokenizer().save(to);
  } catch (const InputError&) {
    if (adds_tokens) throw;
    copy_tokenizer_files(tokenizer_name, to);  // one that Lockstep cannot run may serve others
  }
  if (!has_tokenizer(to)) {
    log::warn_once(tokenizer_name + ": the tokenizer has gone, so exports lack it");
  }
  if (const std::string jinja = ask_task(&Task::chat_template); !jinja.empty())
    save_chat_template(jinja, to);
}

}  // namespace lockstep
