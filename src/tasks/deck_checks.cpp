#include "tasks/deck_checks.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/error.h"
#include "hub/model_folder.h"
#include "tasks/tasks.h"

namespace lockstep {
namespace {

using KeyNames = std::set<std::string, std::less<>>;

constexpr std::array sampling_keys{"predict.temperature", "predict.top_k", "predict.top_p"};

// A default is no mistake, since a saved deck has every key.
KeyNames changed_keys(const Deck& deck) {
  KeyNames changed;
  for (const Setting& setting : settings_of(deck)) {
    if (setting.value != setting.fallback) changed.insert(setting.key);
  }
  return changed;
}

void refuse_contradictions(const Deck& deck, DeckUse use, const KeyNames& changed) {
  if (deck.loss_scale.dynamic && deck.loss_scale.initial < deck.loss_scale.min) {
    throw InputError("{}: {} is below loss_scale.min, {}", deck.where("loss_scale.initial"),
                     deck.loss_scale.initial, deck.loss_scale.min);
  }
  if (deck.parallel.reproducible && deck.parallel.reduce_in != "fp32") {
    throw InputError("{}: parallel.reproducible sums exactly, so it cannot round to {}",
                     deck.where("parallel.reduce_in"), deck.parallel.reduce_in);
  }
  for (const auto& [key, origin] : deck.origins) {
    const std::string_view section = section_of(key);
    const bool is_changed = changed.contains(key);
    if (is_changed && deck.find_task(section) != nullptr && section != deck.task) {
      throw InputError("{}: it is for task {}, but the task is {}", deck.where(key), section,
                       deck.task);
    }
    if (key == "lora.quantize" && (use == DeckUse::evaluating || use == DeckUse::predicting))
      continue;
    if (section == "lora" && !deck.lora.rank &&
        (is_changed || !deck.origins.contains("lora.rank"))) {
      throw InputError("{}: it needs lora.rank", deck.where(key));
    }
  }
  if (deck.optimizer.state != "fp32" && deck.optimizer.name == "muon") {
    throw InputError("{}: it is implemented only for AdamW", deck.where("optimizer.state"));
  }
  if (changed.contains("optimizer.momentum") && deck.optimizer.name != "muon") {
    throw InputError("{}: it is Muon's; AdamW has optimizer.betas",
                     deck.where("optimizer.momentum"));
  }
}

void check_training_data(const Deck& deck, const KeyNames& changed) {
  const auto& data = deck.data;
  if (data.train.empty() && !data.synthetic) {
    throw InputError("{}: missing; name a file, a folder or a glob", deck.where("data.train"));
  }
  if (!data.synthetic && !data.weights.empty() && data.weights.size() != data.train.size()) {
    throw InputError("{}: it has {} entries, but data.weights has {}", deck.where("data.train"),
                     data.train.size(), data.weights.size());
  }
  if (deck.validates()) return;
  std::vector<const char*> needs{"train.keep_best", "train.patience"};
  // A deck may hold these ready for data that the command line names, or takes away.
  if (!deck.keeps_first_edition() && !deck.is_overridden("data.valid")) {
    if (deck.is_overridden("train.eval_first")) needs.push_back("train.eval_first");
    if (deck.is_overridden("train.eval_every") && deck.train.eval_every > 0) {
      needs.push_back("train.eval_every");
    }
  }
  for (const char* key : needs) {
    if (!changed.contains(key)) continue;
    throw InputError("{}: it needs data.valid or data.valid_fraction", deck.where(key));
  }
}

std::vector<IdleKey> idle_keys(const Deck& deck, DeckUse use) {
  const TaskKind& kind = task_kind(deck);
  std::vector<IdleKey> idle =
      kind.idle_keys != nullptr ? kind.idle_keys(deck) : std::vector<IdleKey>{};
  const auto add_if = [&](bool is_idle, const char* key, const char* cause, std::string why) {
    if (is_idle) idle.push_back({key, cause, std::move(why)});
  };
  add_if(!is_on_hub(deck.model.from), "model.revision", "model.from",
         "model.from is not a name on the hub");
  add_if(!kind.packs_documents, "data.pack", "task",
         fmt::format("task {} does not pack documents", deck.task));
  add_if(!deck.data.valid.empty(), "data.valid_fraction", "data.valid",
         "data.valid is set; data.valid=null holds data out instead");
  for (const char* key : {"data.format", "data.columns", "data.skip_bad"}) {
    add_if(deck.data.synthetic && use != DeckUse::predicting, key, "data.synthetic",
           "data.synthetic reads no files");
  }
  if (use == DeckUse::evaluating) return idle;

  for (const std::string_view key : kind.unused_keys) {
    if (key == "predict.sample" && deck.predict.sample == "false") continue;  // which holds
    idle.push_back({key, "task", fmt::format("task {} does not use it", deck.task)});
  }
  if (std::ranges::count(kind.unused_keys, "predict.sample") == 0) {
    for (const char* key : sampling_keys) {
      add_if(deck.predict.sample == "false", key, "predict.sample", "predict.sample is false");
    }
  }
  for (const char* key : {"predict.beams", "predict.length_penalty"}) {
    add_if(!kind.searches_beams, key, "task", fmt::format("task {} has no beam search", deck.task));
  }
  add_if(deck.predict.beams == 1, "predict.length_penalty", "predict.beams", "predict.beams is 1");
  if (use == DeckUse::predicting) return idle;

  add_if(deck.lora.rank.has_value(), "model.freeze", "lora.rank",
         "LoRA freezes the whole model; lora.targets chooses the layers to adapt");
  add_if(!deck.lora.rank, "export.merge", "lora.rank", "without lora.rank there is no adapter");
  add_if(!deck.exports.merge, "export.dtype", "export.merge", "an adapter is always in fp32");

  const std::string& schedule = deck.schedule.name;
  add_if(schedule == "constant" || schedule.starts_with("noam"), "schedule.min_ratio",
         "schedule.name", fmt::format("the schedule {} has no floor", schedule));
  add_if(schedule != "wsd", "schedule.decay_fraction", "schedule.name",
         fmt::format("the schedule is {}, not wsd", schedule));
  add_if(deck.train.steps.has_value(), "train.epochs", "train.steps",
         "train.steps sets the run's length; train.steps=null leaves it to the epochs");
  add_if(deck.train.eval_every == 0, "train.patience", "train.eval_every",
         "with train.eval_every at 0 only the last step evaluates");
  add_if(!deck.train.keep_best && !deck.train.patience, "train.best_metric", "train.keep_best",
         "neither train.keep_best nor train.patience is set");
  add_if(!deck.train.profile, "train.profile_steps", "train.profile", "train.profile is false");
  for (const char* key : {"loss_scale.window", "loss_scale.min"}) {
    add_if(!deck.loss_scale.dynamic, key, "loss_scale.dynamic", "loss_scale.dynamic is false");
  }
  const bool never_scales = deck.precision == "fp32" || deck.precision == "bf16";
  for (const char* key :
       {"loss_scale.initial", "loss_scale.window", "loss_scale.min", "loss_scale.dynamic"}) {
    add_if(never_scales, key, "precision",
           fmt::format("only fp16 scales the loss, and the precision is {}", deck.precision));
  }
  return idle;
}

void reset(Deck& deck, std::string_view name) {
  const std::vector<DeckKey> keys = deck_keys(deck);
  const DeckKey& key = *std::ranges::find(keys, name, &DeckKey::name);
  assign(key, parse_yaml(key.fallback, deck.file, false));
}

void refuse_idle_keys(Deck& deck, DeckUse use, const KeyNames& changed) {
  // The first release saved idle settings too. Its own decks name no edition.
  const bool is_old_record =
      deck.is_saved && (deck.keeps_first_edition() || !deck.origins.contains("edition"));
  for (const IdleKey& idle : idle_keys(deck, use)) {
    const bool is_overridden = deck.is_overridden(idle.key);
    // One epoch is the default, but asking for it means something.
    if (!changed.contains(idle.key) && !(is_overridden && idle.key == "train.epochs")) continue;
    // A run that overflows is resumed by adding precision=bf16 to its command, whatever else is
    // there.
    const bool gives_way =
        deck.is_overridden(idle.cause) && (!is_overridden || idle.cause == "precision");
    if (!gives_way && (is_overridden || !is_old_record)) {
      throw InputError("{}: it has no effect, since {}", deck.where(idle.key), idle.why);
    }
    reset(deck, idle.key);
  }
}

// Even a temperature of 1 asks for draws.
void settle_sampling(Deck& deck) {
  if (deck.predict.sample != "auto") return;
  if (std::ranges::count(task_kind(deck).unused_keys, "predict.sample") > 0) return;
  const KeyNames changed = changed_keys(deck);
  const auto is_changed = [&](const char* key) { return changed.contains(key); };
  const auto is_named = [&](const char* key) {
    return deck.is_saved ? deck.is_overridden(key) : deck.origins.contains(key);
  };
  if (std::ranges::none_of(sampling_keys, is_changed) &&
      std::ranges::any_of(sampling_keys, is_named)) {
    deck.predict.sample = "true";
  }
}

// As the first release read them.
void keep_last_of_repeats(Deck& deck) {
  for (const DeckKey& key : deck_keys(deck)) {
    auto* const* texts = std::get_if<std::vector<std::string>*>(&key.field);
    if (texts != nullptr && deck.repeated.contains(key.name)) **texts = {(*texts)->back()};
  }
}

}  // namespace

void check_deck(Deck& deck, DeckUse use) {
  const bool is_first_edition_run =
      deck.keeps_first_edition() && use != DeckUse::evaluating && use != DeckUse::predicting;
  if (is_first_edition_run) keep_last_of_repeats(deck);
  const KeyNames changed = changed_keys(deck);
  refuse_contradictions(deck, use, changed);
  if (!is_first_edition_run) refuse_idle_keys(deck, use, changed);
  if (use == DeckUse::training || (use == DeckUse::planning && !deck.data.train.empty())) {
    check_training_data(deck, changed);
  }
  settle_sampling(deck);
}

}  // namespace lockstep
