#include "kernels/cuda/simt/access.cuh"

namespace lockstep::cuda {
namespace {

constexpr int tap_warps = 16;

__device__ __forceinline__ float tap_of(const Tensor& weight, int64_t channel, int back) {
  return load_element(weight, (channel + 1) * weight.cols - 1 - back);
}

__global__ void __launch_bounds__(elementwise_threads) convolve(kernels::CausalConvolution k) {
  for_each_chunk<1>(k.out.rows, k.out.cols, [&](int64_t row, int64_t channel) {
    const int64_t place = present(k.places) ? elements<int32_t>(k.places)[row] : row;
    const int reach = lesser(elements<int32_t>(k.positions)[row] + 1, k.weight.cols);
    float sum = 0;
    for (int d = 0; d < reach; ++d) {
      sum += tap_of(k.weight, channel, d) * load_element(k.x, (place - d) * k.x.cols + channel);
    }
    store_element(k.out, row * k.out.cols + channel, sum);
  });
}

__global__ void __launch_bounds__(elementwise_threads)
    convolve_backward(kernels::CausalConvolutionBackward b) {
  const kernels::CausalConvolution& k = b.forward;
  for_each_chunk<1>(k.x.rows, k.x.cols, [&](int64_t row, int64_t channel) {
    float sum = 0;
    for (int d = 0; d < k.weight.cols && row + d < k.x.rows; ++d) {
      if (elements<int32_t>(k.positions)[row + d] < d) break;
      sum +=
          tap_of(k.weight, channel, d) * load_element(b.grad_out, (row + d) * k.x.cols + channel);
    }
    store_element(b.grad_x, row * k.x.cols + channel, sum);
  });
}

// A block takes one tap of a warp's worth of channels, and its warps share the rows.
__global__ void __launch_bounds__(tap_warps* warp_size)
    sum_taps(kernels::CausalConvolutionBackward b) {
  __shared__ float of_warps[tap_warps][warp_size];
  const kernels::CausalConvolution& k = b.forward;
  const int64_t taps = k.weight.cols, back = block_index() % taps;
  const int64_t channel = block_index() / taps * warp_size + lane_index();
  float sum = 0;
  for (int64_t row = warp_index(); row < k.x.rows && channel < k.x.cols; row += tap_warps) {
    if (elements<int32_t>(k.positions)[row] < back) continue;
    sum += load_element(b.grad_out, row * k.x.cols + channel) *
           load_element(k.x, (row - back) * k.x.cols + channel);
  }
  of_warps[warp_index()][lane_index()] = sum;
  __syncthreads();
  if (warp_index() > 0 || channel >= k.x.cols) return;
  for (int warp = 1; warp < tap_warps; ++warp) sum += of_warps[warp][lane_index()];
  float& total = elements<float>(b.grad_weight.tensor)[(channel + 1) * taps - 1 - back];
  total = b.grad_weight.accumulate ? total + sum : sum;
}

}  // namespace

void run(const Context& context, const kernels::CausalConvolution& k) {
  launch(context, convolve, elementwise_grid(context, k.out.count()), k);
}

void run(const Context& context, const kernels::CausalConvolutionBackward& backward) {
  launch(context, convolve_backward, elementwise_grid(context, backward.grad_x.count()), backward);
  const Tensor& grad = backward.grad_weight.tensor;
  launch(context, sum_taps, {ceil_div(grad.rows, warp_size) * grad.cols, tap_warps * warp_size},
         backward);
}

}  // namespace lockstep::cuda
