// The stages of Muon around its matrix products. As in AdamW, fused operations are spelled out, so
// that a weight's bits do not depend on where a shard ends.
#include "kernels/cuda/ops/update.cuh"
#include "kernels/cuda/runtime/workspace.h"

namespace lockstep::cuda {
namespace {

__global__ void __launch_bounds__(elementwise_threads)
    advance_momentum(kernels::MuonMomentum k, FlatRange range) {
  const bool skips = overflowed(k.grad_squares);
  const float scale = gradient_scale(k);
  range.for_each<Mixed>([&](auto access, int64_t i) {
    typename decltype(access)::Values direction{};
    if (!skips) {
      const auto grads = access.load(k.grads, i);
      auto momentum = access.load(k.momentum, i);
#pragma unroll
      for (int e = 0; e < decltype(access)::width; ++e) {
        momentum[e] = fmaf(1 - k.beta, fmaf(grads[e], scale, -momentum[e]), momentum[e]);
        direction[e] = fmaf(k.beta, momentum[e], (1 - k.beta) * scale * grads[e]);
      }
      access.store(k.momentum, i, momentum);
    }
    access.store(k.direction, i, direction);
  });
}

// Several blocks share each row. This is one block's part: visit(the index of a chunk).
template <class Access, class Visit>
__device__ __forceinline__ void for_share_of_row(int64_t cols, Visit visit) {
  const int64_t blocks = normalize_blocks(cols);
  const int64_t start = block_index() / blocks * cols;
  const int64_t first = block_index() % blocks * block_threads() + thread_index();
  for (int64_t chunk = first; chunk < cols / Access::width; chunk += blocks * block_threads()) {
    visit(start + chunk * Access::width);
  }
}

template <class Access>
__global__ void __launch_bounds__(elementwise_threads) sum_row_squares(Tensor x, double* partials) {
  double sum = 0;
  for_share_of_row<Access>(x.cols, [&](int64_t i) {
    float squares = 0;
    for (const float value : Access::load(x, i)) squares += value * value;
    sum += squares;
  });
  sum = over_block<Add>(sum);
  if (thread_index() == 0) partials[block_index()] = sum;
}

template <class Access>
__global__ void __launch_bounds__(elementwise_threads)
    divide_by_norm(kernels::Normalize k, const double* partials) {
  const int64_t blocks = normalize_blocks(k.x.cols);
  const double* of_row = partials + block_index() / blocks * blocks;
  const double squares = over_block<Add>(thread_index() < blocks ? of_row[thread_index()] : 0.0);
  const auto scale = static_cast<float>(1 / greater(sqrt(squares), k.epsilon));
  for_share_of_row<Access>(k.x.cols, [&](int64_t i) {
    auto values = Access::load(k.x, i);
    for (float& value : values) value *= scale;
    Access::store(k.out, i, values);
  });
}

template <class Access>
void normalize_rows(const Context& context, const kernels::Normalize& k) {
  static_assert(normalize_blocks(int64_t{1} << 40) <= elementwise_threads);
  const Grid grid{k.x.rows * normalize_blocks(k.x.cols), elementwise_threads};
  auto* partials = static_cast<double*>(context.workspace);
  launch(context, sum_row_squares<Access>, grid, k.x, partials);
  launch(context, divide_by_norm<Access>, grid, k, partials);
}

__global__ void __launch_bounds__(elementwise_threads)
    take_step(kernels::MuonStep k, float shrink, float rate, FlatRange range) {
  if (overflowed(k.grad_squares)) return;
  range.for_each<Mixed>([&](auto access, int64_t i) {
    const auto step = access.load(k.step, i);
    auto weights = access.load(k.weights, i);
#pragma unroll
    for (int e = 0; e < decltype(access)::width; ++e) {
      weights[e] = fmaf(-rate, step[e], weights[e] * shrink);
    }
    access.store(k.weights, i, weights);
    if (present(k.working)) access.store(k.working, i, weights);
  });
}

}  // namespace

void run(const Context& context, const kernels::MuonMomentum& k) {
  const FlatRange range = flat_range(context, Mixed::width, {k.grads, k.momentum, k.direction});
  launch(context, advance_momentum, elementwise_grid(context, range.items(Mixed::width)), k, range);
}

void run(const Context& context, const kernels::Normalize& k) {
  if (use_chunks(context, Mixed::width, {k.x, k.out})) return normalize_rows<Mixed>(context, k);
  normalize_rows<Scalar>(context, k);
}

void run(const Context& context, const kernels::MuonStep& k) {
  const FlatRange range = flat_range(context, Mixed::width, {k.weights, k.step, k.working});
  launch(context, take_step, elementwise_grid(context, range.items(Mixed::width)), k,
         static_cast<float>(1 - k.learning_rate * k.weight_decay),
         static_cast<float>(k.learning_rate), range);
}

}  // namespace lockstep::cuda
