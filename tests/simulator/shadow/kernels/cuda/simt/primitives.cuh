#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "tests/simulator/device_code.h"

// The host twin of kernels/cuda/simt/primitives.cuh, which it hides by coming first on the include
// path.
namespace lockstep::cuda {

// The instructions themselves refuse an older architecture.
inline constexpr bool compiled_for_sm80 = true;

template <class T>
inline constexpr DType simulated_type = std::is_same_v<T, __half> ? DType::f16 : DType::bf16;

template <class... Parameters>
void launch_kernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
                   cudaStream_t stream, std::type_identity_t<Parameters>... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  static_assert((sizeof(Parameters) + ... + 0) <= 4096);
  (sim::trap_host_pointers(&arguments, sizeof(Parameters)), ...);
  sim::launch(reinterpret_cast<const void*>(kernel),
              {grid, block, shared_bytes, [=] { kernel(arguments...); }}, stream);
}

template <class T>
T* dynamic_shared() {
  return static_cast<T*>(sim::dynamic_shared_memory());
}

template <class Word>
Word load_aligned(const void* from) {
  sim::ptx::require_aligned(from, sizeof(Word));
  Word word;
  std::memcpy(static_cast<void*>(&word), from, sizeof word);
  return word;
}

template <class Word>
void store_aligned(void* to, Word value) {
  sim::ptx::require_aligned(to, sizeof(Word));
  std::memcpy(to, &value, sizeof value);
}

inline void store_global(void* to, uint4 value) { store_aligned(to, value); }
inline void store_global(void* to, float4 value) { store_aligned(to, value); }

inline void prefetch(const void* /*global*/) {}

template <class T>
uint32_t pack(float low, float high) {
  return sim::ptx::cvt_pair(low, high, simulated_type<T>);
}

template <class T>
float2 unpack(uint32_t pair) {
  return sim::ptx::cvt_pair(pair, simulated_type<T>);
}

inline float fast_exp2(float x) { return sim::ptx::ex2_approx_ftz(x); }

inline float fast_reciprocal(float x) { return sim::ptx::rcp_approx_ftz(x); }

inline float fast_reciprocal_root(float x) { return fast_reciprocal(std::sqrt(x)); }

template <class T>
void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
         sim::Site site = sim::Site::here()) {
  sim::ptx::mma_m16n8k16(c, a, b0, b1, simulated_type<T>, site);
}

inline void load_matrices(uint32_t (&to)[4], const void* row, sim::Site site = sim::Site::here()) {
  sim::ptx::ldmatrix_x4(to, row, false, site);
}

inline void load_matrices_transposed(uint32_t (&to)[4], const void* row,
                                     sim::Site site = sim::Site::here()) {
  sim::ptx::ldmatrix_x4(to, row, true, site);
}

inline void copy_async(void* to, const void* from, bool present) {
  sim::ptx::cp_async(to, from, present);
}

inline void commit_copies() { sim::commit_copies(); }

template <int pending>
void wait_for_copies() {
  sim::land_copies(pending);
}

}  // namespace lockstep::cuda
