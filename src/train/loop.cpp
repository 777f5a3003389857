#include "train/loop.h"

#include <cmath>

#include "checkpoint/export.h"
#include "core/log.h"
#include "core/progress.h"
#include "job/launch_mark.h"
#include "job/signals.h"
#include "profile/profiler.h"
#include "runtime/planning.h"
#include "runtime/transfer.h"
#include "train/evaluation.h"
#include "train/health.h"
#include "train/metrics_logger.h"
#include "train/progress_line.h"
#include "train/saver.h"
#include "train/stepper.h"

namespace lockstep {
namespace {

bool is_out_of_patience(const Deck& deck, const RunState& state) {
  return deck.train.patience && state.best_metric == deck.train.best_metric &&
         state.stale_evaluations >= *deck.train.patience;
}

bool has_new_best(const Deck& deck, const RunState& state) {
  return deck.train.keep_best && state.best_step == state.step && state.step > 0;
}

class Loop {
 public:
  explicit Loop(Run& run)
      : run_(run),
        deck_(run.deck),
        world_(run.replica.world()),
        state_(run.state),
        stepper_(deck_, run.replica, run.train, run.model.model->sizes().width, state_),
        first_step_(state_.step),
        saved_(run.resumes ? state_ : RunState{}),
        logger_(deck_.output, run.replica, state_, stepper_.total_steps()),
        saver_(deck_, run.model, run.replica, run.checkpointer,
               !is_over() && saves_midway(deck_, stepper_.total_steps())),
        line_(deck_, run.replica, state_, stepper_.total_steps(), run.valid, logger_) {}

  ExitCode run() {
    stop::listen();
    progress::set_step(state_.step);
    forget_lost_best();
    warn_of_another_strategy();
    if (!audits() || state_.audited_step < 0) state_.audited_step = audits() ? state_.step : -1;
    try {
      return take_steps();
    } catch (const SharedError&) {
      settle();
      warn_if_it_fails([&] { saver_.finish(); });
      throw;
    }
  }

 private:
  // What is due after a step is done at the top, so a resume picks up an interrupted evaluation.
  ExitCode take_steps() {
    for (;; step()) {
      if (is_over() || stopping_) profiler_.finish();
      if (is_over() && state_.updates == 0) {
        throw SharedError({FailureKind::numbers},
                          "every step was skipped, so nothing was learnt; lower loss_scale.initial "
                          "if the steps overflowed, or train for longer");
      }
      audit_before_leaving();
      // Saving comes first, so that a failure in the evaluation loses no step.
      if (save_is_due()) save();
      if (!stopping_ && evaluation_is_due()) evaluate();
      audit_before_leaving();
      const bool is_best = has_new_best(deck_, state_);
      if (is_over() || stopping_ || is_best || is_saved()) save();
      if (is_best) export_to("best");
      if (is_over() && !evaluation_is_due()) return finish();
      if (stopping_) break;
    }
    saver_.finish();
    log::info("stopped on request after step {}; run the same command to go on", state_.step);
    return ExitCode::stopped;
  }

  // Before anything but the next step reads the weights. All ranks must do it at the same place,
  // since on the CPU a gather advances only while its ranks attend to it.
  void settle() { run_.replica.executor().settle(); }

  bool every(int64_t steps) const {
    return steps > 0 && state_.step > 0 && state_.step % steps == 0;
  }
  bool is_over() const { return lockstep::is_over(deck_, state_, stepper_.total_steps()); }

  bool is_saved() const { return state_.step > 0 && saved_.step == state_.step; }

  // A branch saves at once, since its parent may remove the checkpoint that it came from.
  bool save_is_due() const {
    return (!run_.resumes && state_.step == first_step_) || is_over() || stopping_ ||
           interval_is_up_ || every(deck_.train.save_every) ||
           every(deck_.train.keep_every.value_or(0));
  }

  bool evaluation_is_due() const {
    if (run_.valid == nullptr || state_.evaluated_step == state_.step) return false;
    if (deck_.train.eval_first && state_.evaluated_step < 0) return true;
    return is_over() || every(deck_.train.eval_every);
  }

  // The time limit waits for one step, or a job that requeues itself might never advance.
  bool wants_stop() const {
    return state_.step > first_step_ ? stop_or_time_limit(deck_, run_.since_launch)()
                                     : stop::requested();
  }

