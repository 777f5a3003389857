#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/simt/launch.h"
#include "kernels/cuda/simt/primitives.cuh"

// Starting threads, finding one's place among them, and reducing over them in a fixed order.
namespace lockstep::cuda {

inline constexpr float log2_e = 1.4426950408889634f;
inline constexpr float ln_2 = 0.6931471805599453f;

// Queues a kernel and checks the launch. An empty grid is no launch.
template <class... Parameters>
void launch(const Context& context, void (*kernel)(Parameters...), const Grid& grid,
            std::type_identity_t<Parameters>... arguments) {
  if (grid.blocks == 0) return;
  before_launch(context, reinterpret_cast<const void*>(kernel), grid);
  launch_kernel(kernel, dim3(static_cast<unsigned>(grid.blocks)), dim3(grid.threads),
                grid.shared_bytes, context.stream, arguments...);
  after_launch(context);
}

// Signed, so that they mix with lengths; 64 bits wide where they get multiplied.
__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int block_threads() { return static_cast<int>(blockDim.x); }
__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }
__device__ __forceinline__ int warp_index() { return static_cast<int>(threadIdx.x / warp_size); }
// By the whole warp. After a shuffle the compiler knows that all lanes hold one value, and keeps
// what follows from it in the warp's uniform registers.
__device__ __forceinline__ int uniform_warp_index() {
  return __shfl_sync(0xffffffff, warp_index(), 0);
}
__device__ __forceinline__ int64_t block_index() { return blockIdx.x; }
__device__ __forceinline__ int64_t grid_blocks() { return gridDim.x; }
__device__ __forceinline__ int64_t grid_thread() {
  return block_index() * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ int64_t grid_threads() { return grid_blocks() * blockDim.x; }

// By value: std::min's references would need constants to have an address on the device.
template <class T>
constexpr T lesser(T a, std::type_identity_t<T> b) {
  return b < a ? b : a;
}
template <class T>
constexpr T greater(T a, std::type_identity_t<T> b) {
  return a < b ? b : a;
}

struct Add {
  static constexpr float identity = 0;
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  static constexpr float identity = -INFINITY;
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Over each group of `lanes` neighbours, which all get the same bits. The whole warp takes part.
template <class Op, int lanes = warp_size, class T>
__device__ __forceinline__ T reduce_lanes(T value) {
#pragma unroll
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = Op{}(value, __shfl_xor_sync(0xffffffff, value, distance));
  }
  return value;
}

// Replaces each of `values` by its reduction over a block of whole warps.
template <class Op, class T, int n>
__device__ __forceinline__ void reduce_block(T (&values)[n]) {
  __shared__ T of_warps[n][warp_size];
#pragma unroll
  for (int i = 0; i < n; ++i) values[i] = reduce_lanes<Op>(values[i]);
  const int warps = block_threads() / warp_size;
  if (warps == 1) return;

  __syncthreads();  // the previous reduction has been read
  if (lane_index() == 0) {
#pragma unroll
    for (int i = 0; i < n; ++i) of_warps[i][warp_index()] = values[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < n; ++i) {
    values[i] =
        reduce_lanes<Op>(lane_index() < warps ? of_warps[i][lane_index()] : T{Op::identity});
  }
}

template <class Op, class T>
__device__ __forceinline__ T over_block(T value) {
  T values[1] = {value};
  reduce_block<Op>(values);
  return values[0];
}

}  // namespace lockstep::cuda
