#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

// Everything that only nvcc can compile: launches, dynamic shared memory and PTX. The simulator
// replaces this header with a host twin, and compiles the rest of the folder unchanged.
//
// In the fragment layouts, g = lane / 4 and t = lane % 4, and a register holds two 16-bit values,
// h = 0 in its low half and h = 1 in its high half.
namespace lockstep::cuda {

// Whether the architecture being compiled for has mma, load_matrices and copy_async.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
inline constexpr bool compiled_for_sm80 = false;
#else
inline constexpr bool compiled_for_sm80 = true;
#endif

// Queues a kernel. cudaGetLastError tells whether it was accepted.
template <class... Parameters>
void launch_kernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
                   cudaStream_t stream, std::type_identity_t<Parameters>... arguments) {
  kernel<<<grid, block, shared_bytes, stream>>>(arguments...);
}

// The block's dynamic shared memory, on the 32 bytes that wmma needs, with undefined contents.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(32) uint4 dynamic_shared_memory[];
  return reinterpret_cast<T*>(dynamic_shared_memory);
}

// One access to global or shared memory, of 4, 8 or 16 bytes, at a multiple of its size.
template <class Word>
__device__ __forceinline__ Word load_aligned(const void* from) {
  return *static_cast<const Word*>(from);
}
template <class Word>
__device__ __forceinline__ void store_aligned(void* to, Word value) {
  *static_cast<Word*>(to) = value;
}

// The same for 16 bytes of global memory. In a loop, nvcc may split a plain store into four.
__device__ __forceinline__ void store_global(void* to, uint4 value) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(__cvta_generic_to_global(to)), "r"(value.x), "r"(value.y), "r"(value.z),
                 "r"(value.w)
               : "memory");
}
__device__ __forceinline__ void store_global(void* to, float4 value) {
  store_global(to, reinterpret_cast<const uint4&>(value));
}

// Starts to bring the 128 bytes around an address into the L2 cache.
__device__ __forceinline__ void prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

// Two floats as a register of __half or __nv_bfloat16, rounded to nearest even, and back.
template <class T>
__device__ __forceinline__ uint32_t pack(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}
template <class T>
__device__ __forceinline__ float2 unpack(uint32_t pair) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half22float2(reinterpret_cast<const __half2&>(pair));
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
  }
}

// 2^x to 2 ulp. Subnormal results become 0, as does 2^-infinity.
__device__ __forceinline__ float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// 1 / x to 1 ulp. Subnormal inputs and results count as 0.
__device__ __forceinline__ float fast_reciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// 1 / sqrt(x) to 2 ulp, without a branch. Subnormal inputs count as 0.
__device__ __forceinline__ float fast_reciprocal_root(float x) {
  float y;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// c [16, 8] += a [16, 16] * b [16, 8] on tensor cores, by a whole warp. T is a's and b's type.
//   a[r]: row g + 8 * (r % 2), column 2t + h + 8 * (r / 2)
//   b0:   row 2t + h, column g;  b1: row 2t + h + 8, column g
//   c[i]: row g + 8 * (i / 2), column 2t + i % 2
template <class T>
__device__ __forceinline__ void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                    uint32_t b1) {
  if constexpr (std::is_same_v<T, __half>) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Loads four 8 x 8 matrices of 16-bit values from shared memory, by a whole warp. Lane 8j + r
// points to row r of matrix j, on 16 bytes. to[j] gets matrix j's row g, column 2t + h.
__device__ __forceinline__ void load_matrices(uint32_t (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

// The same, but to[j] gets matrix j's row 2t + h, column g.
__device__ __forceinline__ void load_matrices_transposed(uint32_t (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

// Starts to copy 16 bytes from global to shared memory, both on 16 bytes. Unless `present`, it
// writes zeros and reads nothing.
__device__ __forceinline__ void copy_async(void* to, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(to)), "l"(from), "r"(present ? 16 : 0)
               : "memory");
}

// Closes a group of this thread's copies. An empty group counts.
__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits until at most the newest `pending` of this thread's groups are unfinished. Other threads
// see the data after a barrier.
template <int pending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

}  // namespace lockstep::cuda