  void step() {
    profiler_.begin_step(state_.step + 1);
    const bool wants_save = since_save_.seconds() >= deck_.train.save_interval.value_or(INFINITY);
    const Stepper::Outcome outcome = stepper_.step([&] { return wants_stop(); }, wants_save);
    logger_.add(outcome.record, outcome.busy_seconds);
    if (!outcome.failure.empty()) fail(outcome.failure);
    if (const std::string failure = health_.observe(outcome.record); !failure.empty())
      fail(failure);
    profiler_.end_step(outcome.flops);
    stopping_ = outcome.stop;
    interval_is_up_ = outcome.save;
    line_.stepped(outcome.record);
    saver_.poll();
    if (audits() && every(deck_.train.audit_every)) audit();
    if (every(deck_.train.check_every)) {
      settle();
      require_same_weights(run_.replica, ExitCode::failure);
    }
  }

  bool audits() const {
    return deck_.train.audit_every > 0 && run_.replica.mesh().data > run_.replica.mesh().experts;
  }

  // Not after only a few steps, where it would be a large share of the work.
  void audit_before_leaving() {
    if (!audits() || !(is_over() || stopping_) || state_.step == first_step_) return;
    if (4 * (state_.step - state_.audited_step) >= deck_.train.audit_every) audit();
  }

  // A wrong gradient has reached every rank's weights, so what was saved since cannot be trusted.
  void audit() {
    const AuditFinding finding = stepper_.audit();
    if (finding.ranks.empty()) {
      state_.audited_step = state_.step;
      return;
    }
    warn_if_it_fails([&] { saver_.finish(); });
    const bool has_saved = run_.checkpointer.distrust_after(state_.audited_step) > 0;
    throw SharedError(
        {FailureKind::hardware, finding.ranks},
        fmt::format(
            "step {}: the audit failed: {}; suspect the hardware{}", state_.step, finding.message,
            has_saved
                ? fmt::format(". What was saved after step {} is set aside", state_.audited_step)
                : ""));
  }

  // `auto` goes by the memory that is free at each launch.
  void warn_of_another_strategy() {
    const std::string before = std::exchange(state_.strategy, describe(run_.replica.plan()));
    if (std::exchange(state_.ranks, world_.size()) != world_.size() || before == state_.strategy)
      return;
    log::warn(
        "this launch has other memory settings than the last, which may change results by "
        "rounding; for the same bits, set {}",
        before);
  }

  static void warn_if_it_fails(const std::function<void()>& work) {
    try {
      work();
    } catch (const SharedError& error) {
      log::warn("{}", error.what());
    }
  }

  // Skipped steps have left the weights as they were, and another precision may get further.
  [[noreturn]] void fail(const std::string& cause) {
    if (state_.updates > 0 && !is_over()) warn_if_it_fails([&] { save(); });
    throw SharedError({FailureKind::numbers}, cause);
  }

  // train.keep_best may have been off when the best model so far came and went.
  void forget_lost_best() {
    if (std::exchange(state_.best_metric, deck_.train.best_metric) != deck_.train.best_metric) {
      state_.best_step = -1;
      state_.stale_evaluations = 0;
    }
    if (!deck_.train.keep_best || state_.best_step <= 0 || state_.best_step == state_.step) return;
    std::string kept;
    world_.on_first_rank([&] {
      const fs::path best = fs::path(deck_.output) / "best";
      if (is_folder(best) && exported_step(best).value_or(state_.best_step) >= state_.best_step)
        kept = "kept";
    });
    if (!world_.broadcast(kept).empty()) return;
    log::warn("the best model so far, of step {}, was not kept; the best from here on will be",
              state_.best_step);
    state_.best_step = -1;
  }

  void evaluate() {
    settle();
    const auto between_batches = [&] {
      saver_.poll();
      return wants_stop();
    };
    const Stopwatch clock;
    const std::optional<EvalRecord> record =
        lockstep::evaluate(run_.replica, *run_.valid, state_.step, between_batches);
    stopping_ = !record;
    if (!record) return;
    line_.evaluated(clock.seconds());
    logger_.add(*record);
    log::info("{}", record->for_people());

    state_.evaluated_step = state_.step;
    health_.observe(*record);
    const double badness = record->badness(deck_.train.best_metric);
    if (state_.best_step < 0 || badness < state_.best_loss) {
      state_.best_step = state_.updates > 0 ? state_.step : 0;
      state_.best_loss = badness;
      state_.stale_evaluations = 0;
    } else {
      ++state_.stale_evaluations;
    }
  }

