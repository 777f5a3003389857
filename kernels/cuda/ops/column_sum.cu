#include "kernels/cuda/ops/column_sum.h"

#include "kernels/cuda/runtime/workspace.h"
#include "kernels/cuda/simt/access.cuh"

namespace lockstep::cuda {
namespace {

// A block is 8 chunks wide, one cache line, so that even a narrow matrix fills many blocks.
constexpr int block_chunks = 8;
constexpr int rows_at_once = 32;
constexpr int rows_in_flight = 4;

struct Slices {
  Tensor x;
  int64_t count = 1;
  std::array<kernels::Gradient, 3> sums;  // equally wide parts of x, with a row for each slice
};

template <class Access>
__global__ void __launch_bounds__(block_chunks* rows_at_once) sum_columns(Slices k) {
  constexpr int block_cols = block_chunks * Access::width;
  __shared__ float sums[rows_at_once][block_cols + 1];

  const int64_t blocks_across = ceil_div(k.x.cols, block_cols);
  const int64_t slice = block_index() / blocks_across;
  const int64_t first_col = block_index() % blocks_across * block_cols;
  const int64_t slice_rows = ceil_div(k.x.rows, k.count);
  const int64_t end_row = lesser((slice + 1) * slice_rows, k.x.rows);
  const int own_row = thread_index() / block_chunks;
  const int own_col = thread_index() % block_chunks * Access::width;

  typename Access::Values total{};
  if (first_col + own_col < k.x.cols) {
    for (int64_t row = slice * slice_rows + own_row; row < end_row;) {
      typename Access::Bits bits[rows_in_flight] = {};
#pragma unroll
      for (int i = 0; i < rows_in_flight; ++i, row += rows_at_once) {
        if (row < end_row) bits[i] = Access::fetch(k.x, row * k.x.cols + first_col + own_col);
      }
#pragma unroll
      for (int i = 0; i < rows_in_flight; ++i) total += Access::widen(bits[i]);
    }
  }
#pragma unroll
  for (int e = 0; e < Access::width; ++e) sums[own_row][own_col + e] = total[e];
  __syncthreads();

  const int64_t col = first_col + thread_index();
  if (thread_index() >= block_cols || col >= k.x.cols) return;
  float sum = 0;
  for (int row = 0; row < rows_at_once; ++row) sum += sums[row][thread_index()];
  const int64_t width = k.sums[0].tensor.cols;
#pragma unroll
  for (int part = 0; part < 3; ++part) {
    if (col < part * width || col >= (part + 1) * width) continue;
    float& out = elements<float>(k.sums[part].tensor)[slice * width + col - part * width];
    out = k.sums[part].accumulate ? out + sum : sum;
  }
}

void sum_slices(const Context& context, const Slices& slices) {
  with_access(context, {slices.x}, [&]<class Access>(Access) {
    const int64_t blocks = ceil_div(slices.x.cols, block_chunks * Access::width) * slices.count;
    launch(context, sum_columns<Access>, {blocks, block_chunks * rows_at_once}, slices);
  });
}

}  // namespace

PartialSums::PartialSums(const Context& context, int64_t rows,
                         std::initializer_list<kernels::Gradient> gradients)
    : context_(context), all_{context.workspace, DType::f32, rows} {
  for (const kernels::Gradient& gradient : gradients) all_.cols += gradient.tensor.cols;
  all_.stride = all_.cols;
  int index = 0, wanted = 0;
  for (const kernels::Gradient& gradient : gradients) {
    const int64_t width = gradient.tensor.cols;
    parts_.at(index++) = all_.slice_cols(wanted * width, width);
    if (gradient.tensor) wanted_[wanted++] = gradient;
  }
}

void PartialSums::finish() const {
  if (all_) sum_slices(context_, {.x = all_, .sums = wanted_});
}

void run(const Context& context, const kernels::ColumnSum& sum) {
  Tensor rows = sum.x;
  if (const int64_t slices = column_sum_slices(rows.rows); slices > 1) {
    rows = {context.workspace, DType::f32, slices, sum.x.cols};
    sum_slices(context, {.x = sum.x, .count = slices, .sums = {{{rows}}}});
  }
  sum_slices(context, {.x = rows, .sums = {{{sum.out, sum.accumulate}}}});
}

}  // namespace lockstep::cuda
