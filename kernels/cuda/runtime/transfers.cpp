#include "kernels/cuda/runtime/transfers.h"

#include "kernels/cuda/runtime/gpu.h"

namespace lockstep::cuda {

Transfers::Transfers(cudaStream_t kernels) : kernels_(kernels) {
  for (Lane& lane : lanes_) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    lane.stream.reset(stream);
    for (Event& event : lane.ended) event = make_event();
  }
}

uint64_t Transfers::start(const Tensor& on_device, void* on_host, Toward toward) {
  constexpr const char* what = "moving offloaded values";
  const bool goes_up = toward == Toward::device;
  Lane& lane = lanes_.at(goes_up ? 0 : 1);
  cudaStream_t stream = lane.stream.get();
  check(cudaEventRecord(ready_.get(), kernels_), what);
  check(cudaStreamWaitEvent(stream, ready_.get(), 0), what);
  check(cudaMemcpyAsync(goes_up ? on_device.data : on_host, goes_up ? on_host : on_device.data,
                        on_device.bytes(),
                        goes_up ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost, stream),
        what);
  const uint64_t event = lane.started++ % events;
  check(cudaEventRecord(lane.ended.at(event).get(), stream), what);
  return (goes_up ? 0 : events) + event;
}

void Transfers::await(uint64_t ticket) const {
  check(
      cudaStreamWaitEvent(kernels_, lanes_.at(ticket / events).ended.at(ticket % events).get(), 0),
      "waiting for offloaded values");
}

}  // namespace lockstep::cuda
