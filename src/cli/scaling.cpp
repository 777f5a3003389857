#include "cli/scaling.h"

#include <fmt/format.h>

#include <set>

#include "files/json.h"

namespace lockstep::cli {
namespace {

constexpr int most_ranks = 1024;

Speeds speeds_for(const EstimateOptions& given, const Hardware& hardware) {
  Speeds speeds = assumed_speeds(hardware.device, hardware.threads);
  if (given.tflops) speeds.flops = 1e12 * *given.tflops;
  if (given.memory_bandwidth) speeds.memory_bandwidth = 1e9 * *given.memory_bandwidth;
  if (given.bandwidth) speeds.link_bandwidth = 1e9 * *given.bandwidth;
  if (given.latency) speeds.latency = 1e-6 * *given.latency;
  return speeds;
}

}  // namespace

ScalingEstimate::ScalingEstimate(const Deck& deck, const ModelSource& model,
                                 const Hardware& hardware, const EstimateOptions& options)
    : speeds_(speeds_for(options, hardware)),
      sweeps_{{"strong", "the same batch on more ranks"}, {"weak", "the same batch on each rank"}} {
  std::set<int> counts{hardware.ranks};
  for (int ranks = 1; ranks <= most_ranks; ranks *= 2) counts.insert(ranks);

  for (Sweep& sweep : sweeps_) {
    const bool is_weak = &sweep == &sweeps_.back();
    double first_pace = 0;  // examples a second on each rank, for the fewest ranks that fit
    for (const int ranks : counts) {
      Deck resized = deck;
      if (is_weak) resized.batch.size = ceil_div(deck.batch.size, hardware.ranks) * ranks;
      if (ranks > resized.batch.size) break;  // further ranks would have no example
      Hardware wider = hardware;
      wider.ranks = ranks;
      const Plan plan = plan_for(resized, model, Mode::training, wider);
      Row row{ranks, resized.batch.size, plan.strategy, plan.memory.peak() <= hardware.supply};
      if (row.fits) {
        row.time = estimate_step(plan, speeds_);
        const double pace = static_cast<double>(row.batch) / row.time.seconds() / ranks;
        if (first_pace == 0) first_pace = pace;
        row.efficiency = pace / first_pace;
      }
      sweep.rows.push_back(row);
    }
  }
}

std::string ScalingEstimate::table() const {
  std::string text = fmt::format(
      "An estimate, not a measurement, for ranks with {:g} TFLOP/s, memory of {:g} GB/s, and a "
      "link of {:g} GB/s and {:g} µs.",
      speeds_.flops / 1e12, speeds_.memory_bandwidth / 1e9, speeds_.link_bandwidth / 1e9,
      speeds_.latency * 1e6);
  for (const Sweep& sweep : sweeps_) {
    text += fmt::format("\n\nEstimated {} scaling: {}\n{:>6}{:>9}{:>12}{:>12}{:>12}", sweep.name,
                        sweep.meaning, "ranks", "batch", "step ms", "exposed ms", "efficiency");
    for (const Row& row : sweep.rows) {
      text += fmt::format("\n{:>6}{:>9}", row.ranks, row.batch);
      text += row.fits ? fmt::format("{:>12.1f}{:>12.1f}{:>11.0f}%  {}", 1e3 * row.time.seconds(),
                                     1e3 * row.time.exposed, 100 * row.efficiency,
                                     describe(row.strategy))
                       : "  it does not fit";
    }
  }
  return text;
}

nlohmann::ordered_json ScalingEstimate::json() const {
  nlohmann::ordered_json all{{"flops", speeds_.flops},
                             {"memory_bandwidth", speeds_.memory_bandwidth},
                             {"bandwidth", speeds_.link_bandwidth},
                             {"latency", speeds_.latency}};
  for (const Sweep& sweep : sweeps_) {
    for (const Row& row : sweep.rows) {
      auto& each = all[sweep.name].emplace_back();
      each = {{"ranks", row.ranks},
              {"batch", row.batch},
              {"zero", row.strategy.zero},
              {"fits", row.fits}};
      if (!row.fits) continue;
      each.update({{"seconds", row.time.seconds()},
                   {"exposed_seconds", row.time.exposed},
                   {"flops_per_rank", row.time.model_flops},
                   {"efficiency", row.efficiency}});
    }
  }
  return all;
}

}  // namespace lockstep::cli
