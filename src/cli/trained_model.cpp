#include "cli/trained_model.h"

#include <algorithm>

#include "checkpoint/export_folder.h"
#include "core/log.h"
#include "data/records/sources.h"
#include "train/checkpointer.h"

namespace lockstep::cli {
namespace {

// A run that was made longer has an older model/ until it ends again.
fs::path newest_weights_of(const fs::path& run) {
  const std::optional<fs::path> newest = newest_checkpoint_in(run);
  if (newest && !is_export_of(Checkpoint(*newest), run / "model")) return *newest;
  if (has_weights(run / "model")) return run / "model";
  throw InputError("{}: the run has no checkpoint and no model/ yet", run.string());
}

// The weights' folder has the config and the tokenizer that these keys led to.
void forget_base(Deck& deck) {
  const auto reset = [&](const char* key, auto& field, auto value) {
    if (!deck.is_overridden(key)) field = value;
  };
  reset("model.revision", deck.model.revision, "main");
  reset("model.add_tokens", deck.model.add_tokens, std::vector<std::string>{});
  if (deck.model.tokenizer != "bytes") reset("model.tokenizer", deck.model.tokenizer, "");
  const auto overrides_config = [&](const auto& origin) {
    return origin.first.starts_with("model.config") && deck.is_overridden(origin.first);
  };
  if (std::ranges::none_of(deck.origins, overrides_config)) deck.model.config = "{}";
}

bool matches_files(const std::string& source) {
  try {
    return !match_sources({source}, "").empty();
  } catch (const InputError&) {
    return false;
  }
}

// The deck's paths start where the run was launched, unless the files have moved with it.
void find_data_from(const fs::path& directory, std::vector<std::string>& sources) {
  std::error_code absent;
  if (directory.empty() || fs::equivalent(directory, ".", absent)) return;
  for (std::string& source : sources) {
    if (matches_files(directory / source)) source = directory / source;
  }
}

void take_from_run(Deck& deck, const fs::path& run, const fs::path& argument) {
  if (!deck.is_overridden("model.from")) {
    deck.model.from = fs::equivalent(argument, run) ? newest_weights_of(run) : argument;
  }
  const std::optional<fs::path> newest = newest_checkpoint_in(run);
  if (!newest) return;
  try {
    const fs::path directory = Checkpoint(*newest).manifest().directory;
    if (!deck.is_overridden("data.train")) find_data_from(directory, deck.data.train);
    if (!deck.is_overridden("data.valid")) find_data_from(directory, deck.data.valid);
  } catch (const InputError& error) {
    log::warn("{}", error.what());  // the weights are another folder's
  }
}

std::optional<int64_t> step_of(const fs::path& weights) {
  if (is_checkpoint(weights)) return Checkpoint(weights).manifest().state.step;
  return weights.empty() ? std::nullopt : exported_step(weights);
}

}  // namespace

fs::path deck_file_for(const std::string& argument) {
  if (!is_folder(argument)) return argument;
  const fs::path folder = argument;
  if (is_file(folder / "deck.yaml")) return folder / "deck.yaml";
  const bool is_exported = has_weights(folder) || is_file(folder / adapter_config_file);
  fs::path above =
      (folder / (is_checkpoint(folder) ? "../.." : "..") / "deck.yaml").lexically_normal();
  if ((is_checkpoint(folder) || is_exported) && is_file(above)) return above;
  throw InputError("{}: it is a folder without a deck.yaml; name a deck, or a run's folder{}",
                   argument, is_exported ? ". A model's folder goes in model.from" : "");
}

TrainedModel TrainedModel::choose(World& world, Deck deck, const std::string& argument,
                                  std::string_view command) {
  const bool is_run = deck.file != argument;
  TrainedModel chosen;
  if (is_run) {
    const fs::path above = fs::path(deck.file).parent_path();
    const fs::path run = above.empty() ? "." : above;
    if (!deck.is_overridden("output")) deck.output = run;
    deck.edition = deck.edition.value_or(1);  // later ones are recorded
    // One rank looks, since the run may be saving.
    world.on_first_rank([&] { take_from_run(deck, run, argument); });
    deck.model.from = world.broadcast(deck.model.from);
    deck.data.train = unpack(world.broadcast(pack(deck.data.train)));
    deck.data.valid = unpack(world.broadcast(pack(deck.data.valid)));
  } else if (!deck.is_overridden("model.from") && newest_checkpoint_in(deck.output)) {
    chosen.advice =
        fmt::format("`lockstep {} {}` takes the model that the deck trained", command, deck.output);
  }
  world.together([&] { chosen.step = step_of(deck.model.from); });
  if (is_run && (chosen.step || !deck.is_overridden("model.from"))) forget_base(deck);
  // What a run has merged was rounded before, and rounding again would lose its adapter.
  const bool is_merged = chosen.step && !is_file(fs::path(deck.model.from) / adapter_config_file);
  if (is_merged && (is_run || deck.is_overridden("model.from"))) deck.lora.quantize = "none";
  chosen.deck = std::move(deck);
  return chosen;
}

void TrainedModel::report() const {
  log::info("using the weights in {}{}", deck.model.from,
            step ? fmt::format(", of step {}", *step) : "");
  if (!advice.empty()) log::warn("these are the weights that its run began with; {}", advice);
}

}  // namespace lockstep::cli
