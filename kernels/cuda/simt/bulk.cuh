#pragma once

#include <cuda.h>

#include <array>

#include "kernels/cuda/simt/primitives.cuh"

// Hopper's tensor copies (TMA), the barriers that they complete, and what else a block's loading
// warp needs. The simulator replaces this header with a host twin.
namespace lockstep::cuda::bulk {

// An mbarrier. A phase ends once all its arrivals, and all the bytes that they announced, are
// there.
using Barrier = uint64_t;

// The block must synchronise before it is used.
__device__ __forceinline__ void set_up(Barrier& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;\n fence.proxy.async.shared::cta;"
               :
               : "r"(shared_address(&barrier)), "r"(arrivals)
               : "memory");
}

__device__ __forceinline__ void arrive(Barrier& barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&barrier))
               : "memory");
}

__device__ __forceinline__ void arrive_announcing(Barrier& barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(shared_address(&barrier)), "r"(bytes)
               : "memory");
}

// By the whole warp, until the phase of this parity has ended. The one before the first is odd.
__device__ __forceinline__ void wait(Barrier& barrier, uint32_t parity) {
  asm volatile(
      "{\n .reg .pred ended;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
      "@!ended bra again;\n }"
      :
      : "r"(shared_address(&barrier)), "r"(parity)
      : "memory");
}

// Starts to copy the map's box at these coordinates. The map is a __grid_constant__ parameter.
__device__ __forceinline__ void start_copy(void* to, const CUtensorMap& map,
                                           const std::array<int, 5>& at, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5, %6}], [%7];"
      :
      : "r"(shared_address(to)), "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
        "r"(at[4]), "r"(shared_address(&barrier))
      : "memory");
}

// By the whole warp: true in one lane. The compiler then knows that one thread starts a copy.
__device__ __forceinline__ bool is_elected() {
  uint32_t elected;
  asm volatile("{\n .reg .pred one;\n elect.sync _|one, 0xffffffff;\n selp.b32 %0, 1, 0, one;\n }"
               : "=r"(elected));
  return elected != 0;
}

// Gives the grid's threads each number below `count` once. A kernel must draw all of them, which
// leaves the counter at 0 for the next.
static __device__ __forceinline__ unsigned draw_ticket(unsigned count) {
  static __device__ unsigned drawn = 0;
  return atomicInc(&drawn, count - 1);
}

}  // namespace lockstep::cuda::bulk
