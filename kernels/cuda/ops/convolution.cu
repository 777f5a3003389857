// A thread keeps to a chunk of channels, whose taps it holds in registers. The neighbouring rows
// that it reads come from the L1 cache.
#include "kernels/cuda/ops/column_sum.h"
#include "kernels/cuda/ops/row_slices.cuh"
#include "kernels/cuda/runtime/workspace.h"

namespace lockstep::cuda {
namespace {

constexpr int taps_in_chunks = 4;

template <class Access>
struct Taps {
  static constexpr int most =
      Access::width == 1 ? kernels::CausalConvolution::most_taps : taps_in_chunks;
  typename Access::Values back[most] = {};  // by distance

  __device__ __forceinline__ Taps(const Tensor& weight, const RowSlices& cut) {
    const int64_t first = cut.first_col(Access::width) + lane_index() * Access::width;
    for_each(first < weight.rows ? weight.cols : 0, [&](int d) {
#pragma unroll
      for (int e = 0; e < Access::width; ++e)
        back[d][e] = load_element(weight, (first + e + 1) * weight.cols - 1 - d);
    });
  }

  template <class Visit>
  static __device__ __forceinline__ void for_each(int64_t count, Visit visit) {
#pragma unroll
    for (int d = 0; d < most; ++d) {
      if (d < count) visit(d);
    }
  }
};

template <size_t n>
__device__ __forceinline__ void add_products(std::array<float, n>& total,
                                             const std::array<float, n>& a,
                                             const std::array<float, n>& b) {
#pragma unroll
  for (size_t e = 0; e < n; ++e) total[e] = fmaf(a[e], b[e], total[e]);
}

template <class Access>
__global__ void __launch_bounds__(slice_warps* warp_size)
    convolve(kernels::CausalConvolution k, RowSlices cut) {
  const Taps<Access> taps(k.weight, cut);
  cut.for_each(Access::width, [&](int64_t row, int64_t col) {
    const int64_t place = present(k.places) ? elements<int32_t>(k.places)[row] : row;
    const int reach = lesser(elements<int32_t>(k.positions)[row] + 1, k.weight.cols);
    typename Access::Bits x[Taps<Access>::most] = {};
    taps.for_each(reach, [&](int d) { x[d] = Access::fetch(k.x, (place - d) * k.x.cols + col); });
    typename Access::Values sum{};
    taps.for_each(reach, [&](int d) { add_products(sum, taps.back[d], Access::widen(x[d])); });
    Access::store(k.out, row * k.out.cols + col, sum);
  });
}

template <class Access>
__global__ void __launch_bounds__(slice_warps* warp_size)
    convolve_backward(kernels::CausalConvolutionBackward b, RowSlices cut, Tensor partials) {
  const kernels::CausalConvolution& k = b.forward;
  const Taps<Access> taps(k.weight, cut);
  typename Access::Values totals[Taps<Access>::most] = {};
  cut.for_each(Access::width, [&](int64_t row, int64_t col) {
    const auto x = Access::fetch(k.x, row * k.x.cols + col);
    typename Access::Bits grads[Taps<Access>::most] = {};
    int reach = 0;  // how many rows from this one on read it
    taps.for_each(lesser(k.weight.cols, k.x.rows - row), [&](int d) {
      grads[d] = Access::fetch(b.grad_out, (row + d) * k.x.cols + col);
      reach += reach == d && elements<int32_t>(k.positions)[row + d] >= d ? 1 : 0;
    });
    typename Access::Values sum{};
    taps.for_each(reach, [&](int d) {
      add_products(sum, taps.back[d], Access::widen(grads[d]));
      add_products(totals[d], Access::widen(x), Access::widen(grads[d]));
    });
    Access::store(b.grad_x, row * k.x.cols + col, sum);
  });
  const auto count = static_cast<int>(k.weight.cols);
  taps.for_each(present(partials) ? count : 0,
                [&](int d) { cut.store_sums(totals[d], partials, count - 1 - d, count); });
}

template <class Use>
void with_tap_access(const Context& context, const Tensor& weight,
                     std::initializer_list<Tensor> tensors, Use use) {
  if (weight.cols <= taps_in_chunks) return with_access(context, tensors, use);
  note_slow_path(context, "it has more than four taps");
  use(Scalar{});
}

}  // namespace

void run(const Context& context, const kernels::CausalConvolution& k) {
  with_tap_access(context, k.weight, {k.x, k.out}, [&]<class Access>(Access) {
    const RowSlices cut(k.out, Access::width, convolution_slices(k.out.rows));
    launch(context, convolve<Access>, cut.grid(), k, cut);
  });
}

void run(const Context& context, const kernels::CausalConvolutionBackward& b) {
  const int64_t slices = convolution_slices(b.grad_x.rows);
  const Tensor flat{b.grad_weight.tensor.data, DType::f32, 1, b.grad_weight.tensor.count()};
  const PartialSums sums(context, slices, {{flat, b.grad_weight.accumulate}});
  with_tap_access(context, b.forward.weight, {b.forward.x, b.grad_out, b.grad_x},
                  [&]<class Access>(Access) {
                    const RowSlices cut(b.grad_x, Access::width, slices);
                    launch(context, convolve_backward<Access>, cut.grid(), b, cut, sums[0]);
                  });
  sums.finish();
}

}  // namespace lockstep::cuda
