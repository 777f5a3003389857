#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "tests/kernels/rig.h"

namespace lockstep::testing {

// A linear layer's sizes.
struct Layer {
  int64_t rows;
  int64_t inputs;
  int64_t outputs;
  Layout layout;

  std::string name() const {
    return fmt::format("{}x{}x{}{}{}", rows, inputs, outputs, layout.gap > 0 ? "_strided" : "",
                       layout.offset > 0 ? "_misaligned" : "");
  }
};

// The layer's output, its input's gradient, and its weights' gradient: new, then added to.
std::vector<kernels::Matmul> training_products(Rig& rig, DType dtype, const Layer& layer);

}  // namespace lockstep::testing
