#include "kernels/cuda/runtime/workspace.h"
#include "kernels/cuda/simt/access.cuh"

namespace lockstep::cuda {
namespace {

constexpr int most_scatter_threads = 256;

template <class Access>
__global__ void __launch_bounds__(elementwise_threads) embed(kernels::Embedding k) {
  constexpr int lookups = std::tuple_size_v<decltype(k.lookups)>;
  for_each_chunk<Access::width>(k.out.rows, k.out.cols, [&](int64_t row, int64_t col) {
    typename Access::Bits found[lookups] = {};
#pragma unroll
    for (int i = 0; i < lookups; ++i) {
      const kernels::Lookup& lookup = k.lookups[i];
      const int64_t id = present(lookup.table) ? elements<int32_t>(lookup.ids)[row] : -1;
      if (id >= 0) found[i] = Access::fetch(lookup.table, id * k.out.cols + col);
    }
    typename Access::Values total{};
#pragma unroll
    for (int i = 0; i < lookups; ++i) total += Access::widen(found[i]);
    Access::store(k.out, row * k.out.cols + col, total);
  });
}

// The backward pass walks the rows in order of id, a block to each segment of them, so that a
// frequent id is shared out too. The segment in which an id's run begins adds its part to the
// table. Later segments leave theirs in `carried`, for a second kernel.

__device__ int32_t id_at(const kernels::EmbeddingBackward& k, int64_t position) {
  if (position < 0 || position >= k.order.rows) return -1;
  const int32_t id = elements<int32_t>(k.ids)[elements<int32_t>(k.order)[position]];
  return id == k.padding_id ? -1 : id;
}

template <size_t n>
__device__ __forceinline__ void add_to_table(const Tensor& table, int64_t id, int64_t col,
                                             std::array<float, n> values) {
  float* entry = elements<float>(table) + id * table.cols + col;
  values += load_floats<n>(entry);
  store_floats(entry, values);
}

template <class Access>
__global__ void __launch_bounds__(most_scatter_threads)
    scatter_segments(kernels::EmbeddingBackward k, float* carried) {
  __shared__ int32_t rows[embedding_segment];
  __shared__ int32_t ids[embedding_segment];
  const int64_t width = k.grad_out.cols;
  const int64_t first = block_index() * embedding_segment;
  const int length = static_cast<int>(lesser(k.order.rows - first, embedding_segment));
  if (thread_index() < length) {
    rows[thread_index()] = elements<int32_t>(k.order)[first + thread_index()];
    ids[thread_index()] = id_at(k, first + thread_index());
  }
  const int32_t id_before = id_at(k, first - 1);
  __syncthreads();

  for (int64_t col = thread_index() * Access::width; col < width;
       col += block_threads() * Access::width) {
    typename Access::Values total{};
    auto next = Access::fetch(k.grad_out, rows[0] * width + col);
    for (int i = 0; i < length; ++i) {
      total += Access::widen(next);
      if (i + 1 < length) {
        next = Access::fetch(k.grad_out, rows[i + 1] * width + col);
        if (ids[i + 1] == ids[i]) continue;
      }
      if (ids[i] == id_before) {
        store_floats(carried + block_index() * width + col, total);
      } else if (ids[i] >= 0) {
        add_to_table(k.grad_table, ids[i], col, total);
      }
      total = {};
    }
  }
}

// The block of a run's second segment adds up all that the run carried.
template <int chunk>
__global__ void __launch_bounds__(most_scatter_threads)
    add_carried(kernels::EmbeddingBackward k, const float* carried) {
  const int64_t segment = block_index() + 1;
  const int64_t first = segment * embedding_segment;
  const int32_t id = id_at(k, first);
  if (id < 0 || id_at(k, first - 1) != id || id_at(k, first - embedding_segment - 1) == id) return;

  int64_t last = segment;  // bisects for the last segment that starts with this id
  for (int64_t beyond = grid_blocks() + 1; beyond - last > 1;) {
    const int64_t middle = (last + beyond) / 2;
    (id_at(k, middle * embedding_segment) == id ? last : beyond) = middle;
  }

  const int64_t width = k.grad_out.cols;
  for (int64_t col = thread_index() * chunk; col < width; col += block_threads() * chunk) {
    Floats<chunk> total{};
#pragma unroll 8
    for (int64_t s = segment; s <= last; ++s)
      total += load_floats<chunk>(carried + s * width + col);
    add_to_table(k.grad_table, id, col, total);
  }
}

}  // namespace

void run(const Context& context, const kernels::Embedding& embedding) {
  const auto& in = embedding.lookups;
  with_access(context, {embedding.out, in[0].table, in[1].table, in[2].table},
              [&]<class Access>(Access) {
                const Grid grid = elementwise_grid(context, embedding.out.count() / Access::width);
                launch(context, embed<Access>, grid, embedding);
              });
}

void run(const Context& context, const kernels::EmbeddingBackward& backward) {
  if (!backward.accumulate) run(context, kernels::Zero{backward.grad_table});
  const int64_t segments = ceil_div(backward.grad_out.rows, embedding_segment);
  if (segments == 0) return;

  const int64_t width = backward.grad_out.cols;
  auto* carried = static_cast<float*>(context.workspace);
  with_access(context, {backward.grad_out, backward.grad_table}, [&]<class Access>(Access) {
    const int threads = threads_for(width / Access::width, most_scatter_threads);
    launch(context, scatter_segments<Access>, {segments, threads}, backward, carried);
    constexpr int chunk = lesser(Access::width, 4);
    launch(context, add_carried<chunk>,
           {segments - 1, threads_for(width / chunk, most_scatter_threads)}, backward, carried);
  });
}

}  // namespace lockstep::cuda
