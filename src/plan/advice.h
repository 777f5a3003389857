#pragma once

#include <string>

#include "plan/choose.h"

namespace lockstep {

// For a request that does not fit: the smallest changes that would, as the end of a sentence.
// `ranks_share_supply` says that further ranks would split the same memory, as on one host's CPU.
std::string ways_to_fit(const PlanRequest& request, const Pinned& pinned, int64_t supply,
                        bool ranks_share_supply);

// For a plan that offloads or does not fit: the saving that changes results, which `auto` never
// chooses, and what it would spare. Empty if there is none.
std::string lossy_saving(const Plan& plan);

}  // namespace lockstep
