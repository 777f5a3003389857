#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/runtime/context.h"

namespace lockstep::cuda {

inline constexpr int warp_size = 32;

// Grids have one dimension, the only one that is long enough for any tensor.
struct Grid {
  int64_t blocks = 0;
  int threads = 0;
  int64_t shared_bytes = 0;  // dynamic
};

inline constexpr int elementwise_threads = 256;

// For kernels whose threads stride over `items`: several waves of blocks, so that the last one's
// stragglers count for little.
inline Grid elementwise_grid(const Context& context, int64_t items) {
  const int64_t most = int64_t{64} * context.hardware.multiprocessors;
  return {std::min(ceil_div(items, elementwise_threads), most), elementwise_threads};
}

// Whole warps, one thread for each of `items` if `most` allows.
inline int threads_for(int64_t items, int most) {
  return static_cast<int>(std::clamp<int64_t>(round_up(items, warp_size), warp_size, most));
}

void before_launch(const Context& context, const void* kernel, const Grid& grid);
void after_launch(const Context& context);

}  // namespace lockstep::cuda
