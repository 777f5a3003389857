#pragma once

#include "kernels/cuda/runtime/context.h"

// The delta rule token by token, with the memory in registers. It is for 16-bit runs, since the
// gradient of the fading rates comes from differences, which lose some of fp32's digits.
namespace lockstep::cuda {

// For a rule that suits_sweeps. These leave the rows of padding alone.
void run_sweeps(const Context& context, const kernels::DeltaRule& rule);
void run_sweeps(const Context& context, const kernels::DeltaRuleBackward& backward);

}  // namespace lockstep::cuda
