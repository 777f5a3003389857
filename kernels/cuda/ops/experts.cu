#include "kernels/cuda/simt/access.cuh"
#include "kernels/routing.h"

namespace lockstep::cuda {
namespace {

constexpr int sorting_threads = 512;

// A thread takes a token. Small blocks reach more multiprocessors.
Grid token_grid(int64_t tokens) { return {ceil_div(tokens, warp_size), warp_size}; }

__global__ void __launch_bounds__(warp_size) route(kernels::Route k) {
  if (grid_thread() < k.logits.rows) kernels::RoutedToken(k, grid_thread()).route(k);
}

__global__ void __launch_bounds__(warp_size) route_backward(kernels::RouteBackward k) {
  if (grid_thread() >= k.grad_logits.rows) return;
  kernels::RoutedToken(k.forward, grid_thread()).carry_back(k, [&](int expert, float grad) {
    store_element(k.grad_logits, grid_thread() * k.grad_logits.cols + expert, grad);
  });
}

// A block takes an expert, and each thread a run of the choices. A thread's places follow those of
// the earlier experts, and then of the earlier threads.
__global__ void __launch_bounds__(sorting_threads) sort_by_expert(kernels::SortByExpert k) {
  __shared__ int earlier[sorting_threads], own[sorting_threads];
  const auto experts = static_cast<int>(grid_blocks()), expert = static_cast<int>(block_index());
  const int64_t all = k.choices.rows * k.choices.cols, run = ceil_div(all, sorting_threads);
  const int64_t first = thread_index() * run, end = lesser(first + run, all);
  const auto chosen_by = [&](int64_t choice) {
    return elements<int32_t>(k.choices)[choice] - 1 - static_cast<int>(k.first);
  };
  int before = 0, equal = 0;
  for (int64_t choice = first; choice < end; ++choice) {
    before += chosen_by(choice) >= 0 && chosen_by(choice) < expert ? 1 : 0;
    equal += chosen_by(choice) == expert ? 1 : 0;
  }
  earlier[thread_index()] = before;
  own[thread_index()] = equal;
  __syncthreads();
  if (thread_index() == 0) {
    int place = 0;
    for (const int count : earlier) place += count;
    if (expert == 0) elements<int32_t>(k.offsets)[0] = 0;
    for (int& count : own) {
      const int start = place;
      place += count;
      count = start;
    }
    elements<int32_t>(k.offsets)[expert + 1] = place;
  }
  __syncthreads();

  int place = own[thread_index()];
  for (int64_t choice = first; choice < end; ++choice) {
    const int chosen = chosen_by(choice);
    if (expert == 0 && (chosen < 0 || chosen >= experts)) elements<int32_t>(k.places)[choice] = -1;
    if (chosen != expert) continue;
    elements<int32_t>(k.sources)[place] = static_cast<int32_t>(choice / k.choices.cols);
    elements<int32_t>(k.places)[choice] = place++;
  }
}

template <class Access>
__global__ void __launch_bounds__(elementwise_threads) combine(kernels::Combine k) {
  for_each_chunk<Access::width>(k.out.rows, k.out.cols, [&](int64_t row, int64_t col) {
    typename Access::Values total{};
    for (int64_t choice = row * k.places.cols; choice < (row + 1) * k.places.cols; ++choice) {
      const int64_t place = elements<int32_t>(k.places)[choice];
      if (place < 0) continue;
      const float weight = present(k.weights) ? elements<float>(k.weights)[choice] : 1;
      const auto term = Access::load(k.x, place * k.x.cols + col);
#pragma unroll
      for (int e = 0; e < Access::width; ++e) total[e] = fmaf(weight, term[e], total[e]);
    }
    Access::store(k.out, row * k.out.cols + col, total);
  });
}

// A warp takes a choice.
template <class Access>
__global__ void __launch_bounds__(elementwise_threads)
    combine_backward(kernels::CombineBackward b) {
  const kernels::Combine& k = b.forward;
  const int64_t choice = grid_thread() / warp_size, width = k.x.cols;
  if (choice >= k.places.rows * k.places.cols) return;
  const int64_t place = elements<int32_t>(k.places)[choice];
  float dot = 0;
  for (int64_t col = lane_index() * Access::width; col < width && place >= 0;
       col += warp_size * Access::width) {
    auto grad = Access::load(b.grad_out, choice / k.places.cols * width + col);
    const auto term = Access::load(k.x, place * width + col);
#pragma unroll
    for (int e = 0; e < Access::width; ++e) {
      dot += grad[e] * term[e];
      grad[e] *= elements<float>(k.weights)[choice];
    }
    Access::store(b.grad_x, place * width + col, grad);
  }
  dot = reduce_lanes<Add>(dot);
  if (lane_index() == 0) elements<float>(b.grad_weights)[choice] = dot;
}

}  // namespace

void run(const Context& context, const kernels::Route& k) {
  launch(context, route, token_grid(k.logits.rows), k);
}

void run(const Context& context, const kernels::RouteBackward& k) {
  launch(context, route_backward, token_grid(k.grad_logits.rows), k);
}

void run(const Context& context, const kernels::SortByExpert& k) {
  launch(context, sort_by_expert, {k.offsets.rows - 1, sorting_threads}, k);
}

void run(const Context& context, const kernels::Combine& k) {
  const bool is_chunked = use_chunks(context, Mixed::width, {k.out, k.x});
  launch(context, is_chunked ? combine<Mixed> : combine<Scalar>,
         elementwise_grid(context, k.out.count() / (is_chunked ? Mixed::width : 1)), k);
}

void run(const Context& context, const kernels::CombineBackward& b) {
  const bool is_chunked = use_chunks(context, Mixed::width, {b.grad_out, b.forward.x, b.grad_x});
  launch(context, is_chunked ? combine_backward<Mixed> : combine_backward<Scalar>,
         {ceil_div(b.forward.places.count() * warp_size, elementwise_threads), elementwise_threads},
         b);
}

}  // namespace lockstep::cuda
