#include "train/resume.h"

#include <algorithm>
#include <fstream>
#include <set>

#include "core/digest.h"
#include "core/log.h"
#include "core/progress.h"
#include "files/json.h"
#include "hub/cache.h"
#include "train/checkpointer.h"
#include "train/loader.h"

namespace lockstep {
namespace {

constexpr std::string_view content_suffix = " content";
constexpr std::string_view commit_prefix = "the commit of ";
constexpr std::string_view no_content = "0000000000000000";

std::string content_of(std::string_view key) { return fmt::format("{}{}", key, content_suffix); }

// "model", "model/" and "./model" are one folder.
std::string one_spelling(const std::string& path) {
  return path.empty() ? "null" : fs::path(path + "/.").lexically_normal().parent_path().string();
}

// Damage is for the search of the checkpoint to report.
std::optional<Manifest> first_manifest_for(const Deck& deck) {
  std::vector<fs::path> folders = checkpoints_in(fs::path(deck.output) / "checkpoints");
  if (const std::string& parent = deck.train.branch_from; !parent.empty()) {
    folders.push_back(newest_checkpoint_in(parent).value_or(parent));
  }
  for (const fs::path& folder : folders) {
    try {
      return Checkpoint(folder).manifest();
    } catch (const InputError&) {
      continue;
    }
  }
  return {};
}

// The same in any format and any number of files. 0 for a config alone.
uint64_t sample_of_weights(const ModelSource& model) {
  if (model.weights.empty()) return 0;
  Digest digest;
  const auto add = [&](const WeightsReader& file) {
    for (const auto& [name, tensor] : file.entries()) {
      const bool is_float = tensor.dtype == "F32" || tensor.dtype == "F16" ||
                            tensor.dtype == "BF16" || tensor.packing;
      if (is_float && tensor.count > 0) digest.add(name).add(file.sample(name));
    }
  };
  add(WeightsReader(model.weights));
  if (model.adapter) add(model.adapter->file());
  return digest.value();
}

std::optional<uint64_t> digest_of_tokenizer(const ModelSource& model) {
  try {
    return model.tokenizer().digest();
  } catch (const InputError&) {
    return {};  // shards need none
  }
}

// A launch's definition, beside that of the checkpoint which it starts from.
class Comparison {
 public:
  Comparison(const Deck& deck, const std::vector<Fact>& definition, const Checkpoint& checkpoint)
      : deck_(deck),
        now_{.definition = definition},
        then_{.definition = checkpoint.manifest().definition},
        checkpoint_(checkpoint) {
    // A key that is newer than the checkpoint had its default, in effect.
    for (const Setting& setting : settings_of(deck)) {
      if (then_.fact(setting.key)) continue;
      then_.definition.push_back({setting.key, setting.key == "edition" ? "1" : setting.fallback});
    }
  }

  void require_same(const std::function<bool(const std::string& key)>& is_fixed,
                    const char* advice) const {
    for (const Fact& then : then_.definition) {
      const std::string key = then.name.substr(0, then.name.find(content_suffix));
      const std::string now = now_.fact(then.name).value_or(then.value);
      if (now == then.value || !is_fixed(key) || is_harmless(then, now)) continue;
      throw InputError("{}: {} since {} was saved; {}", deck_.where(key),
                       key == then.name
                           ? fmt::format("it has changed from {} to {}", then.value, now)
                           : "its content has changed",
                       checkpoint_.folder().string(), advice);
    }
  }

 private:
  bool is_harmless(const Fact& then, const std::string& now) const {
    if (then.name == content_of("data.valid")) return then.value == no_content || now == no_content;
    const bool is_parent = then.name == "train.branch_from";
    if (!is_parent && then.name != "model.from" && then.name != "model.tokenizer") return false;
    std::error_code absent;
    if (fs::equivalent(then.value, now, absent) || (is_parent && now == "null")) return true;
    const std::optional<std::string> content = then_.fact(content_of(then.name));
    if (content) return content == now_.fact(content_of(then.name));
    // The first release recorded no content but that of LoRA's frozen weights, which are checked
    // later.
    const std::optional<Manifest::Adaptation>& lora = checkpoint_.manifest().lora;
    return then.name == "model.from" && now != "null" && lora && !lora->base.empty();
  }

