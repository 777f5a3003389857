#include "plan/choose.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/progress.h"
#include "plan/estimate.h"

namespace lockstep {
namespace {

constexpr int64_t micro_batches_per_stage = 8;

// Largest first.
std::vector<int64_t> micro_sizes(const PlanRequest& request, const Pinned& pinned) {
  if (pinned.micro_tokens) return {*pinned.micro_tokens};
  const bool on_cpu = request.device == DeviceKind::cpu;
  // It decides the bits, so neither the ranks nor their memory may decide it.
  if (request.reproducible)
    return {std::max<int64_t>(request.largest_example(), on_cpu ? 1024 : 8192)};

  const int64_t ample_tokens = on_cpu ? 2048 : 65536;  // more make no GEMM faster
  const int64_t share = request.largest_share() / request.largest_example();
  int64_t ample = ample_tokens / request.largest_example();
  // A pipeline idles for (stages - 1) micro-batches in each step.
  if (request.mesh.pipeline > 1 && request.mode == Mode::training) {
    ample = std::min(ample, share / (micro_batches_per_stage * request.mesh.pipeline));
  }
  ample = std::max<int64_t>(ample, 1);
  std::vector<int64_t> sizes;
  for (int64_t rows = ceil_div(share, ceil_div(share, ample));; rows = ceil_div(rows, 2)) {
    sizes.push_back(rows * request.largest_example());
    if (rows == 1) return sizes;
  }
}

// Each sends more than the one before, and keeps less.
std::vector<int> stages(const PlanRequest& request, const std::optional<int>& pinned) {
  if (request.mode == Mode::generating) return {0};  // each rank goes its own way
  const bool training = request.mode == Mode::training;
  if (pinned) return {training || *pinned == 3 ? *pinned : 0};
  if (request.mesh.replicas() == 1) return {0};
  if (!training) return {0, 3};
  // Stage 1 gathers weights where stage 0 gathers gradients, which are seldom the narrower.
  const bool stage_0_sends_less = size_of(request.reduce_in) < size_of(request.dtype);
  return stage_0_sends_less ? std::vector{0, 1, 2, 3} : std::vector{1, 2, 3};
}

std::vector<bool> recomputations(const PlanRequest& request, const Pinned& pinned) {
  if (request.mode != Mode::training) return {false};
  return pinned.recompute ? std::vector{*pinned.recompute} : std::vector{false, true};
}

// With every saving, which is the least memory for any model of some depth.
Strategy leanest_strategy(const PlanRequest& request, const Pinned& pinned) {
  return {micro_sizes(request, pinned).back(), stages(request, pinned.zero).back(),
          recomputations(request, pinned).back()};
}

// As each stage's first rank sees it. Muon's ranks run different kernels, and all must come to the
// same choice. With `always_times`, one that does not fit gets a lower bound for its time.
Candidate assess(const PlanRequest& request, const Strategy& strategy, int64_t supply,
                 Scrutiny scrutiny, bool always_times = false) {
  Candidate result{request.mesh.on(0), strategy};
  const Speeds speeds = assumed_speeds(request);
  const auto look_at = [&](const Plan& plan) {
    result.peak = std::max(result.peak, plan.memory.peak());
    result.fits = result.peak <= supply;
    if (!result.fits && !always_times) return;
    const StepEstimate time = estimate_stage(plan, speeds);
    if (time.seconds() > result.time.seconds()) result.time = time;
    progress::beat();
  };
  const Plan first(request.on(result.mesh), strategy);
  look_at(first);
  std::vector<int> others = first.stages.telling();
  if (scrutiny == Scrutiny::all_stages) {
    others.resize(request.mesh.pipeline - 1);
    std::iota(others.begin(), others.end(), 1);
  }
  for (const int stage : others) {
    if (result.fits) look_at(first.at_stage(stage));
  }
  return result;
}

}  // namespace

bool can_fit(const PlanRequest& request, const Pinned& pinned, int64_t supply) {
  return assess(request, leanest_strategy(request, pinned), supply, Scrutiny::telling_stages).fits;
}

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

Strategy fastest_strategy(const PlanRequest& request, const Pinned& pinned) {
  return {micro_sizes(request, pinned).front(), stages(request, pinned.zero).front(),
          recomputations(request, pinned).front()};
}

Candidate choose_strategy(const PlanRequest& request, const Pinned& pinned, int64_t supply,
                          double seconds, Scrutiny scrutiny) {
  std::map<std::string, Candidate> tried;
  const auto assessed = [&](const Strategy& strategy, bool always_times = false) {
    const auto [entry, is_new] = tried.try_emplace(describe(strategy));
    if (is_new) entry->second = assess(request, strategy, supply, scrutiny, always_times);
    return entry->second;
  };
  const Candidate fastest = assessed(fastest_strategy(request, pinned), std::isfinite(seconds));
  if (fastest.fits || fastest.time.seconds() >= seconds) return fastest;
  // A search of meshes meets many on which nothing fits.
  if (request.mesh.splits_model()) {
    if (const Candidate leanest = assessed(leanest_strategy(request, pinned)); !leanest.fits)
      return leanest;
  }

  // Every saving costs time, so it is planned only with micro-batches that do not fit without it.
  const std::vector<int64_t> sizes = micro_sizes(request, pinned);
  const std::vector<int> zeros = stages(request, pinned.zero);
  Candidate best = fastest;
  std::vector<int64_t> too_large(zeros.size(), std::ssize(sizes));  // how many sizes, by stage
  for (const bool recompute : recomputations(request, pinned)) {
    int64_t count = std::ssize(sizes);
    for (size_t stage = 0; stage < zeros.size(); ++stage) {
      count = std::min(count, too_large[stage]);
      too_large[stage] = count;
      if (count == 0) continue;
      // Of those that fit, the largest: the estimate cannot tell that smaller is slower.
      const auto with_size = [&](int64_t i) {
        return assessed({sizes[i], zeros[stage], recompute});
      };
      const auto largest = first_that(0, count - 1, [&](int64_t i) { return with_size(i).fits; });
      if (const Candidate one = with_size(largest.value_or(count - 1)); one.beats(best)) best = one;
      count = too_large[stage] = largest.value_or(count);
    }
  }
  return best;
}

std::string describe(const Strategy& strategy, const Mesh& mesh) {
  return fmt::format("{}batch.micro_tokens={} memory.zero={} memory.recompute={}",
                     mesh.splits_model() ? mesh.keys() + " " : "", strategy.micro_tokens,
                     strategy.zero, strategy.recompute ? "block" : "none");
}

std::string describe(const Plan& plan) {
  const Offload offload = plan.request.offload;
  return describe(plan.strategy, plan.mesh()) +
         (offload == Offload::none ? "" : fmt::format(" memory.offload={}", name_of(offload)));
}

}  // namespace lockstep
