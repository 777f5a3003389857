// The delta rule's plain kernel: a block does a task as the CPU does, on its own part of the
// workspace.
#include "kernels/cuda/ops/delta_sweeps.h"
#include "kernels/cuda/runtime/workspace.h"
#include "kernels/cuda/simt/access.cuh"
#include "kernels/delta_rule.h"

namespace lockstep::cuda {
namespace {

using kernels::delta::Sheet;

constexpr int delta_threads = 256;

struct BlockCrew {
  template <class Body>
  static __device__ __forceinline__ void each(int count, const Body& body) {
#pragma unroll 1
    for (int i = thread_index(); i < count; i += delta_threads) body(i);
    __syncthreads();
  }

  // A thread takes four rows of a column. Every sheet has whole fours of rows.
  static __device__ __forceinline__ void multiply(Sheet a, Sheet b, Sheet c, int rows, int cols,
                                                  int depth, bool adds) {
    each((rows + 3) / 4 * cols, [&](int index) {
      const int row = index / cols * 4, col = index % cols;
      float sums[4] = {};
#pragma unroll 2
      for (int term = 0; term < depth; ++term) {
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[i] += a(row + i, term) * b(term, col);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (row + i < rows) c(row + i, col) = adds ? c(row + i, col) + sums[i] : sums[i];
      }
    });
  }

  template <class OfX, class OfY>
  static __device__ __forceinline__ void blend(Sheet to, int rows, int cols, Sheet x,
                                               const OfX& of_x, Sheet y, const OfY& of_y) {
    each(rows * cols, [&](int index) {
      const int i = index / cols, j = index % cols;
      to(i, j) =
          (x.data == nullptr ? 0 : x(i, j) * of_x(i)) + (y.data == nullptr ? 0 : y(i, j) * of_y(i));
    });
  }

  static __device__ __forceinline__ void load(const Tensor& from, int64_t row, int64_t col,
                                              int rows, int cols, Sheet to) {
    each(rows * cols,
         [&](int i) { to(i / cols, i % cols) = get(from, row + i / cols, col + i % cols); });
  }
  static __device__ __forceinline__ void store(const Tensor& to, int64_t row, int64_t col, int rows,
                                               int cols, Sheet from) {
    each(rows * cols,
         [&](int i) { set(to, row + i / cols, col + i % cols, from(i / cols, i % cols)); });
  }

  static __device__ __forceinline__ float dot(const float* a, const float* b, int count) {
    float sum = 0;
#pragma unroll 2
    for (int i = 0; i < count; ++i) sum += a[i] * b[i];
    return sum;
  }
  static __device__ __forceinline__ float get(const Tensor& from, int64_t row, int64_t col) {
    return load_element(from, row * from.stride + col);
  }
  static __device__ __forceinline__ void set(const Tensor& to, int64_t row, int64_t col,
                                             float value) {
    store_element(to, row * to.stride + col, value);
  }
};

// Calls body(task, head) for the block's share of so many heads of each sequence.
template <class Body>
__device__ __forceinline__ void for_each_task(const kernels::DeltaRule& k,
                                              const kernels::delta::Layout& layout,
                                              float* workspace, int heads, const Body& body) {
  const BlockCrew crew;
  float* scratch = workspace + block_index() * layout.floats();
  for (auto number = static_cast<int>(block_index()); number < k.sequences() * heads;
       number += static_cast<int>(grid_blocks())) {
    kernels::delta::Task<BlockCrew> task(k, layout, scratch, crew, number / heads);
    body(task, number % heads);
  }
}

__global__ void __launch_bounds__(delta_threads, 1)
    follow_delta_rule(kernels::DeltaRule k, kernels::delta::Layout layout, float* workspace) {
  for_each_task(k, layout, workspace, static_cast<int>(k.heads()),
                [](auto& task, int head) { task.forward(head); });
}

__global__ void __launch_bounds__(delta_threads, 1)
    follow_delta_rule_backward(kernels::DeltaRuleBackward b, kernels::delta::Layout layout,
                               float* workspace) {
  for_each_task(b.forward, layout, workspace, static_cast<int>(b.forward.key_heads),
                [&](auto& task, int head) { task.backward(b, head); });
}

}  // namespace

void run(const Context& context, const kernels::DeltaRule& k) {
  run(context, kernels::Zero{k.out});
  if (!suits_sweeps(k)) {
    note_slow_path(context, "its fast kernel takes 16-bit heads of up to 128, in multiples of 4");
  } else if (!context.plain) {
    return run_sweeps(context, k);
  }
  launch(context, follow_delta_rule, {delta_blocks(k.sequences() * k.heads()), delta_threads}, k,
         kernels::delta::Layout(k), static_cast<float*>(context.workspace));
}

void run(const Context& context, const kernels::DeltaRuleBackward& b) {
  for (const Tensor& grad : {b.grad_qkv, b.grad_gates, b.rate_terms, b.bias_terms}) {
    run(context, kernels::Zero{grad});
  }
  const kernels::DeltaRule& k = b.forward;
  if (suits_sweeps(k) && !context.plain) return run_sweeps(context, b);
  launch(context, follow_delta_rule_backward,
         {delta_blocks(k.sequences() * k.key_heads), delta_threads}, b, kernels::delta::Layout(k),
         static_cast<float*>(context.workspace));
}

}  // namespace lockstep::cuda
