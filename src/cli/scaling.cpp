#include "cli/scaling.h"

#include <fmt/format.h>

#include <set>

#include "plan/estimate.h"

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

ScalingEstimate estimate_scaling(const Deck& deck, const ModelSource& model,
                                 const Hardware& hardware, const EstimateOptions& options) {
  const Speeds speeds = speeds_for(options, hardware);
  std::string table = fmt::format(
      "An estimate, not a measurement, for ranks with {:g} TFLOP/s, memory of {:g} GB/s, and a "
      "link of {:g} GB/s and {:g} µs.",
      speeds.flops / 1e12, speeds.memory_bandwidth / 1e9, speeds.link_bandwidth / 1e9,
      speeds.latency * 1e6);
  nlohmann::ordered_json json{{"flops", speeds.flops},
                              {"memory_bandwidth", speeds.memory_bandwidth},
                              {"bandwidth", speeds.link_bandwidth},
                              {"latency", speeds.latency}};
  std::set<int> counts{hardware.ranks};
  for (int ranks = 1; ranks <= most_ranks; ranks *= 2) counts.insert(ranks);

  for (const bool is_weak : {false, true}) {
    const char* sweep = is_weak ? "weak" : "strong";
    table +=
        fmt::format("\n\nEstimated {} scaling: the same batch on {}\n{:>6}{:>9}{:>12}{:>12}{:>12}",
                    sweep, is_weak ? "each rank" : "more ranks", "ranks", "batch", "step ms",
                    "exposed ms", "efficiency");
    double first_pace = 0;  // examples a second on each rank, for the fewest ranks that fit
    for (const int ranks : counts) {
      Deck resized = deck;
      int64_t& batch = resized.batch.size;
      if (is_weak) batch = ceil_div(batch, hardware.ranks) * ranks;
      if (ranks > batch) break;  // further ranks would have no example
      Hardware wider = hardware;
      wider.ranks = ranks;
      const Plan plan = plan_for(resized, model, Mode::training, wider);
      const bool fits = plan.memory.peak() <= hardware.supply;
      table += fmt::format("\n{:>6}{:>9}{}", ranks, batch, fits ? "" : "  it does not fit");
      auto& row = json[sweep].emplace_back();
      row = {{"ranks", ranks}, {"batch", batch}, {"zero", plan.strategy.zero}, {"fits", fits}};
      if (!fits) continue;

      const StepEstimate time = estimate_step(plan, speeds);
      const double pace = static_cast<double>(batch) / time.seconds() / ranks;
      if (first_pace == 0) first_pace = pace;
      const double efficiency = pace / first_pace;
      table += fmt::format("{:>12.1f}{:>12.1f}{:>11.0f}%  {}", 1e3 * time.seconds(),
                           1e3 * time.exposed, 100 * efficiency, describe(plan.strategy));
      row.update({{"seconds", time.seconds()},
                  {"exposed_seconds", time.exposed},
                  {"flops_per_rank", time.model_flops},
                  {"efficiency", efficiency}});
    }
  }
  return {table, json};
}

}  // namespace lockstep::cli
