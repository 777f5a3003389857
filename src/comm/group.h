#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "comm/world.h"
#include "core/tensor.h"
#include "kernels/device.h"

namespace lockstep {

// Collectives on a device's tensors, over all ranks. Each is a start and a wait, and its tensor
// belongs to the group in between. Every rank must start the same ones in the same order.
class Group {
 public:
  using Ticket = int64_t;
  static constexpr int most_in_flight = 256;  // a further start first waits for the oldest

  virtual ~Group() = default;

  // Sums a contiguous fp32, fp64 or bf16 tensor in place, once the kernels queued so far have run.
  virtual Ticket start_all_reduce(const Tensor& tensor) = 0;
  // For the next two, the tensor is [1, ranks * n], and the r-th n values are rank r's slice.
  // Sums as above, but only into each rank's own slice. The other slices become undefined.
  virtual Ticket start_reduce_scatter(const Tensor& tensor) = 0;
  // Fills every slice from its owner. Any type.
  virtual Ticket start_all_gather(const Tensor& tensor) = 0;
  // Kernels queued after this see the result, and those of all earlier tickets.
  virtual void wait(Ticket ticket) = 0;
  // Lets started collectives advance; called between kernels.
  virtual void poll() {}
  // The orderly end, on all ranks together. The destructor alone never waits for another rank.
  virtual void close() {}
};

// Loss scaling could not tell an overflow of fp16 sums from one of the gradients.
inline bool is_summable(DType dtype) { return dtype != DType::f16 && dtype != DType::i32; }

// For host memory. With one rank it touches none, and so serves a GPU too.
std::unique_ptr<Group> open_mpi_group(World& world);
// `gpu` comes from open_gpu, and must outlive the group.
std::unique_ptr<Group> open_nccl_group(World& world, Device& gpu);
// "NCCL 2.28.3", or "no NCCL".
std::string nccl_version();

}  // namespace lockstep
