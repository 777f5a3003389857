#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string>
#include <string_view>

#include "core/error.h"
#include "kernels/device.h"

namespace lockstep::cuda {

// Throws a RunError that names `what` and gives the driver's words, unless all is well.
void check(cudaError_t status, std::string_view what);

struct OutOfMemory : RunError {
  using RunError::RunError;
};

// Set by a group whose collectives the kernels may be queued behind.
struct WaitHooks {
  // Called on every poll of a wait: lets MPI advance, and throws if NCCL has failed.
  std::function<void()> attend;
  // Names the oldest unfinished collective that queued kernels wait for; empty if there is none.
  std::function<std::string()> blocking_collective;
};

// What open_gpu returns: a Device, and what NCCL needs beside it. It is the thread's current
// device.
class Gpu : public Device {
 public:
  // What an error is put down to when no collective is under way.
  static constexpr std::string_view own_kernels = "this GPU's kernels";

  // Where kernels and copies are queued. It does not synchronise with the null stream.
  virtual cudaStream_t stream() const = 0;
  // An empty WaitHooks removes them.
  virtual void set_wait_hooks(WaitHooks hooks) = 0;
};

}  // namespace lockstep::cuda
