#pragma once

// What nvcc provides to a .cu file without any include. It is included before the file's own text.

// One block runs at a time, so a static serves. The tag lets shared.ld find it.
#define __shared__ static __attribute__((abi_tag("simulated_shared")))
#define __grid_constant__
// The bound becomes as many no-op bytes before the kernel's entry, where a launch counts them.
// GCC evaluates a sum there, but crashes on a bare constant's name.
#if defined(__x86_64__) && !defined(__clang__)
#define __launch_bounds__(threads, ...) \
  __attribute__((patchable_function_entry((threads) + 0, (threads) + 0)))
#else
#define __launch_bounds__(...)
#endif

#include <cuda_runtime.h>

#include <cmath>
#include <cstring>

#include "tests/simulator/instructions.h"
#include "tests/simulator/threads.h"

// Inlining everything, as nvcc must, would only slow the build.
#undef __forceinline__
#define __forceinline__ inline

static constexpr const uint3& threadIdx = lockstep::sim::thread_index;
static constexpr const uint3& blockIdx = lockstep::sim::block_index;
static constexpr const dim3& blockDim = lockstep::sim::block_size;
static constexpr const dim3& gridDim = lockstep::sim::grid_size;

inline void __syncthreads(lockstep::sim::Site site = lockstep::sim::Site::here()) {
  lockstep::sim::meet_block(site);
}

inline void __syncwarp(unsigned mask = 0xffffffff,
                       lockstep::sim::Site site = lockstep::sim::Site::here()) {
  lockstep::sim::ptx::bar_warp_sync(mask, site);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane,
              lockstep::sim::Site site = lockstep::sim::Site::here()) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8);
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = lockstep::sim::ptx::shfl_sync_idx(mask, bits, lane, site);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask,
                  lockstep::sim::Site site = lockstep::sim::Site::here()) {
  const unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  return __shfl_sync(mask, value, static_cast<int>(thread) ^ lane_mask, site);
}

// CUDA's own, which the C library lacks.
inline void sincospif(float half_turns, float* sine, float* cosine) {
  *sine = static_cast<float>(std::sin(half_turns * M_PI));
  *cosine = static_cast<float>(std::cos(half_turns * M_PI));
}

// cuda_runtime.h has these overloads only for nvcc.
template <class... Parameters>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (*kernel)(Parameters...)) {
  return cudaFuncGetAttributes(attributes, reinterpret_cast<const void*>(kernel));
}

template <class... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute name, int value) {
  return cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), name, value);
}
