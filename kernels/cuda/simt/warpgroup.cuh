#pragma once

#include "kernels/cuda/simt/primitives.cuh"

// Hopper's matrix instructions, which four neighbouring warps issue together and which run while
// those warps go on. The simulator replaces this header with a host twin.
namespace lockstep::cuda::warpgroup {

#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
inline constexpr bool compiled = false;
#else
inline constexpr bool compiled = true;
#endif

// The block's dynamic shared memory, on the 1024 bytes after which a swizzle repeats.
__device__ __forceinline__ std::byte* aligned_shared() {
  extern __shared__ __align__(1024) std::byte aligned_shared_memory[];
  return aligned_shared_memory;
}

__device__ __forceinline__ uint32_t address_of(const void* shared) {
  return shared_address(shared);
}

// Before a barrier: lets the matrix instructions see what this thread has put in shared memory.
__device__ __forceinline__ void publish_shared() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Products come in batches, between these two.
__device__ __forceinline__ void open_batch() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
__device__ __forceinline__ void close_batch() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
// Until at most the newest `pending` batches are unfinished.
template <int pending>
__device__ __forceinline__ void wait_for_batches() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

// Keeps the compiler from moving work on a register across the three calls above.
__device__ __forceinline__ void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
__device__ __forceinline__ void pin(uint32_t& x) { asm volatile("" : "+r"(x)::"memory"); }

// Inline PTX is put together from string literals alone, hence the macros.
#define LOCKSTEP_TILE(use, i) use(c[i][0]), use(c[i][1]), use(c[i][2]), use(c[i][3])
#define LOCKSTEP_WGMMA_ON(use, type, operands, ...)                                      \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type               \
               " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15," \
               " %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29,"  \
               " %30, %31}, " operands ";"                                               \
               : LOCKSTEP_TILE(use, 0), LOCKSTEP_TILE(use, 1), LOCKSTEP_TILE(use, 2),    \
                 LOCKSTEP_TILE(use, 3), LOCKSTEP_TILE(use, 4), LOCKSTEP_TILE(use, 5),    \
                 LOCKSTEP_TILE(use, 6), LOCKSTEP_TILE(use, 7)                            \
               : __VA_ARGS__)
#define LOCKSTEP_WGMMA(...)                                            \
  if constexpr (std::is_same_v<T, __half>) {                           \
    if constexpr (adds) LOCKSTEP_WGMMA_ON("+f", "f16", __VA_ARGS__);   \
    if constexpr (!adds) LOCKSTEP_WGMMA_ON("=f", "f16", __VA_ARGS__);  \
  } else {                                                             \
    if constexpr (adds) LOCKSTEP_WGMMA_ON("+f", "bf16", __VA_ARGS__);  \
    if constexpr (!adds) LOCKSTEP_WGMMA_ON("=f", "bf16", __VA_ARGS__); \
  }

// Starts c [64, 64] = a [64, 16] * b [16, 64], or += if `adds`. Each warp has 16 rows of c, as
// eight of mma's c, and of a, as mma's a. `b` is a matrix descriptor, of b's rows or else its
// columns.
template <class T, bool adds, bool b_by_rows>
__device__ __forceinline__ void multiply(float (*c)[4], const uint32_t (&a)[4], uint64_t b) {
  LOCKSTEP_WGMMA("{%32, %33, %34, %35}, %36, %37, 1, 1, %38", "r"(a[0]), "r"(a[1]), "r"(a[2]),
                 "r"(a[3]), "l"(b), "n"(int{adds}), "n"(int{b_by_rows}))
}

// The same with a's rows in shared memory, as they must be if a loop reads them more than once.
template <class T, bool adds, bool b_by_rows>
__device__ __forceinline__ void multiply(float (*c)[4], uint64_t a, uint64_t b) {
  LOCKSTEP_WGMMA("%32, %33, %34, 1, 1, 0, %35", "l"(a), "l"(b), "n"(int{adds}), "n"(int{b_by_rows}))
}

#undef LOCKSTEP_WGMMA_ON
#undef LOCKSTEP_WGMMA
#undef LOCKSTEP_TILE

}  // namespace lockstep::cuda::warpgroup
