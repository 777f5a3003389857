#pragma once

#include <memory>
#include <vector>

#include "kernels/cuda/runtime/context.h"

namespace lockstep::cuda {

// cuBLASLt, and the algorithms that it has offered so far. `choice` counts through those for a
// product, best first.
class MatmulPlans {
 public:
  MatmulPlans();
  ~MatmulPlans();

  // Queues a product of at least one element and some depth, or returns false if cuBLASLt has no
  // such algorithm for it.
  bool multiply(const Context& context, const kernels::Matmul& matmul, int choice);

  // For each algorithm that this product may get with its tokens or fewer, the product at the
  // largest such size.
  std::vector<kernels::Matmul> one_size_for_each_algorithm(const kernels::Matmul& largest,
                                                           int choice);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// By cuBLASLt or, where that has no algorithm, plainly.
void multiply(const Context& context, const kernels::Matmul& matmul, int choice);
// A thread for each element of the product, without cuBLASLt.
void run_plain(const Context& context, const kernels::Matmul& matmul);

// All groups in one launch, on Hopper: for 16-bit operands in aligned rows.
void run_hopper(const Context& context, const kernels::GroupedMatmul& grouped);

}  // namespace lockstep::cuda
