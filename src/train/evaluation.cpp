#include "train/evaluation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/log.h"
#include "core/progress.h"
#include "core/stopwatch.h"
#include "files/utf8.h"
#include "runtime/runner.h"
#include "train/loader.h"
#include "train/non_finite.h"

namespace lockstep {
namespace {

// A quick evaluation passes without a word.
constexpr double seconds_before_status = 2;

// This data rank's share. Returns the sum of its losses, on the rank that speaks for it.
double score_batch(Replica& replica, const Task& task, const Batch& batch, Tally& tally) {
  ReplicaRunner runner(replica);
  const bool speaks = replica.mesh().speaks();
  // The others only take part in what it generates.
  const bool scores = speaks || !replica.plan().generate.steps.empty();
  Tally unheard;
  double loss = 0;
  for (size_t i = 0; i < batch.feeds.size(); ++i) {
    runner.evaluate(batch.feeds[i]);
    const Totals totals = replica.executor().take_totals();
    loss += totals.at(loss_total);
    if (scores && std::isfinite(loss)) {
      task.score({batch.examples[i], batch.feeds[i].sizes[task.targets()], totals}, runner,
                 speaks ? tally : unheard);
    }
    runner.finish();
  }
  return speaks ? loss : 0;
}

// The one place where the ranks' metrics meet.
void reduce_metrics(World& world, const Task& task, const Tally& own, EvalRecord& record) {
  Tally tally;
  for (const Fields& of_rank : world.all_gather_fields(own.to_fields())) tally.add(of_rank);
  Scores scores = task.conclude(tally);
  scores.metrics["perplexity"] = std::exp(record.loss);
  for (const std::string& name : task.metrics()) {
    if (scores.metrics.contains(name)) record.metrics.emplace_back(name, scores.metrics[name]);
  }
  record.tables = std::move(scores.tables);
}

}  // namespace

std::optional<EvalRecord> evaluate(Replica& replica, const Dataset& data, int64_t step,
                                   const std::function<bool()>& wants_stop) {
  const Plan& plan = replica.plan();
  std::vector<Ingredient> sources = data.summary().mixture;
  if (sources.empty()) sources = {{data.size()}};
  int64_t batches = 0;
  for (const Ingredient& source : sources)
    batches += ceil_div(source.examples, plan.request.batch_size);
  EvalRecord record{
      .step = step, .examples = data.size(), .discards = data.summary().discards.counts()};
  Tally tally;
  const Stopwatch clock;

  int64_t done = 0;
  int64_t first_example = 0;
  for (const Ingredient& source : sources) {
    const Sampler in_order{.examples = source.examples,
                           .batch_size = plan.request.batch_size,
                           .shuffle = false,
                           .first_example = first_example};
    first_example += source.examples;
    DataLoader loader(data, in_order, replica.task(), plan, Mode::evaluating);
    Ratio own;
    for (int64_t number = 1; number <= in_order.steps_per_epoch(); ++number) {
      progress::at("evaluation");
      const Batch batch = loader.take(number);
      std::array sums{score_batch(replica, replica.task(), batch, tally),
                      static_cast<double>(batch.targets), wants_stop() ? 1.0 : 0.0};
      replica.world().sum(sums);
      const auto [loss, targets, stops] = sums;

      if (!std::isfinite(loss)) {
        throw SharedError({FailureKind::numbers},
                          "the validation loss is not finite: " +
                              explain_non_finite(replica, plan.infer, batch, {}));
      }
      if (++done < batches && stops > 0) return {};
      own.add(loss, targets);
      if (clock.seconds() > seconds_before_status) {
        log::status(static_cast<double>(done) / static_cast<double>(batches),
                    fmt::format("evaluating: batch {}/{}", done, batches));
      }
    }
    record.loss += own.sum;
    record.targets += std::llround(own.count);
    if (sources.size() > 1 && own.count > 0)
      record.sources.emplace_back(source.name, own.sum / own.count);
  }
  if (record.targets == 0) {
    throw SharedError(ExitCode::bad_input, "data.valid is too small: none of it drew a target");
  }
  record.loss /= static_cast<double>(record.targets);
  reduce_metrics(replica.world(), replica.task(), tally, record);
  return record;
}

void check_best_metric(const Deck& deck, const Task& task) {
  const std::vector<std::string> names = task.metrics();
  const std::string& metric = deck.train.best_metric;
  if (metric == "loss" || std::ranges::count(names, metric) > 0) return;
  throw InputError("{}: task {} has no metric {}; it has loss, {}", deck.where("train.best_metric"),
                   deck.task, excerpt(metric), fmt::join(names, ", "));
}

}  // namespace lockstep
