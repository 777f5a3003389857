#include "cli/commands.h"
#include "cli/trained_model.h"
#include "core/log.h"
#include "data/records/sources.h"
#include "runtime/initial_weights.h"
#include "tasks/deck_checks.h"
#include "tasks/tasks.h"
#include "train/baselines.h"
#include "train/evaluation.h"

namespace lockstep::cli {
namespace {

// By the model that the deck's file names, whichever the command line evaluates.
void score_starting_model(const Deck& deck, Replica& replica, Dataset& data) {
  World& world = replica.world();
  std::optional<Deck> start;
  world.together([&] {
    start = load_deck(deck.file, task_sections());
    if (!start->model.from.empty() || start->is_saved) return;
    throw InputError(
        "{}: task {} compares a model with the one that its training began with; name that here, "
        "or evaluate the run's folder",
        start->where("model.from"), deck.task);
  });
  const ModelSource model = ModelSource::find(world, start.value(), ModelParts::weights);
  if (!model.base.empty()) log::info("comparing it with {}", model.base);
  Baselines(replica, [&] {
    return initial_weights(replica, model, start.value().train.seed);
  }).fill(data);
}

}  // namespace

ExitCode eval(World& world, const Deck& given, const std::string& argument) {
  TrainedModel chosen = TrainedModel::choose(world, given, argument, "eval");
  Deck& deck = chosen.deck;
  world.together([&] { check_deck(deck, DeckUse::evaluating); });
  if (!deck.data.valid_fraction && !deck.data.synthetic) {
    world.on_first_rank([&] { match_sources(deck.data.valid, deck.where("data.valid")); });
  }
  const ModelSource model =
      ModelSource::find(world, deck, ModelParts::weights, ModelSource::Labels::of_model);
  world.together([&] { require_trained_model(deck, model, "eval"); });
  chosen.report();
  Replica replica(world, deck, model, Mode::evaluating);
  const Source weights = initial_weights(replica, model, deck.train.seed);
  Dataset data =
      Corpus(world, model.corpus(deck, "valid", replica.threads())).open(deck.output, "valid");

  replica.allocate();
  if (model.task->needs_baselines()) score_starting_model(deck, replica, data);
  load_weights(replica, weights);
  const int64_t step = deck.file == argument ? 0 : chosen.step.value_or(0);
  const std::optional<EvalRecord> record = evaluate(replica, data, step, [] { return false; });
  if (record && world.rank() == 0) print(record->json(record->tables_json()));
  replica.close();
  return ExitCode::done;
}

}  // namespace lockstep::cli
