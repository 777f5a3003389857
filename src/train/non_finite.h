#pragma once

#include "runtime/replica.h"
#include "train/loader.h"

namespace lockstep {

// Runs a batch again and says where its numbers first stopped being finite, and what may help.
// Collective; every rank gets the same words.
std::string explain_non_finite(Replica& replica, const Program& program, const Batch& batch,
                               const StepInfo& step_info);

}  // namespace lockstep
