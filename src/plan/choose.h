#pragma once

#include <cmath>
#include <optional>
#include <string>

#include "plan/estimate.h"

namespace lockstep {

// The parts of a strategy and a mesh that the user has fixed.
struct Pinned {
  std::optional<int64_t> micro_tokens;
  std::optional<int> zero;
  std::optional<bool> recompute;
  std::optional<int> tensor;
  std::optional<int> context;
  std::optional<int> pipeline;
  std::optional<int> experts;
  Offload least_offload = Offload::none;
  Offload most_offload = Offload::none;

  int64_t model_ranks() const {
    return int64_t{tensor.value_or(1)} * context.value_or(1) * pipeline.value_or(1);
  }
  Pinned with_free_axes_at_one() const {
    Pinned fixed = *this;
    for (std::optional<int>* axis :
         {&fixed.tensor, &fixed.context, &fixed.pipeline, &fixed.experts})
      *axis = axis->value_or(1);
    return fixed;
  }
};

// One way to run a request.
struct Candidate {
  Mesh mesh;
  Strategy strategy;
  int64_t peak = 0;  // on the fullest stage
  bool fits = false;
  StepEstimate time;  // if it fits

  bool beats(const Candidate& other) const {
    if (fits != other.fits) return fits;
    return fits ? std::pair(time.seconds(), peak) < std::pair(other.time.seconds(), other.peak)
                : peak < other.peak;
  }
};

enum class Scrutiny { telling_stages, all_stages };

// The one without any saving that is not pinned.
Strategy fastest_strategy(const PlanRequest& request, const Pinned& pinned);

// On the request's mesh: that one if its peak is within `supply` bytes, or else the fastest that
// is, by the estimate. If there is none, the smallest. It gives up once none can take under
// `seconds`.
Candidate choose_strategy(const PlanRequest& request, const Pinned& pinned, int64_t supply,
                          double seconds = INFINITY, Scrutiny scrutiny = Scrutiny::telling_stages);

// Whether it fits with every saving that is not pinned.
bool can_fit(const PlanRequest& request, const Pinned& pinned, int64_t supply);

// The first of [low, high] for which `holds` does, given that it then holds for the rest.
std::optional<int64_t> first_that(int64_t low, int64_t high,
                                  const std::function<bool(int64_t)>& holds);

// As deck keys: "batch.micro_tokens=1024 memory.zero=1 memory.recompute=none", after those of a
// mesh that splits the model.
std::string describe(const Strategy& strategy, const Mesh& mesh = {});
// And memory.offload, if it offloads.
std::string describe(const Plan& plan);

}  // namespace lockstep
