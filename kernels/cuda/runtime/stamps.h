#pragma once

#include <vector>

#include "kernels/cuda/runtime/staging.h"

// What a profile reads from a GPU.
namespace lockstep::cuda {

// Counts the kernels, fills and library calls that this thread has queued.
int64_t& launch_count();

// Times at which a stream reached some points. Events are made as needed, and used again.
class Stamps {
 public:
  void add(cudaStream_t stream);
  // Seconds from the first to each. The stream must have reached them all.
  std::vector<double> take();

 private:
  std::vector<Event> events_;
  size_t used_ = 0;
};

}  // namespace lockstep::cuda
