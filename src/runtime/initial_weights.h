#pragma once

#include "runtime/transfer.h"

namespace lockstep {

// The weights that a run starts from: the model folder's, or random ones that depend on the seed
// and on nothing about the ranks. Collective. A folder's tensors are checked at once.
Source initial_weights(Replica& replica, const ModelSource& model, uint64_t seed);

// Whether a parameter is a head that the model's files lack, or has rows for added tokens.
bool starts_fresh(const ModelSource& model, const Parameter& parameter);

}  // namespace lockstep
