#pragma once

#include "runtime/executor.h"

// Slow looks at what each step of a run does.
namespace lockstep {

// Fills what the step was the last to need with NaN, so that a later read shows.
void poison_dead_buffers(const Executor::Run& run, int step);

// The first of the step's results that is not finite, if any.
Value non_finite_result(const Executor::Run& run, int step);

}  // namespace lockstep
