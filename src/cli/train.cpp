#include "cli/commands.h"
#include "core/log.h"
#include "data/records/sources.h"
#include "files/fence.h"
#include "job/launch_mark.h"
#include "job/run_folder.h"
#include "job/signals.h"
#include "optim/schedule.h"
#include "runtime/adaptation.h"
#include "runtime/initial_weights.h"
#include "runtime/planning.h"
#include "tasks/deck_checks.h"
#include "train/baselines.h"
#include "train/disk.h"
#include "train/evaluation.h"
#include "train/loader.h"
#include "train/loop.h"
#include "train/resume.h"
#include "train/run_record.h"
#include "train/start.h"

namespace lockstep::cli {
namespace {

// Refuses a checkpoint that is not this deck's, and a folder that is not this run's.
std::vector<Fact> settle_definition(World& world, const Deck& deck, const Start& start,
                                    const std::function<std::vector<Fact>()>& define) {
  std::vector<Fact> definition;
  world.together([&] { definition = define(); });
  require_agreement(world, definition);
  world.on_first_rank([&] {
    if (start.resumes()) return require_same_run(deck, definition, start.checkpoint.value());
    if (start.branches()) require_same_model(deck, definition, start.checkpoint.value());
    require_no_foreign_model(deck.output);
  });
  if (start.checkpoint) inherit_facts(definition, start.checkpoint->manifest(), start.branches());
  return definition;
}

// Returns false if the run has ended, and so is left as it is.
bool has_work_left(World& world, const Deck& deck, const Start& start, int64_t total_steps) {
  const int64_t step = start.state().step;
  std::string ended;
  world.on_first_rank([&] {
    if (start.branches() && step >= total_steps) {
      throw InputError(
          "{}: the branch starts after step {}, but would end at step {}; raise train.steps",
          deck.where("train.branch_from"), step, total_steps);
    }
    if (!start.resumes() || !has_ended(deck, start.checkpoint.value(), total_steps)) return;
    RunRecord(deck, start.checkpoint, false).report_unused_changes();
    log::info("the run has ended at step {}, and {}/model is its model", step, deck.output);
    ended = "ended";
  });
  return world.broadcast(ended).empty();
}

void write_record(const Deck& deck, const Start& start, int64_t examples, int64_t model_width) {
  const RunRecord record(deck, start.checkpoint, start.branches());
  if (start.checkpoint) {
    log::info("{} from {}", start.branches() ? "branching" : "resuming",
              start.checkpoint->folder().string());
  }
  if (!start.resumes()) keep_foreign_records(deck.output);
  if (is_over(deck, start.state(), steps_in_run(deck, examples)))
    return record.report_unused_changes();
  record.report_changes(examples, model_width);
  record.write();
}

}  // namespace

ExitCode train(World& world, const Deck& given) {
  const LaunchMark launch = LaunchMark::of_this_process();
  const Stopwatch since_launch;
  Deck deck = with_edition(world, given);
  world.together([&] { check_deck(deck, DeckUse::training); });
  if (launch.restarts > 0) log::note(fmt::format("this is restart {}", launch.restarts));
  if (deck.parallel.restarts > 0 && launch.name().empty()) {
    log::warn("parallel.restarts needs lockstep to start the ranks: use --ranks or --slurm");
  }
  const fs::path output = deck.output;
  world.on_first_rank([&] {
    if (deck.data.synthetic) return;
    match_sources(deck.data.train, deck.where("data.train"));
    if (!deck.data.valid.empty()) match_sources(deck.data.valid, deck.where("data.valid"));
  });
  const FolderLock lock(world, output);
  check_run_folder(world, output, 0);
  Checkpointer checkpointer(world, deck);
  Start start(world, deck, checkpointer);
  const Deck model_deck = start.model_deck();
  ModelSource model = ModelSource::find(world, model_deck, ModelParts::weights);
  world.together([&] { check_best_metric(deck, *model.task); });
  Replica replica(world, deck, model, Mode::training);
  const auto leave = [&](ExitCode code) {
    start.remove_stand_in();
    replica.close();
    return code;
  };

  const WantsStop wants_stop = stop_or_time_limit(deck, since_launch);
  const Corpus train_corpus(world, model.corpus(deck, "train", replica.threads(), wants_stop));
  std::optional<Corpus> valid_corpus;
  if (deck.validates()) {
    valid_corpus.emplace(world, model.corpus(deck, "valid", replica.threads(), wants_stop));
  }
  const Source weights =
      start.checkpoint ? Source{} : initial_weights(replica, model, deck.train.seed);
  std::vector<Fact> definition = settle_definition(world, deck, start, [&] {
    return define_run(deck, model, train_corpus.digest(),
                      valid_corpus ? valid_corpus->digest() : 0);
  });
  std::optional<Manifest::Adaptation> lora;
  world.together([&] {
    if (start.checkpoint) start.checkpoint->use_base(model.weights);
    lora = adaptation_of(model, replica.plan());
  });

  // Nothing in the folder has changed up to here.
  lock.begin_changes();
  world.on_first_rank([&] { model.hold_description(output); });
  Dataset train_data = train_corpus.open(output, "train");
  const int64_t total_steps = steps_in_run(deck, train_data.size());
  checkpointer.tidy();
  if (!has_work_left(world, deck, start, total_steps)) return leave(ExitCode::done);
  std::optional<Dataset> valid_data;
  if (valid_corpus) valid_data = valid_corpus->open(output, "valid");
  if (start.resumes()) {
    world.on_first_rank(
        [&] { require_same_rows(deck, train_data, start.checkpoint.value().manifest()); });
  }
  definition.push_back(fact_of_rows(train_data));
  log::info("training on {} examples, {} tokens", train_data.size(), train_data.summary().tokens);
  warn_of_idle_ranks(replica.plan(), train_data.size());
  DiskUse disk(deck, replica.plan(), total_steps, start.state().step);
  world.on_first_rank([&] { disk.take_off_existing(output); });
  check_run_folder(world, output, disk.bytes());
  world.on_first_rank(
      [&] { write_record(deck, start, train_data.size(), model.model->sizes().width); });
  log::copy_to(output / "lockstep.log", fence::is_lost);

  replica.allocate();
  const auto starting_weights = [&] {
    return weights ? weights : initial_weights(replica, model, deck.train.seed);
  };
  Baselines baselines(replica, starting_weights, output / "baselines", definition, wants_stop);
  if (model.task->needs_baselines()) {
    stop::listen();
    const int64_t first_step = std::max<int64_t>(start.state().step, 1);  // an audit may repeat it
    if (!baselines.fill(train_data, sampler_for(deck, train_data), first_step, total_steps) ||
        (valid_data && !baselines.fill(*valid_data))) {
      log::info("stopped on request while scoring; run the same command to go on");
      return leave(ExitCode::stopped);
    }
  }
  if (start.checkpoint) {
    checkpointer.restore(*start.checkpoint, replica);
  } else if (!baselines.has_loaded_weights()) {
    load_weights(replica, weights);
  }
  Run run{.deck = deck,
          .model = model,
          .replica = replica,
          .train = train_data,
          .valid = valid_data ? &*valid_data : nullptr,
          .checkpointer = checkpointer,
          .definition = definition,
          .lora = lora,
          .state = start.state(),
          .resumes = start.resumes(),
          .since_launch = since_launch};
  start.checkpoint.reset();  // its open files would outlast their removal
  return leave(train_to_end(run));
}

}  // namespace lockstep::cli
