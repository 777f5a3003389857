#pragma once

#include <memory>

#include "kernels/cuda/context.h"

namespace lockstep::cuda {

// cuBLASLt, and the algorithms that it has chosen so far.
class MatmulPlans {
 public:
  MatmulPlans();
  ~MatmulPlans();

  // Queues a product of at least one element and some depth, or returns false if cuBLASLt has no
  // algorithm for it.
  bool multiply(const Context& context, const kernels::Matmul& matmul);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// A thread for each element of the product, without cuBLASLt.
void run_plain(const Context& context, const kernels::Matmul& matmul);

}  // namespace lockstep::cuda
