#include "kernels/cuda/simt/mask.cuh"

namespace lockstep::cuda {
namespace {

template <class Access>
__global__ void __launch_bounds__(elementwise_threads) drop_and_add(kernels::Dropout k, Mask mask) {
  for_each_chunk<Access::width>(k.x.rows, k.x.cols, [&](int64_t row, int64_t col) {
    const int64_t i = row * k.x.cols + col;
    const auto x = Access::fetch(k.x, i);
    typename Access::Bits residual{};
    if (present(k.residual)) residual = Access::fetch(k.residual, i);

    auto values = Access::widen(x);
    mask.apply(values, mask.stream(row), col);
    values += Access::widen(residual);
    Access::store(k.out, i, values);
  });
}

}  // namespace

void run(const Context& context, const kernels::Dropout& dropout) {
  with_access(context, {dropout.x, dropout.residual, dropout.out}, [&]<class Access>(Access) {
    const Grid grid = elementwise_grid(context, dropout.x.count() / Access::width);
    launch(context, drop_and_add<Access>, grid, dropout, Mask(dropout.mask));
  });
}

}  // namespace lockstep::cuda
