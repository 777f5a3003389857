#pragma once

#include <array>
#include <initializer_list>

#include "kernels/cuda/runtime/context.h"

namespace lockstep::cuda {

// Rows of partial sums in the workspace, for up to three equally wide gradients. The wanted ones
// lie side by side in each row.
class PartialSums {
 public:
  PartialSums(const Context& context, int64_t rows,
              std::initializer_list<kernels::Gradient> gradients);

  // The columns of one gradient; absent if it is not wanted.
  Tensor operator[](int gradient) const { return parts_[gradient]; }
  // Adds up the rows into the gradients, in one launch.
  void finish() const;

 private:
  const Context& context_;
  Tensor all_;
  std::array<Tensor, 3> parts_;
  std::array<kernels::Gradient, 3> wanted_;
};

}  // namespace lockstep::cuda
