#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/cuda/self_check/problems.h"
#include "kernels/operands.h"

namespace lockstep::cuda {

// The tensors of one self-check, and the comparison of its outputs. The values are the same on
// every run, so a check that passes on a kind of card always does.
class Trial : public Operands {
 public:
  Trial(Device& device, const TrialRun& run) : Operands(device, "a self-check"), run_(run) {}

  // Uniform in [low, high).
  Tensor input(DType dtype, int64_t rows, int64_t cols, float low = -1, float high = 1) {
    return random(dtype, rows, cols, low, high);
  }
  // Filled likewise before each of the two runs, and compared afterwards.
  Tensor output(const char* name, DType dtype, int64_t rows, int64_t cols, float low = -1,
                float high = 1);
  // The same, for an output whose few large values would hide the rest in a root mean square.
  Tensor peaked_output(const char* name, DType dtype, int64_t rows, int64_t cols, float low,
                       float high);
  // Active if `like` is. Doubling is exact, so at the default rate twins that fuse it differently
  // still round a sum alike.
  kernels::DropoutMask mask_like(const kernels::DropoutMask& like, int64_t rows,
                                 float rate = 0.5f) {
    return mask(like.active() ? rate : 0, rows);
  }

  // Runs a twin now, to make inputs for the kernel on trial.
  void run_plain(const kernels::Kernel& kernel) const { run_(kernel, true); }

  // Describes the first difference that rounding cannot explain; empty if there is none.
  std::string compare(const kernels::Kernel& kernel);

 private:
  struct Output {
    const char* name;
    Tensor tensor;
    std::vector<double> initial;
    bool peaked = false;
  };

  std::vector<std::vector<double>> results(const kernels::Kernel& kernel, bool plain);

  const TrialRun& run_;
  std::vector<Output> outputs_;
};

}  // namespace lockstep::cuda
