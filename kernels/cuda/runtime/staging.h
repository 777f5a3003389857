#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>

namespace lockstep::cuda {

// A CUDA handle, with the function that ends it.
template <class Handle>
using Resource = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

using Event = std::shared_ptr<CUevent_st>;
Event make_event();

// Copies between the host and a stream through pinned memory, which is a ring of slabs. Small
// uploads share a slab, so the host waits only when it is a whole ring ahead of the GPU.
class Staging {
 public:
  // Returns once a CUDA query has stopped saying cudaErrorNotReady.
  using Wait = std::function<void(const std::function<cudaError_t()>& query)>;

  Staging(cudaStream_t stream, Wait wait);

  void upload(const void* from, void* to, int64_t bytes);
  void download(const void* from, void* to, int64_t bytes);

 private:
  static constexpr int slabs = 4;
  static constexpr int64_t slab_bytes = int64_t{4} << 20;

  // At most a slab, which no queued copy uses.
  std::byte* reserve(int64_t bytes);

  cudaStream_t stream_;
  Wait wait_;
  Resource<void*> pinned_{nullptr, cudaFreeHost};
  std::array<Event, slabs> emptied_;  // recorded after a slab's last copy
  int slab_ = 0;
  int64_t used_ = 0;
};

}  // namespace lockstep::cuda
