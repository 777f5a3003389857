#pragma once

#include "kernels/cuda/simt/primitives.cuh"
#include "tests/simulator/bulk.h"

// The host twin of kernels/cuda/simt/bulk.cuh.
namespace lockstep::cuda::bulk {

using Barrier = uint64_t;

inline void set_up(Barrier& barrier, int arrivals) { sim::ptx::mbarrier_init(&barrier, arrivals); }

inline void arrive(Barrier& barrier) { sim::ptx::mbarrier_arrive(&barrier, 0); }

inline void arrive_announcing(Barrier& barrier, int bytes) {
  sim::ptx::mbarrier_arrive(&barrier, bytes);
}

inline void wait(Barrier& barrier, uint32_t parity, sim::Site site = sim::Site::here()) {
  sim::await_phase(&barrier, parity, site);
}

inline void start_copy(void* to, const CUtensorMap& map, const std::array<int, 5>& at,
                       Barrier& barrier) {
  sim::ptx::cp_async_bulk_tensor(to, map, at, &barrier);
}

inline bool is_elected() { return threadIdx.x % sim::warp_size == 0; }

inline unsigned draw_ticket(unsigned count) {
  const unsigned ticket = sim::ptx::tickets_drawn;
  sim::ptx::tickets_drawn = (ticket + 1) % count;
  return ticket;
}

}  // namespace lockstep::cuda::bulk
