#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

// mbarriers and tensor copies, as the PTX ISA manual defines them. A copy poisons its target at
// once, and lands as late as it may: when a warp waits for its barrier.
namespace lockstep::sim::ptx {

void forget_mbarriers();
void mbarrier_init(void* barrier, int arrivals);
// mbarrier.arrive.expect_tx
void mbarrier_arrive(void* barrier, int bytes);
// mbarrier.test_wait.parity
bool mbarrier_test_wait(void* barrier, uint32_t parity);

// cp.async.bulk.tensor.5d.shared::cluster.global
void cp_async_bulk_tensor(void* to, const CUtensorMap& map, const std::array<int, 5>& at,
                          void* barrier);

// cuTensorMapEncodeTiled, for five dimensions of 16 bits and the 128-byte swizzle.
extern decltype(&cuTensorMapEncodeTiled) const encode_tensor_map;

// The counter of draw_ticket, in kernels/cuda/simt/bulk.cuh.
inline unsigned tickets_drawn = 0;

}  // namespace lockstep::sim::ptx
