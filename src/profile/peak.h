#pragma once

#include <optional>

#include "runtime/replica.h"

namespace lockstep {

// The rate of matrix products that MFU is a share of, for one rank in the run's precision. A GPU's
// is its maker's figure, and absent for one that is not in the table. The CPU's is measured, once.
std::optional<double> peak_flops(Replica& replica);
// The operations that measuring takes.
extern const double probe_flops;

}  // namespace lockstep
