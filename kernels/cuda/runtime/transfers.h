#pragma once

#include "kernels/cuda/runtime/staging.h"
#include "kernels/device.h"

namespace lockstep::cuda {

// Copies between pinned memory and the GPU that run beside the kernels. Each direction has a stream
// of its own, tied to the kernels' by events, so the host only queues them.
class Transfers {
 public:
  explicit Transfers(cudaStream_t kernels);

  uint64_t start(const Tensor& on_device, void* on_host, Toward toward);
  void await(uint64_t ticket) const;

 private:
  static constexpr uint64_t events = 16;

  struct Lane {
    Resource<cudaStream_t> stream{nullptr, cudaStreamDestroy};
    // A ring. An event that has been used again stands for a later copy, which serves as well.
    std::array<Event, events> ended;
    uint64_t started = 0;
  };

  cudaStream_t kernels_;
  Event ready_ = make_event();
  std::array<Lane, 2> lanes_;
};

}  // namespace lockstep::cuda
