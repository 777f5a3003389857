#pragma once

#include "runtime/replica.h"
#include "train/loader.h"
#include "train/records.h"

namespace lockstep {

// Executor::train for a model with experts. It is collective.
//
// The balancing loss is transformers': with f and P each expert's choices and probability, as means
// over all layers and all of the step's tokens, it is coefficient * experts * sum(f P). Only P has
// a gradient, and that is f. So the ranks must agree on f before any of them goes back.
Routing train_with_experts(Replica& replica, const Batch& batch, const StepInfo& step_info);

}  // namespace lockstep
