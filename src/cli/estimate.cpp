#include "cli/estimate.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "core/log.h"
#include "plan/estimate.h"
#include "scale/figures.h"
#include "train/disk.h"

namespace lockstep::cli {
namespace {

constexpr int most_ranks = 1024;

Speeds speeds_for(const EstimateOptions& given, const PlanRequest& request, const KnownGpu& gpu) {
  Speeds speeds = assumed_speeds(request, gpu);
  if (given.tflops) speeds.flops = 1e12 * *given.tflops;
  if (given.memory_bandwidth) speeds.memory_bandwidth = 1e9 * *given.memory_bandwidth;
  if (given.latency) speeds.latency = 1e-6 * *given.latency;
  return speeds;
}

double tokens_in_step(const Plan& plan) {
  return static_cast<double>(plan.request.batch_size * plan.request.largest_example());
}

class Estimator {
 public:
  Estimator(const Deck& deck, const Plan& chosen, const KnownGpu& gpu,
            const EstimateOptions& options)
      : deck_(deck),
        chosen_(chosen),
        speeds_(speeds_for(options, chosen.request, gpu)),
        on_gpu_(chosen.request.device == DeviceKind::cuda),
        tokens_(options.tokens) {
    if (!tokens_ && deck.train.steps) {
      tokens_ = static_cast<double>(*deck.train.steps) * tokens_in_step(chosen);
    }
    result_.text = fmt::format(
        "An estimate, not a measurement, for ranks with {:.4g} TFLOP/s in {}, memory of {:.4g} "
        "GB/s, and a link of {:g} GB/s and {:g} µs.",
        speeds_.flops / 1e12, name_of(chosen.request.dtype), speeds_.memory_bandwidth / 1e9,
        speeds_.link_bandwidth / 1e9, speeds_.latency * 1e6);
    if (speeds_.node_bandwidth > 0 && speeds_.node_bandwidth != speeds_.link_bandwidth) {
      result_.text += fmt::format("\nWithin a node of {}, the link has {:g} GB/s.",
                                  chosen.request.links.node_size, speeds_.node_bandwidth / 1e9);
    }
    if (on_gpu_ && !options.tflops) {
      result_.text +=
          fmt::format("\nThat rate is assumed: {:.0f}% of the peak of one {}.",
                      100 * speeds_.flops / gpu.peak_flops(chosen.request.dtype), gpu.model);
    }
    result_.json = {{"flops", speeds_.flops},
                    {"memory_bandwidth", speeds_.memory_bandwidth},
                    {"bandwidth", speeds_.link_bandwidth},
                    {"latency", speeds_.latency}};
  }

  void add_whole_run(bool fits) {
    std::string& text = result_.text;
    if (!tokens_) {
      text +=
          "\n\nThe deck's length depends on its data. For the whole run's hours and disk, set "
          "train.steps or give --tokens.";
      return;
    }
    const int64_t steps = std::llround(std::ceil(*tokens_ / tokens_in_step(chosen_)));
    OrderedJson& run = result_.json["run"] = {{"steps", steps}, {"tokens", *tokens_}};
    text += fmt::format("\n\nThe whole run: {} steps, {} tokens", steps, scale::figure(*tokens_));
    if (fits) {
      const Hours hours = hours_for(chosen_, estimate_step(chosen_, speeds_));
      run.update({{"hours", hours.wall}, {unit_key(), hours.charged}});
      text += fmt::format("\n  {:<14}{:>11}  (without start-up, evaluations and saves)", "hours",
                          scale::figure(hours.wall));
      text += fmt::format("\n  {:<14}{:>11}", unit(), scale::figure(hours.charged));
    }
    const DiskUse disk(deck_, chosen_, steps);
    run.update({{"disk_bytes", disk.bytes()},
                {"checkpoint_bytes", disk.checkpoint_bytes},
                {"export_bytes", disk.export_bytes}});
    text += fmt::format("\n  {:<14}{:>11}  (checkpoints: {} x {}; exports: {} x {}; not the data)",
                        "disk", log::human_bytes(disk.bytes()), disk.checkpoints,
                        log::human_bytes(disk.checkpoint_bytes), disk.exports,
                        log::human_bytes(disk.export_bytes));
  }

