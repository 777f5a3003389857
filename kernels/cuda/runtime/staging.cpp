#include "kernels/cuda/runtime/staging.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/tensor.h"
#include "kernels/cuda/runtime/gpu.h"

namespace lockstep::cuda {

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return {event, cudaEventDestroy};
}

Staging::Staging(cudaStream_t stream, Wait wait) : stream_(stream), wait_(std::move(wait)) {
  void* pinned = nullptr;
  check(cudaMallocHost(&pinned, slabs * slab_bytes), "pinning host memory");
  pinned_.reset(pinned);
  for (auto& emptied : emptied_) emptied = make_event();
}

std::byte* Staging::reserve(int64_t bytes) {
  if (used_ + bytes > slab_bytes) {
    check(cudaEventRecord(emptied_[slab_].get(), stream_), "recording an event");
    slab_ = (slab_ + 1) % slabs;
    used_ = 0;
    wait_([&] { return cudaEventQuery(emptied_[slab_].get()); });  // done if never recorded
  }
  const int64_t offset = slab_ * slab_bytes + std::exchange(used_, used_ + round_up(bytes, 256));
  return static_cast<std::byte*>(pinned_.get()) + offset;
}

void Staging::upload(const void* from, void* to, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += slab_bytes) {
    const int64_t piece = std::min(bytes - done, slab_bytes);
    std::byte* staged = reserve(piece);
    std::memcpy(staged, static_cast<const std::byte*>(from) + done, piece);
    check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, staged, piece, cudaMemcpyHostToDevice,
                          stream_),
          "copying to the GPU");
  }
}

void Staging::download(const void* from, void* to, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += slab_bytes) {
    const int64_t piece = std::min(bytes - done, slab_bytes);
    std::byte* staged = reserve(piece);
    check(cudaMemcpyAsync(staged, static_cast<const std::byte*>(from) + done, piece,
                          cudaMemcpyDeviceToHost, stream_),
          "copying from the GPU");
    wait_([&] { return cudaStreamQuery(stream_); });
    std::memcpy(static_cast<std::byte*>(to) + done, staged, piece);
  }
}

}  // namespace lockstep::cuda
