#include "kernels/cuda/self_check/pattern.h"

#include "kernels/cuda/simt/access.cuh"

namespace lockstep::cuda {
namespace {

// visit(index in x, the pattern's value there). A block takes a row at a time.
template <class Visit>
__device__ __forceinline__ void walk_pattern(const Tensor& pattern, const Tensor& x, Visit visit) {
  const auto period = static_cast<unsigned>(pattern.cols);
  for (int64_t row = block_index(); row < x.rows; row += grid_blocks()) {
    const float* values = elements<float>(pattern) + row % pattern.rows * period;
    for (unsigned col = thread_index(); col < x.cols; col += block_threads()) {
      visit(row * x.stride + col, values[col % period]);
    }
  }
}

__global__ void __launch_bounds__(elementwise_threads) write_pattern(Tensor pattern, Tensor out) {
  walk_pattern(pattern, out, [&](int64_t i, float value) { store_element(out, i, value); });
}

__global__ void __launch_bounds__(elementwise_threads)
    compare_with_pattern(Tensor pattern, Tensor x, float share, int64_t* found) {
  walk_pattern(pattern, x, [&](int64_t i, float value) {
    if (!(fabsf(load_element(x, i) - value) <= share * fabsf(value))) *found = i + 1;
  });
}

Grid grid_over_rows(const Context& context, const Tensor& x) {
  return {lesser(x.rows, int64_t{8} * context.hardware.multiprocessors),
          threads_for(x.cols / 16, elementwise_threads)};
}

}  // namespace

void repeat_pattern(const Context& context, const Tensor& pattern, const Tensor& x) {
  launch(context, write_pattern, grid_over_rows(context, x), pattern, x);
}

void find_departure(const Context& context, const Tensor& pattern, const Tensor& x, float share,
                    int64_t* found) {
  launch(context, compare_with_pattern, grid_over_rows(context, x), pattern, x, share, found);
}

}  // namespace lockstep::cuda
