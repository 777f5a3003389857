#pragma once

#include <optional>

#include "runtime/replica.h"

namespace lockstep {

// The rate of matrix products that MFU is a share of, for one rank in the run's precision. A GPU's
// is its maker's figure, and absent for one that is not in the table. The CPU's is measured, once.
class PeakFlops {
 public:
  // The operations that measuring takes.
  static const double probe_flops;

  explicit PeakFlops(Replica& replica) : replica_(replica) {}
  std::optional<double> flops_per_second();

 private:
  Replica& replica_;
  std::optional<double> measured_;
};

}  // namespace lockstep
