#include "kernels/cuda/ops/matmul.h"
#include "kernels/cuda/simt/access.cuh"

namespace lockstep::cuda {
namespace {

__global__ void __launch_bounds__(elementwise_threads)
    multiply_plain(kernels::Matmul k, int64_t depth) {
  for_each_chunk<1>(k.out.rows, k.out.cols, [&](int64_t row, int64_t col) {
    float sum = 0;
    for (int64_t d = 0; d < depth; ++d) {
      sum += load_element(k.a, k.transpose_a ? d * k.a.stride + row : row * k.a.stride + d) *
             load_element(k.b, k.transpose_b ? col * k.b.stride + d : d * k.b.stride + col);
    }
    sum *= k.scale;
    if (present(k.bias)) sum += load_element(k.bias, col);
    if (present(k.addend)) sum += k.keep * load_element(k.addend, row * k.addend.stride + col);
    store_element(k.out, row * k.out.stride + col, sum);
  });
}

}  // namespace

void run_plain(const Context& context, const kernels::Matmul& matmul) {
  for (int64_t i = 0; i < matmul.batch; ++i) {
    kernels::Matmul one = matmul.item(i);
    one.addend = one.added();
    launch(context, multiply_plain, elementwise_grid(context, one.out.count()), one, one.depth());
  }
}

}  // namespace lockstep::cuda
