#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "kernels/cuda/self_check/problems.h"

namespace lockstep::cuda {

// The tensors of one self-check, and the comparison of its outputs. The values are the same on
// every run, so a check that passes on a kind of card always does.
class Trial {
 public:
  Trial(Device& device, const TrialRun& run) : device_(device), run_(run) {}

  // Uniform in [low, high).
  Tensor input(DType dtype, int64_t rows, int64_t cols, float low = -1, float high = 1);
  // Filled likewise before each of the two runs, and compared afterwards.
  Tensor output(const char* name, DType dtype, int64_t rows, int64_t cols, float low = -1,
                float high = 1);
  // The same, for an output whose few large values would hide the rest in a root mean square.
  Tensor peaked_output(const char* name, DType dtype, int64_t rows, int64_t cols, float low,
                       float high);
  Tensor integers(const std::vector<int32_t>& values);
  std::vector<int32_t> draw_integers(int64_t count, int32_t low, int32_t high);
  // Active if `like` is. Doubling is exact, so at the default rate twins that fuse it differently
  // still round a sum alike.
  kernels::DropoutMask mask(const kernels::DropoutMask& like, int64_t rows, float rate = 0.5f);

  // Runs a twin now, to make inputs for the kernel on trial.
  void run_plain(const kernels::Kernel& kernel) const { run_(kernel, true); }

  // Describes the first difference that rounding cannot explain; empty if there is none.
  std::string compare(const kernels::Kernel& kernel);

 private:
  struct Output {
    const char* name;
    Tensor tensor;
    std::vector<std::byte> initial;
    bool peaked = false;
  };

  std::vector<std::byte> draw_values(DType dtype, int64_t count, float low, float high);
  Tensor place(DType dtype, int64_t rows, int64_t cols, const void* values);
  std::vector<std::vector<float>> results(const kernels::Kernel& kernel, bool plain);

  Device& device_;
  const TrialRun& run_;
  uint64_t draws_ = 0;
  std::vector<Buffer> buffers_;
  std::vector<Output> outputs_;
};

}  // namespace lockstep::cuda
