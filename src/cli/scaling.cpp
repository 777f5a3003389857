#include "cli/scaling.h"

#include <fmt/format.h>

#include <set>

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

std::string ScalingEstimate::json() const {
  std::string text =
      fmt::format(R"({{"flops":{},"memory_bandwidth":{},"bandwidth":{},"latency":{})",
                  speeds_.flops, speeds_.memory_bandwidth, speeds_.link_bandwidth, speeds_.latency);
  for (const Sweep& sweep : sweeps_) {
    text += fmt::format(R"(,"{}":[)", sweep.name);
    for (const Row& row : sweep.rows) {
      text += fmt::format(R"({}{{"ranks":{},"batch":{},"zero":{},"fits":{})",
                          &row == sweep.rows.data() ? "" : ",", row.ranks, row.batch,
                          row.strategy.zero, row.fits);
      if (row.fits) {
        text +=
            fmt::format(R"(,"seconds":{},"exposed_seconds":{},"flops_per_rank":{},"efficiency":{})",
                        row.time.seconds(), row.time.exposed, row.time.model_flops, row.efficiency);
      }
      text += '}';
    }
    text += ']';
  }
  return text + '}';
}

}  // namespace lockstep::cli
