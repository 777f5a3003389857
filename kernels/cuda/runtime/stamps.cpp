#include "kernels/cuda/runtime/stamps.h"

#include "kernels/cuda/runtime/gpu.h"

namespace lockstep::cuda {

int64_t& launch_count() {
  thread_local int64_t count = 0;
  return count;
}

void Stamps::add(cudaStream_t stream) {
  if (used_ == events_.size()) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDefault), "creating an event");
    events_.emplace_back(event, cudaEventDestroy);
  }
  check(cudaEventRecord(events_[used_++].get(), stream), "recording an event");
}

std::vector<double> Stamps::take() {
  std::vector<double> seconds(used_);
  // Between neighbours, since the answer is a float.
  for (size_t i = 1; i < used_; ++i) {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, events_[i - 1].get(), events_[i].get()),
          "reading an event's time");
    seconds[i] = seconds[i - 1] + milliseconds / 1e3;
  }
  used_ = 0;
  return seconds;
}

}  // namespace lockstep::cuda
