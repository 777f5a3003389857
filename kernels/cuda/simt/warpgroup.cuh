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

// By a whole warpgroup: gives registers up to the block's others, or waits until it can take
// theirs.
template <int registers>
__device__ __forceinline__ void shrink_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(registers));
}
template <int registers>
__device__ __forceinline__ void grow_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers));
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

// Inline PTX is put together from string literals alone, hence the macros. The operands after the
// sums have numbers that depend on the width.
#define LOCKSTEP_TILE(use, i) use(c[i][0]), use(c[i][1]), use(c[i][2]), use(c[i][3])
#define LOCKSTEP_PANEL(use, i)                                                               \
  LOCKSTEP_TILE(use, i), LOCKSTEP_TILE(use, (i) + 1), LOCKSTEP_TILE(use, (i) + 2),           \
      LOCKSTEP_TILE(use, (i) + 3), LOCKSTEP_TILE(use, (i) + 4), LOCKSTEP_TILE(use, (i) + 5), \
      LOCKSTEP_TILE(use, (i) + 6), LOCKSTEP_TILE(use, (i) + 7)
#define LOCKSTEP_SUMS_64(use) LOCKSTEP_PANEL(use, 0)
#define LOCKSTEP_SUMS_128(use) LOCKSTEP_SUMS_64(use), LOCKSTEP_PANEL(use, 8)
#define LOCKSTEP_SUMS_256(use) \
  LOCKSTEP_SUMS_128(use), LOCKSTEP_PANEL(use, 16), LOCKSTEP_PANEL(use, 24)
#define LOCKSTEP_TEN(tens)                                                                \
  "%" #tens "0, %" #tens "1, %" #tens "2, %" #tens "3, %" #tens "4, %" #tens "5, %" #tens \
  "6, %" #tens "7, %" #tens "8, %" #tens "9, "
#define LOCKSTEP_THIRTY(a, b, c) LOCKSTEP_TEN(a) LOCKSTEP_TEN(b) LOCKSTEP_TEN(c)
#define LOCKSTEP_SIXTY LOCKSTEP_THIRTY(, 1, 2) LOCKSTEP_THIRTY(3, 4, 5)
#define LOCKSTEP_SIXTY_MORE LOCKSTEP_THIRTY(6, 7, 8) LOCKSTEP_THIRTY(9, 10, 11)
#define LOCKSTEP_NAMES_64 LOCKSTEP_THIRTY(, 1, 2) "%30, %31"
#define LOCKSTEP_NAMES_128 LOCKSTEP_SIXTY "%60, %61, %62, %63"
#define LOCKSTEP_NAMES_256 \
  LOCKSTEP_SIXTY LOCKSTEP_SIXTY_MORE "%120, %121, %122, %123, %124, %125, %126, %127"
#define LOCKSTEP_WGMMA_ON(n, use, type, operands, ...)                         \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               " {" LOCKSTEP_NAMES_##n "}, " operands ";"                      \
               : LOCKSTEP_SUMS_##n(use)                                        \
               : __VA_ARGS__)
#define LOCKSTEP_WGMMA(n, ...)                                            \
  if constexpr (columns == (n) && std::is_same_v<T, __half>) {            \
    if constexpr (adds) LOCKSTEP_WGMMA_ON(n, "+f", "f16", __VA_ARGS__);   \
    if constexpr (!adds) LOCKSTEP_WGMMA_ON(n, "=f", "f16", __VA_ARGS__);  \
  } else if constexpr (columns == (n)) {                                  \
    if constexpr (adds) LOCKSTEP_WGMMA_ON(n, "+f", "bf16", __VA_ARGS__);  \
    if constexpr (!adds) LOCKSTEP_WGMMA_ON(n, "=f", "bf16", __VA_ARGS__); \
  }

// Starts c [64, columns] = a [64, 16] * b [16, columns], or += if `adds`. Each warp has 16 rows of
// c, as mma's c, and of a, as mma's a. `b` is a matrix descriptor, of b's rows or else its columns.
template <class T, int columns, bool adds, bool b_by_rows>
__device__ __forceinline__ void multiply(float (*c)[4], const uint32_t (&a)[4], uint64_t b) {
  static_assert(columns == 64 || columns == 128 || columns == 256);
#define LOCKSTEP_INPUTS \
  "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{adds}), "n"(int{b_by_rows})
  LOCKSTEP_WGMMA(64, "{%32, %33, %34, %35}, %36, %37, 1, 1, %38", LOCKSTEP_INPUTS)
  LOCKSTEP_WGMMA(128, "{%64, %65, %66, %67}, %68, %69, 1, 1, %70", LOCKSTEP_INPUTS)
  LOCKSTEP_WGMMA(256, "{%128, %129, %130, %131}, %132, %133, 1, 1, %134", LOCKSTEP_INPUTS)
#undef LOCKSTEP_INPUTS
}

// The same with a in shared memory, by rows or else by columns. It must be there if a loop reads it
// more than once: ptxas before 13.1 reuses the registers of an operand that was loaded before a
// loop.
template <class T, int columns, bool adds, bool b_by_rows, bool a_by_rows = true>
__device__ __forceinline__ void multiply(float (*c)[4], uint64_t a, uint64_t b) {
  static_assert(columns == 64 || columns == 128 || columns == 256);
#define LOCKSTEP_INPUTS "l"(a), "l"(b), "n"(int{adds}), "n"(int{!a_by_rows}), "n"(int{b_by_rows})
  LOCKSTEP_WGMMA(64, "%32, %33, %34, 1, 1, %35, %36", LOCKSTEP_INPUTS)
  LOCKSTEP_WGMMA(128, "%64, %65, %66, 1, 1, %67, %68", LOCKSTEP_INPUTS)
  LOCKSTEP_WGMMA(256, "%128, %129, %130, 1, 1, %131, %132", LOCKSTEP_INPUTS)
#undef LOCKSTEP_INPUTS
}

#undef LOCKSTEP_WGMMA
#undef LOCKSTEP_WGMMA_ON
#undef LOCKSTEP_NAMES_256
#undef LOCKSTEP_NAMES_128
#undef LOCKSTEP_NAMES_64
#undef LOCKSTEP_SIXTY_MORE
#undef LOCKSTEP_SIXTY
#undef LOCKSTEP_THIRTY
#undef LOCKSTEP_TEN
#undef LOCKSTEP_SUMS_256
#undef LOCKSTEP_SUMS_128
#undef LOCKSTEP_SUMS_64
#undef LOCKSTEP_PANEL
#undef LOCKSTEP_TILE

}  // namespace lockstep::cuda::warpgroup
