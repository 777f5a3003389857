#include "train/stepper.h"

#include <array>
#include <cmath>
#include <utility>

#include "core/log.h"
#include "core/progress.h"
#include "core/stopwatch.h"
#include "optim/schedule.h"
#include "train/non_finite.h"
#include "train/routing.h"

namespace lockstep {
namespace {

// One bad batch should not end a long run, but this many in a row is no accident.
constexpr int64_t most_hopeless_steps = 5;
constexpr double seconds_between_looks = 3;

}  // namespace

Stepper::Stepper(const Deck& deck, Replica& replica, const Dataset& data, int64_t model_width,
                 RunState& state)
    : deck_(deck),
      replica_(replica),
      model_width_(model_width),
      state_(state),
      total_steps_(steps_in_run(deck, data.size())),
      discards_(data.summary().discards.counts()),
      loader_(data, sampler_for(deck, data), replica.task(), replica.plan(), Mode::training),
      scaler_(deck, replica.plan().request.dtype, state.scaler) {}

Stepper::Outcome Stepper::step(const std::function<bool()>& wants_stop, bool wants_save) {
  World& world = replica_.world();
  const Stopwatch clock;
  const double waited_before = progress::seconds_waited();
  progress::set_step(++state_.step);
  progress::at("reading a batch");
  Timeline& timeline = replica_.executor().timeline();
  const auto sum = [&](std::span<double> values) {
    timeline.wait_for(Span::Activity::communication, "sum over ranks", [&] { world.sum(values); });
  };
  Batch batch;
  timeline.wait_for(Span::Activity::data, "read a batch",
                    [&] { batch = loader_.take(state_.step); });
  const double seconds_reading = clock.seconds();
  std::array counts{static_cast<double>(replica_.mesh().speaks() ? batch.tokens : 0),
                    static_cast<double>(batch.targets), wants_save ? 1.0 : 0.0};
  sum(counts);

  StepRecord record{.step = state_.step,
                    .lr = learning_rate(deck_, state_.updates, total_steps_, model_width_),
                    .loss_scale = scaler_.scale(),
                    .tokens = std::llround(counts[0]),
                    .targets = std::llround(counts[1])};
  const StepInfo step_info{.micro_batches = batch.micro_batches,
                           .loss_scale = static_cast<float>(record.loss_scale),
                           .targets = record.targets,
                           .learning_rate = record.lr,
                           .update = state_.updates + 1};
  Totals totals = record.targets > 0 ? compute(batch, step_info, record.routing) : Totals{};
  const double own_flops = record.targets > 0 ? batch.flops : 0;

  // One sum carries the loss, the wish to stop, the work, and each rank's seconds and tokens.
  std::vector<double> sums(3 + 2 * world.size());
  const auto seconds = std::span(sums).subspan(3, world.size());
  const auto tokens = std::span(sums).last(world.size());
  sums[0] = totals[loss_total];
  sums[1] = wants_stop() ? 1 : 0;
  sums[2] = own_flops;
  seconds[world.rank()] = clock.seconds() - (progress::seconds_waited() - waited_before);
  tokens[world.rank()] = static_cast<double>(batch.tokens);
  sum(sums);
  // Stages differ in their work.
  const int peers = replica_.mesh().stage_ranks();
  for (int first = 0; first < world.size(); first += peers) {
    stragglers_[first].observe(seconds.subspan(first, peers), tokens.subspan(first, peers), first);
  }

  record.loss = sums[0] / static_cast<double>(std::max<int64_t>(record.targets, 1));
  record.loss += record.routing.balancing_loss.value_or(0);
  record.grad_norm = std::sqrt(totals[grad_squares_total]);
  const bool overflowed = !std::isfinite(record.grad_norm);
  record.skipped = overflowed || record.targets == 0;
  record.flops = sums[2];
  record.seconds = clock.seconds();
  if (record.step == 1) record.discards = discards_;
  notice_starving(seconds_reading, record.seconds);

  Outcome outcome{record, seconds[world.rank()], own_flops, sums[1] > 0, counts[2] > 0};
  if (overflowed) outcome.failure = handle_overflow(record, batch, step_info);
  if (record.targets > 0) scaler_.observe(overflowed);
  if (!record.skipped) {
    ++state_.updates;
    state_.hopeless_steps = 0;
  }
  return outcome;
}

AuditFinding Stepper::audit() {
  progress::at("auditing the ranks");
  replica_.executor().settle();
  return lockstep::audit(replica_, loader_.first_feed(state_.step),
                         static_cast<float>(scaler_.scale()));
}

// The host waits for the device once, at the end: the update itself looks whether to skip.
Totals Stepper::compute(const Batch& batch, const StepInfo& step_info, Routing& routing) {
  Executor& executor = replica_.executor();
  if (replica_.plan().request.experts > 0) {
    routing = train_with_experts(replica_, batch, step_info);
  } else {
    executor.train(batch.feeds, step_info);
  }
  executor.run(replica_.plan().update, {}, step_info);
  return executor.take_totals();
}

void Stepper::notice_starving(double seconds_reading, double seconds) {
  seconds_reading_ += seconds_reading;
  seconds_ += seconds;
  if (seconds_ < seconds_between_looks) return;
  if (std::exchange(seconds_reading_, 0) < std::exchange(seconds_, 0) / 4) return;
  log::warn_once(
      "steps wait for data a quarter of the time or more. Reading an example unpacks a whole "
      "compressed chunk, so store shards without compression or in small chunks, on a fast disk");
}

std::string Stepper::handle_overflow(const StepRecord& record, const Batch& batch,
                                     const StepInfo& step_info) {
  const auto failure = [&](const std::string& what) {
    replica_.executor().settle();
    return fmt::format("step {}: {}: {}", record.step, what,
                       explain_non_finite(replica_, replica_.plan().train, batch, step_info));
  };
  const bool loss_is_finite = std::isfinite(record.loss);
  if (loss_is_finite && scaler_.is_dynamic()) {
    if (!scaler_.is_at_minimum()) return "";
    return failure(fmt::format("the gradients overflow even at the minimum loss scale, {}",
                               record.loss_scale));
  }

  const char* what = loss_is_finite ? "the gradient norm is not finite"
                                    : "the forward pass overflowed, and the loss is not finite";
  ++state_.hopeless_steps;
  // At the last step, no later one can show that the model is still sound.
  const bool ends_in_doubt =
      state_.step == total_steps_ && (state_.updates == 0 || state_.hopeless_steps > 1);
  if (state_.hopeless_steps < most_hopeless_steps && !ends_in_doubt) {
    log::warn("step {}: {}; the step is skipped", record.step, what);
    return "";
  }
  return failure(fmt::format("{} ({} in a row)", what, state_.hopeless_steps));
}

}  // namespace lockstep