  const Deck& deck_;
  Manifest now_, then_;  // only their definitions
  const Checkpoint& checkpoint_;
};

bool belongs_to_model(const std::string& key) {
  return key.starts_with("model.") || key.starts_with(commit_prefix);
}

}  // namespace

Deck with_edition(Deck deck) {
  const std::optional<Manifest> begun = first_manifest_for(deck);
  deck.edition = deck.edition.value_or(begun && begun->is_first_edition() ? 1 : 2);
  if (!begun) return deck;
  // The pre-training decks have gained this key since such a run began with them.
  const auto pack = std::ranges::find(begun->definition, "data.pack", &Fact::name);
  const bool was_packed = pack != begun->definition.end() && pack->value == "true";
  if (deck.data.pack && begun->is_first_edition() && !was_packed &&
      !deck.is_overridden("data.pack")) {
    log::info("this run began before data.pack, and keeps its own rows");
    deck.data.pack = false;
  }
  for (const Fact& fact : begun->definition) {
    if (!fact.name.starts_with(commit_prefix)) continue;
    deck.commits[fact.name.substr(commit_prefix.size())] = fact.value;
  }
  // The first release recorded no commit, and never looked for a newer one than the cache's.
  for (const std::string& name : {deck.model.from, deck.model.tokenizer}) {
    const std::string commit = begun->is_first_edition() ? cached_commit(name) : "";
    if (!commit.empty()) deck.commits.emplace(name, commit);
  }
  return deck;
}

// Only rank 0 fetches, so only it needs the commits.
Deck with_edition(World& world, Deck deck) {
  world.on_first_rank([&] { deck = with_edition(deck); });
  deck.edition = world.broadcast(deck.keeps_first_edition() ? "1" : "2") == "1" ? 1 : 2;
  deck.data.pack = !world.broadcast(deck.data.pack ? "packs" : "").empty();
  return deck;
}

std::vector<Fact> define_run(const Deck& deck, const ModelSource& model, uint64_t train_digest,
                             uint64_t valid_digest) {
  std::vector<Fact> facts{{"model.from", one_spelling(deck.model.from)},
                          {"model.tokenizer", one_spelling(deck.model.tokenizer)},
                          {"train.branch_from", one_spelling(deck.train.branch_from)}};
  // Files count by their content, wherever they lie, and a config by the options that it leads to.
  const std::set<std::string> told_otherwise{"model.from", "model.tokenizer", "model.config",
                                             "data.train", "data.valid"};
  for (const Setting& setting : settings_of(deck)) {
    if (!setting.defines_run || told_otherwise.contains(setting.key)) continue;
    facts.push_back({setting.key, setting.value});
  }
  for (const auto& [key, value] : model.options) facts.push_back({"model.config." + key, value});
  for (const fs::path& folder :
       std::set<fs::path>{model.folder, model.adapter_folder, model.tokenizer_name}) {
    const std::string name = hub_name_of(folder);
    if (!name.empty()) facts.push_back({std::string(commit_prefix) + name, folder.filename()});
  }
  const auto add_content = [&](const char* key, std::optional<uint64_t> digest) {
    if (digest) facts.push_back({content_of(key), fmt::format("{:016x}", *digest)});
  };
  if (!is_checkpoint(model.weights)) add_content("model.from", sample_of_weights(model));
  if (!is_checkpoint(model.tokenizer_name))
    add_content("model.tokenizer", digest_of_tokenizer(model));
  add_content("data.train", train_digest);
  add_content("data.valid", valid_digest);
  return facts;
}

void require_same_run(const Deck& deck, const std::vector<Fact>& definition,
                      const Checkpoint& checkpoint) {
  Comparison(deck, definition, checkpoint)
      .require_same([](const std::string&) { return true; },
                    "to start a new run, choose another output");
}

// The step is a place in the data only for one size of batch.
void require_same_model(const Deck& deck, const std::vector<Fact>& definition,
                        const Checkpoint& parent) {
  const auto is_fixed = [&](const std::string& key) {
    // It would validate on what its parent has learnt.
    if (key == "train.seed" && deck.data.valid_fraction) return true;
    if (key == "model.dropout" || key == "lora.dropout") return false;
    return belongs_to_model(key) || key.starts_with("lora.") || key == "task" || key == "edition" ||
           key == "optimizer.name" || key == "batch.size";
  };
  Comparison(deck, definition, parent)
      .require_same(is_fixed,
                    "a branch cannot change that, but a new run can start from an export");
}

void inherit_facts(std::vector<Fact>& definition, const Manifest& manifest, bool is_branch) {
  for (const Fact& then : manifest.definition) {
    const auto now = std::ranges::find(definition, then.name, &Fact::name);
    if (now == definition.end()) {
      if (belongs_to_model(then.name)) definition.push_back(then);
    } else if (!is_branch && ((then.name == content_of("data.valid") && now->value == no_content) ||
                              (then.name == "train.branch_from" && now->value == "null"))) {
      now->value = then.value;
    }
  }
}

bool has_lost_base(const Deck& deck, const Manifest& manifest) {
  const std::string& name = deck.model.from;
  const bool needs_base = manifest.lora && !manifest.lora->base.empty();
  if (name.empty() || needs_base || manifest.fact("model.from") != one_spelling(name)) return false;
  if (is_folder(name)) {
    const bool had_weights =
        manifest.fact(content_of("model.from")).value_or(std::string(no_content)) != no_content;
    return had_weights && !has_weights(name) && !Adapter::weights_in(name);
  }
  // A folder's path may look like a name on the hub, where it would be another's model.
  if (!deck.commits.contains(name)) return !is_file(name);
  try {
    ModelFiles::locate(deck, ModelParts::weights);
    return false;
  } catch (const Error& error) {
    log::warn("{}", error.what());
    return true;
  }
}

Fact fact_of_rows(const Dataset& data) {
  return {"data.train rows", fmt::format("{:016x}", data.summary().digest)};
}

void require_same_rows(const Deck& deck, const Dataset& data, const Manifest& manifest) {
  const Fact rows = fact_of_rows(data);
  const auto saved = std::ranges::find(manifest.definition, rows.name, &Fact::name);
  if (saved != manifest.definition.end()) {
    if (saved->value == rows.value) return;
    throw InputError(
        "{}: prepared again, it gives other rows than the run began with, as a template that "
        "writes "
        "today's date does; put back the run's shards, or branch from it",
        deck.where("data.train"));
  }
  // The first release recorded only how many tokens each step had.
  const int64_t step = manifest.state.step;
  int64_t tokens = 0;
  for (const int64_t example : sampler_for(deck, data).batch(step)) tokens += data.length(example);
  std::ifstream records(fs::path(deck.output) / "metrics.jsonl");
  for (std::string line; std::getline(records, line); progress::beat()) {
    const Json record = Json::parse(line, nullptr, false);
    if (member(record, "event") != "step" || member(record, "step") != step) continue;
    if (member(record, "tokens") == tokens) return;
    throw InputError(
        "{}: step {} had {} tokens, but these rows give it {}; put back the shards that the run "
        "began with, or choose another output",
        deck.where("data.train"), step, member(record, "tokens").dump(), tokens);
  }
}

}  // namespace lockstep