  void save() {
    settle();
    const bool has_news =
        saved_.step != state_.step || saved_.evaluated_step != state_.evaluated_step;
    if (!has_news || state_.step == 0) return;
    const Stopwatch clock;
    is_saved() ? saver_.amend(state_) : write_checkpoint();
    saved_ = state_;
    line_.saved(clock.seconds());
  }

  void write_checkpoint() {
    // A checkpoint is put together from all ranks' slices, so replicas must not have drifted.
    const bool has_replicas =
        !run_.replica.plan().strategy.shards_optimizer() || run_.replica.mesh().splits_model();
    if (has_replicas && deck_.train.check_every > 0 && !every(deck_.train.check_every)) {
      require_same_weights(run_.replica, ExitCode::failure);
    }
    saver_.begin({.state = state_,
                  .definition = run_.definition,
                  .lora = run_.lora,
                  .deck = to_yaml(deck_),
                  .directory = directory_});
    since_save_ = {};
  }

  // From the checkpoint, so that no rank has to gather the model.
  void export_to(const char* name, const char* adapter = nullptr) {
    saver_.finish();
    progress::at("exporting the model");
    const fs::path output = deck_.output;
    world_.on_first_rank([&] {
      Checkpoint checkpoint(run_.checkpointer.path_of(state_.step));
      checkpoint.use_base(run_.model.weights);  // it may have moved since the save
      const fs::path model = output / name, beside = adapter && run_.lora ? output / adapter : "";
      if (!export_model(checkpoint, deck_.exports, model, beside)) return;
      const bool has_model = deck_.exports.merge || beside.empty();
      log::info("wrote {}{}{}, of step {}", has_model ? model.string() : "",
                has_model && !beside.empty() ? " and " : "", beside.string(), state_.step);
    });
  }

  ExitCode finish() {
    if (is_out_of_patience(deck_, state_)) {
      log::info("stopping early: the validation {} has not improved since step {}",
                deck_.train.best_metric, state_.best_step);
    }
    if (deck_.train.keep_best && state_.best_step == 0) {
      log::warn("no evaluation beat the model that the run began with, so there is no best/");
    }
    if (state_.step > stepper_.total_steps()) {
      log::warn(
          "the run is past step {} already, so this is the model of step {}; `lockstep export` "
          "takes any checkpoint",
          stepper_.total_steps(), state_.step);
    }
    health_.report_end(stepper_.total_steps());
    export_to("model", "adapter");
    return ExitCode::done;
  }

  Run& run_;
  const Deck& deck_;
  World& world_;
  RunState& state_;
  Stepper stepper_;
  int64_t first_step_;
  std::string directory_ = fs::current_path();
  RunState saved_;
  MetricsLogger logger_;
  Saver saver_;
  Health health_{state_};
  Stopwatch since_save_;
  bool interval_is_up_ = false;
  ProgressLine line_;
  bool stopping_ = false;
  Profiler profiler_{deck_, run_.replica};
};

}  // namespace

WantsStop stop_or_time_limit(const Deck& deck, const Stopwatch& since_launch) {
  // Restarts share one limit.
  const double spent = LaunchMark::of_this_process().seconds_before;
  return [limit = deck.train.time_limit.value_or(INFINITY) - spent, since_launch] {
    return stop::requested() || since_launch.seconds() >= limit;
  };
}

bool is_over(const Deck& deck, const RunState& state, int64_t total_steps) {
  return state.step >= total_steps || is_out_of_patience(deck, state);
}

bool has_ended(const Deck& deck, const Checkpoint& checkpoint, int64_t total_steps) {
  const fs::path output = deck.output;
  const RunState& state = checkpoint.manifest().state;
  return is_over(deck, state, total_steps) &&
         is_exported(checkpoint, deck.exports, output / "model", output / "adapter") &&
         (!has_new_best(deck, state) || is_exported(checkpoint, deck.exports, output / "best"));
}

ExitCode train_to_end(Run& run) { return Loop(run).run(); }

}  // namespace lockstep