  void add_sweep(const ModelSource& model, const Hardware& hardware, bool is_weak) {
    std::set<int> counts{hardware.ranks};
    // Only the data axis grows. Fewer ranks than a copy of the model has get a mesh of their own.
    const int model_ranks = chosen_.mesh().model_ranks();
    for (auto ranks = static_cast<int>(deck_.parallel.model_ranks()); ranks < model_ranks;
         ranks *= 2)
      counts.insert(ranks);
    for (int ranks = model_ranks; ranks <= most_ranks; ranks *= 2) counts.insert(ranks);
    std::string& text = result_.text;
    const char* sweep = is_weak ? "weak" : "strong";
    text +=
        fmt::format("\n\nEstimated {} scaling: the same batch on {}\n{:>6}{:>9}{:>12}{:>12}{:>12}",
                    sweep, is_weak ? "each rank" : "more ranks", "ranks", "batch", "step ms",
                    "exposed ms", "efficiency");
    if (tokens_) text += fmt::format("{:>10}{:>12}", "hours", unit());
    double first_pace = 0;  // examples a second on each rank, for the fewest ranks that fit
    for (const int ranks : counts) {
      Deck resized = ranks < model_ranks ? deck_ : on_mesh(deck_, chosen_.mesh());
      int64_t& batch = resized.batch.size;
      if (is_weak) batch = ceil_div(ceil_div(batch, chosen_.mesh().data) * ranks, model_ranks);
      if (ranks / model_ranks > batch) break;  // further ranks would have no example
      Hardware wider = hardware;
      wider.ranks = ranks;
      const Plan plan = plan_for(resized, model, Mode::training, wider);
      const bool fits = plan.memory.peak() <= hardware.supply;
      text += fmt::format("\n{:>6}{:>9}{}", ranks, batch, fits ? "" : "  it does not fit");
      OrderedJson& row = result_.json[sweep].emplace_back();
      row = {{"ranks", ranks}, {"batch", batch}, {"zero", plan.strategy.zero}, {"fits", fits}};
      if (!fits) continue;

      const StepEstimate time = estimate_step(plan, speeds_);
      const double pace = static_cast<double>(batch) / time.seconds() / ranks;
      if (first_pace == 0) first_pace = pace;
      const double efficiency = pace / first_pace;
      text += fmt::format("{:>12.1f}{:>12.1f}{:>11.0f}%", 1e3 * time.seconds(), 1e3 * time.exposed,
                          100 * efficiency);
      row.update({{"seconds", time.seconds()},
                  {"exposed_seconds", time.exposed},
                  {"idle_seconds", time.idle},
                  {"flops_per_rank", time.model_flops},
                  {"efficiency", efficiency}});
      if (tokens_) {
        const Hours hours = hours_for(plan, time);
        text +=
            fmt::format("{:>10}{:>12}", scale::figure(hours.wall), scale::figure(hours.charged));
        row.update({{"hours", hours.wall}, {unit_key(), hours.charged}});
      }
      text += "  " + describe(plan);
    }
  }

  RunEstimate finish() && { return std::move(result_); }

 private:
  struct Hours {
    double wall;
    double charged;  // times the GPUs, or the cores
  };

  Hours hours_for(const Plan& plan, const StepEstimate& step) const {
    const double wall = tokens_.value() / tokens_in_step(plan) * step.seconds() / 3600;
    return {wall, wall * plan.mesh().ranks() * (on_gpu_ ? 1 : plan.request.threads)};
  }
  const char* unit() const { return on_gpu_ ? "GPU-hours" : "core-hours"; }
  const char* unit_key() const { return on_gpu_ ? "gpu_hours" : "core_hours"; }

  const Deck& deck_;
  const Plan& chosen_;
  Speeds speeds_;
  bool on_gpu_;
  std::optional<double> tokens_;  // of the whole run
  RunEstimate result_;
};

}  // namespace

RunEstimate estimate_run(const Deck& deck, const ModelSource& model, const Plan& chosen,
                         const Hardware& hardware, const KnownGpu& gpu,
                         const EstimateOptions& options) {
  Estimator estimator(deck, chosen, gpu, options);
  estimator.add_whole_run(chosen.memory.peak() <= hardware.supply);
  for (const bool is_weak : {false, true}) estimator.add_sweep(model, hardware, is_weak);
  return std::move(estimator).finish();
}

}  // namespace lockstep::cli
