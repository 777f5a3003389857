#pragma once

#include <array>

#include "ops/experts.h"

namespace lockstep::nn {

// A sparse mixture of gated feed-forward layers: Shazeer et al., "Outrageously Large Neural
// Networks", 2017. Its modules are NAME.gate, the router, and NAME.experts.N.MODULE. The expert
// ranks divide the experts, and the tensor ranks each of them.
struct Experts {
  std::array<const char*, 3> modules{};  // the gate, what it gates, and the way back
  int64_t count = 0;
  int64_t inner = 0;
  kernels::Nonlinearity function{};
  float deviation = 0;
  ops::RouterOptions router;

  // `tokens` as for ops::route.
  Value operator()(Graph& graph, const std::string& name, Value x, Value tokens) const;
};

}  // namespace lockstep::nn
