#include "plan/choose.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace lockstep {
namespace {

constexpr int most_ranks_to_advise = 1024;

// Rough times, in units of one token's forward and backward pass. All of them grow with the
// parameter count, so the model drops out. They only have to put the strategies in order.
struct Costs {
  int64_t ample_micro_tokens;  // more makes no GEMM faster
  int64_t reproducible_micro_tokens;
  double micro_batch;  // reading the weights and adding to the gradients once more
  double exchange;     // a reduce-scatter or all-gather of fp32 values for all parameters
  double update;
};
constexpr Costs cpu_costs{2048, 1024, 32, 24, 32};
constexpr Costs gpu_costs{65536, 8192, 400, 2000, 700};

const Costs& costs_of(const PlanRequest& request) {
  return request.device == DeviceKind::cpu ? cpu_costs : gpu_costs;
}

double time_of_step(const PlanRequest& request, const Strategy& strategy) {
  const Costs& costs = costs_of(request);
  const int64_t tokens = ceil_div(request.batch_size, request.ranks) * request.largest_example();
  const auto turns = static_cast<double>(ceil_div(tokens, strategy.micro_tokens));
  const double gather = size_of(request.dtype) / 4.0;
  const double reduce = size_of(request.reduce_in) / 4.0;
  const std::array exchanges{2 * reduce, reduce + gather, turns * reduce + gather,
                             turns * (reduce + 2 * gather)};
  return static_cast<double>(tokens) * (strategy.recompute ? 4.0 / 3 : 1) +
         turns * costs.micro_batch + exchanges.at(strategy.zero) * costs.exchange +
         costs.update / (strategy.shards_optimizer() ? request.ranks : 1);
}

std::vector<int64_t> micro_sizes(const PlanRequest& request) {
  const Costs& costs = costs_of(request);
  // It decides the bits, so neither the ranks nor their memory may decide it.
  if (request.reproducible)
    return {std::max(request.largest_example(), costs.reproducible_micro_tokens)};

  const int64_t share = request.largest_share() / request.largest_example();
  const int64_t ample = std::max<int64_t>(costs.ample_micro_tokens / request.largest_example(), 1);
  std::vector<int64_t> sizes;
  for (int64_t rows = ceil_div(share, ceil_div(share, ample));; rows = ceil_div(rows, 2)) {
    sizes.push_back(rows * request.largest_example());
    if (rows == 1) return sizes;
  }
}

std::vector<int> stages(const PlanRequest& request, const std::optional<int>& pinned) {
  if (request.mode == Mode::generating) return {0};  // each rank goes its own way
  const bool training = request.mode == Mode::training;
  if (pinned) return {training || *pinned == 3 ? *pinned : 0};
  if (request.ranks == 1) return {0};
  return training ? std::vector{0, 1, 2, 3} : std::vector{0, 3};
}

std::vector<Strategy> fastest_first(const PlanRequest& request, const Pinned& pinned) {
  std::vector<Strategy> strategies;
  const auto sizes = pinned.micro_tokens ? std::vector{*pinned.micro_tokens} : micro_sizes(request);
  for (const int64_t micro_tokens : sizes) {
    for (const int zero : stages(request, pinned.zero)) {
      if (request.mode != Mode::training || pinned.recompute != true) {
        strategies.push_back({micro_tokens, zero, false});
      }
      if (request.mode == Mode::training && pinned.recompute != false) {
        strategies.push_back({micro_tokens, zero, true});
      }
    }
  }
  std::ranges::stable_sort(
      strategies, {}, [&](const Strategy& strategy) { return time_of_step(request, strategy); });
  return strategies;
}

// Whether it fits with every saving, which is the least memory for any model of some depth.
bool can_fit(const PlanRequest& request, const Pinned& pinned, int64_t supply) {
  const Strategy leanest{pinned.micro_tokens.value_or(micro_sizes(request).back()),
                         stages(request, pinned.zero).back(), pinned.recompute.value_or(true)};
  return Plan(request, leanest).memory.peak() <= supply;
}

// The first of [low, high] for which `holds` does, given that it then holds for the rest.
std::optional<int64_t> first_that(int64_t low, int64_t high,
                                  const std::function<bool(int64_t)>& holds) {
  if (low > high || !holds(high)) return {};
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (holds(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace

Plan choose_plan(const PlanRequest& request, const Pinned& pinned, int64_t supply) {
  // Muon's ranks run different kernels, and all must come to the same choice.
  if (request.muon_momentum && request.rank != 0) {
    PlanRequest first = request;
    first.rank = 0;
    return {request, choose_plan(first, pinned, supply).strategy};
  }
  const int64_t fewest_tokens = pinned.micro_tokens.value_or(micro_sizes(request).back());
  // Planning takes time, so each stage is first tried with its smallest micro-batch.
  std::map<std::pair<int, bool>, bool> can_ever_fit;
  std::optional<Plan> smallest;
  for (const Strategy& strategy : fastest_first(request, pinned)) {
    const auto [entry, is_new] = can_ever_fit.try_emplace({strategy.zero, strategy.recompute});
    if (is_new) {
      Plan least(request, {fewest_tokens, strategy.zero, strategy.recompute});
      entry->second = least.memory.peak() <= supply;
      if (!smallest || least.memory.peak() < smallest->memory.peak()) smallest = std::move(least);
    }
    if (!entry->second) continue;
    if (Plan plan(request, strategy); plan.memory.peak() <= supply) return plan;
  }
  return std::move(smallest).value();
}

std::string ways_to_fit(const PlanRequest& request, const Pinned& pinned, int64_t supply,
                        bool ranks_share_supply) {
  // In reproducible mode `auto` does not shrink the micro-batches, but the user can.
  Pinned free;
  if (request.reproducible) free.micro_tokens = request.largest_example();
  if (can_fit(request, free, supply)) {
    return "it fits with " + describe(choose_plan(request, free, supply).strategy);
  }

  std::string ways;
  const auto ranks = first_that(request.ranks + 1, most_ranks_to_advise, [&](int64_t count) {
    PlanRequest wider = request;
    wider.ranks = static_cast<int>(count);
    return can_fit(wider, free, supply);
  });
  if (ranks) {
    ways =
        fmt::format("on {} ranks{}", *ranks, ranks_share_supply ? " with as much memory each" : "");
  }
  const auto cut = first_that(1, request.max_length - 2, [&](int64_t tokens) {
    PlanRequest shorter = request;
    shorter.max_length -= tokens;
    return can_fit(shorter, free, supply);
  });
  if (cut) {
    ways +=
        fmt::format("{}with data.max_length={}", ranks ? ", or " : "", request.max_length - *cut);
  }
  if (request.mode == Mode::training && !request.lora) {
    PlanRequest adapted = request;
    adapted.lora.rank = 8;
    if (can_fit(adapted, free, supply)) {
      ways += fmt::format("{}as a fine-tune with lora.rank=8", ways.empty() ? "" : ", or ");
    }
  }
  if (ways.empty()) return "neither more ranks nor shorter rows alone would make it fit";
  const bool is_pinned =
      request.reproducible || pinned.micro_tokens || pinned.zero || pinned.recompute;
  return fmt::format("it fits {}{}", ways, is_pinned ? ", using every saving" : "");
}

std::string describe(const Strategy& strategy) {
  return fmt::format("batch.micro_tokens={} memory.zero={} memory.recompute={}",
                     strategy.micro_tokens, strategy.zero, strategy.recompute ? "block" : "none");
}

}  // namespace lockstep
