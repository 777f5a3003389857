#pragma once

#include <optional>
#include <string>

#include "plan/plan.h"

namespace lockstep {

// The parts of a strategy that the user has fixed.
struct Pinned {
  std::optional<int64_t> micro_tokens;
  std::optional<int> zero;
  std::optional<bool> recompute;
};

// The plan without savings if its peak is within `supply` bytes, or else the fastest that is, by
// estimate_step. If there is none, the smallest.
Plan choose_plan(const PlanRequest& request, const Pinned& pinned, int64_t supply);

// For a request that does not fit: the smallest changes that would, as the end of a sentence.
// `ranks_share_supply` says that further ranks would split the same memory, as on one host's CPU.
std::string ways_to_fit(const PlanRequest& request, const Pinned& pinned, int64_t supply,
                        bool ranks_share_supply);

// As deck keys: "batch.micro_tokens=1024 memory.zero=1 memory.recompute=none".
std::string describe(const Strategy& strategy);

}  // namespace lockstep
