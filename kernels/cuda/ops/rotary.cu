// Rotary positions. A group of neighbouring lanes takes a head, and each of them a chunk of its
// first half and the same chunk of its second. What does not turn is paired likewise, with the
// angle 0. A block takes a slice of the rows: first all their queries, and then their keys.
#include <bit>

#include "kernels/cuda/ops/column_sum.h"
#include "kernels/cuda/runtime/workspace.h"
#include "kernels/cuda/simt/access.cuh"

namespace lockstep::cuda {
namespace {

constexpr int rotary_threads = 256;

// The angle is reduced in fp64, because sinf's own reduction of large ones needs local memory.
__global__ void __launch_bounds__(elementwise_threads) find_sinusoids(kernels::Sinusoids k) {
  const int64_t count = k.frequencies.cols;
  for_each_chunk<1>(k.out.rows, count, [&](int64_t row, int64_t col) {
    const float angle = elements<int32_t>(k.positions)[row] * elements<float>(k.frequencies)[col];
    const double turns = angle * 0.15915494309189535;
    float sine = 0, cosine = 0;
    sincospif(static_cast<float>(2 * (turns - rint(turns))), &sine, &cosine);
    store_element(k.out, row * k.out.cols + col, k.scale * sine);
    store_element(k.out, row * k.out.cols + count + col, k.scale * cosine);
  });
}

struct HeadGroups {
  int size;  // of a head
  int turned;
  int lanes;  // in a group: a power of two
  int query_heads;
  int key_heads;
  int64_t slice_rows;

  HeadGroups(const kernels::Rotary& k, int chunk, int64_t blocks)
      : size(static_cast<int>(k.head_size())),
        turned(static_cast<int>(k.sinusoids.cols)),
        lanes(lesser(static_cast<int>(std::bit_ceil<unsigned>(size / 2 / chunk)), warp_size)),
        query_heads(static_cast<int>(k.query_heads)),
        key_heads(static_cast<int>(k.heads()) - query_heads),
        slice_rows(ceil_div(k.x.rows, greater<int64_t>(blocks, 1))) {}

  // Every thread calls visit(inside, row, first column) equally often, so that it may shuffle.
  template <class Visit>
  __device__ __forceinline__ void for_each(int64_t rows, bool keys, Visit visit) const {
    const int64_t first_row = block_index() * slice_rows;
    const int heads = keys ? key_heads : query_heads;
    const int count = static_cast<int>(lesser(slice_rows, rows - first_row)) * heads;
    for (int first = 0; first < count; first += rotary_threads / lanes) {
      const int index = first + thread_index() / lanes;
      visit(index < count, first_row + index / heads,
            (index % heads + (keys ? query_heads : 0)) * size);
    }
  }

  __device__ __forceinline__ float mean(float sum) const {
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      sum += __shfl_xor_sync(0xffffffff, sum, distance);
    }
    return sum / size;
  }
};

// A thread's share of a head: its first half's elements, then its second's. The rest are zeros.
template <class Access>
struct HeadPart {
  // A warp must cover the 128 elements of the largest half.
  static constexpr int chunks = Access::width == 1 ? 4 : 1;
  static constexpr int half = chunks * Access::width;
  using Values = Floats<2 * half>;

  // visit(index among the values, column in the head), for each chunk.
  template <class Visit>
  static __device__ __forceinline__ void for_each(const HeadGroups& groups, Visit visit) {
#pragma unroll
    for (int c = 0; c < chunks; ++c) {
      const int col = (c * groups.lanes + (thread_index() & (groups.lanes - 1))) * Access::width;
      if (col >= groups.size / 2) continue;
      const bool turns = col < groups.turned / 2;
      visit(c * Access::width, (turns ? 0 : groups.turned / 2) + col);
      visit(half + c * Access::width, (turns ? groups.turned : groups.size) / 2 + col);
    }
  }

  template <class Load>
  static __device__ __forceinline__ Values gather(const HeadGroups& groups, bool inside,
                                                  Load load) {
    Values values{};
    if (!inside) return values;
    for_each(groups, [&](int index, int col) {
      const auto chunk = load(col);
#pragma unroll
      for (int e = 0; e < Access::width; ++e) values[index + e] = chunk[e];
    });
    return values;
  }
  static __device__ __forceinline__ Values load(const HeadGroups& groups, bool inside,
                                                const Tensor& from, int64_t start) {
    return gather(groups, inside, [&](int col) { return Access::load(from, start + col); });
  }
  static __device__ __forceinline__ Values sinusoids(const HeadGroups& groups, bool inside,
                                                     const Tensor& all, int64_t row) {
    const float* own = elements<float>(all) + row * all.cols;
    return gather(groups, inside, [&](int col) {
      if (col < groups.turned) return load_floats<Access::width>(own + col);
      Floats<Access::width> still;
      for (float& value : still) value = col < (groups.turned + groups.size) / 2 ? 0 : 1;
      return still;
    });
  }
  static __device__ __forceinline__ void store(const HeadGroups& groups, const Tensor& to,
                                               int64_t start, const Values& values) {
    for_each(groups, [&](int index, int col) {
      typename Access::Values chunk;
#pragma unroll
      for (int e = 0; e < Access::width; ++e) chunk[e] = values[index + e];
      Access::store(to, start + col, chunk);
    });
  }

  static __device__ __forceinline__ void turn(Values& x, const Values& sinusoids, float direction) {
#pragma unroll
    for (int i = 0; i < half; ++i) {
      const float a = x[i], b = x[half + i];
      const float sine = direction * sinusoids[i], cosine = sinusoids[half + i];
      x[i] = a * cosine - b * sine;
      x[half + i] = b * cosine + a * sine;
    }
  }

  // Gives the factor that it applied.
  static __device__ __forceinline__ float normalise(const HeadGroups& groups, Values& x,
                                                    float epsilon) {
    float squares = 0;
    for (const float value : x) squares += value * value;
    const float scale = 1 / sqrtf(groups.mean(squares) + epsilon);
    for (float& value : x) value *= scale;
    return scale;
  }
};

template <class Access, bool normed>
__global__ void __launch_bounds__(rotary_threads) rotate(kernels::Rotary k, HeadGroups groups) {
  using Part = HeadPart<Access>;
  for (int keys = 0; keys < 2; ++keys) {
    const auto weight =
        Part::load(groups, normed, keys ? Tensor(k.key_weight) : Tensor(k.query_weight), 0);
    groups.for_each(k.x.rows, keys, [&](bool inside, int64_t row, int col) {
      auto x = Part::load(groups, inside, k.x, row * k.x.stride + col);
      const auto sinusoids = Part::sinusoids(groups, inside, k.sinusoids, row);
      if constexpr (normed) {
        Part::normalise(groups, x, k.epsilon);
        x *= weight;
      }
      Part::turn(x, sinusoids, 1);
      if (inside) Part::store(groups, k.out, row * k.out.stride + col, x);
    });
  }
}

// Adds up the block's groups' totals into its row of `partials`.
template <class Part>
__device__ __forceinline__ void store_head_sums(const HeadGroups& groups,
                                                const typename Part::Values& totals,
                                                float* partials) {
  __shared__ float sums[rotary_threads * 2 * Part::half];
  __syncthreads();  // the previous sums have been read
  Part::for_each(groups, [&](int index, int col) {
#pragma unroll
    for (int e = 0; e < Part::half / Part::chunks; ++e) {
      sums[thread_index() / groups.lanes * groups.size + col + e] = totals[index + e];
    }
  });
  __syncthreads();
  if (thread_index() >= groups.size) return;
  float sum = 0;
  for (int group = 0; group < rotary_threads / groups.lanes; ++group) {
    sum += sums[group * groups.size + thread_index()];
  }
  partials[thread_index()] = sum;
}

// The norm's part is as in norm.cu.
template <class Access, bool normed>
__global__ void __launch_bounds__(rotary_threads)
    rotate_backward(kernels::RotaryBackward b, HeadGroups groups, Tensor query_sums,
                    Tensor key_sums) {
  using Part = HeadPart<Access>;
  const kernels::Rotary& k = b.forward;
  for (int keys = 0; keys < 2; ++keys) {
    const auto weight =
        Part::load(groups, normed, keys ? Tensor(k.key_weight) : Tensor(k.query_weight), 0);
    typename Part::Values grad_weight{};
    groups.for_each(k.x.rows, keys, [&](bool inside, int64_t row, int col) {
      auto g = Part::load(groups, inside, b.grads, row * b.grads.stride + col);
      auto n = Part::load(groups, inside && normed, k.x, row * k.x.stride + col);
      Part::turn(g, Part::sinusoids(groups, inside, k.sinusoids, row), -1);
      if constexpr (normed) {
        const float scale = Part::normalise(groups, n, k.epsilon);
        float product = 0;
#pragma unroll
        for (int i = 0; i < 2 * Part::half; ++i) {
          if (inside) grad_weight[i] += g[i] * n[i];
          g[i] *= weight[i];
          product += g[i] * n[i];
        }
        product = groups.mean(product);
#pragma unroll
        for (int i = 0; i < 2 * Part::half; ++i) g[i] = (g[i] - n[i] * product) * scale;
      }
      if (inside) Part::store(groups, b.grads, row * b.grads.stride + col, g);
    });
    const Tensor sums = keys ? Tensor(key_sums) : Tensor(query_sums);
    if (normed && present(sums)) {
      store_head_sums<Part>(groups, grad_weight,
                            elements<float>(sums) + block_index() * sums.stride);
    }
  }
}

// Chunks must also fit the halves.
template <class Use>
void with_head_access(const Context& context, const kernels::Rotary& k, const Tensor& out,
                      Use use) {
  const Tensor half = k.x.slice_cols(0, k.head_size() / 2);
  with_access(context, {half, k.x.slice_cols(0, k.unturned / 2), out, k.query_weight, k.key_weight},
              use);
}

}  // namespace

void run(const Context& context, const kernels::Sinusoids& k) {
  launch(context, find_sinusoids, elementwise_grid(context, k.out.count() / 2), k);
}

void run(const Context& context, const kernels::Rotary& k) {
  const Grid grid{rotary_blocks(k.x.rows), rotary_threads};
  with_head_access(context, k, k.out, [&]<class Access>(Access) {
    const auto kernel = k.query_weight ? rotate<Access, true> : rotate<Access, false>;
    launch(context, kernel, grid, k, HeadGroups(k, Access::width, grid.blocks));
  });
}

void run(const Context& context, const kernels::RotaryBackward& backward) {
  const kernels::Rotary& k = backward.forward;
  const Grid grid{rotary_blocks(k.x.rows), rotary_threads};
  const PartialSums sums(context, grid.blocks,
                         {backward.grad_query_weight, backward.grad_key_weight});
  with_head_access(context, k, backward.grads, [&]<class Access>(Access) {
    const auto kernel =
        k.query_weight ? rotate_backward<Access, true> : rotate_backward<Access, false>;
    launch(context, kernel, grid, backward, HeadGroups(k, Access::width, grid.blocks), sums[0],
           sums[1]);
  });
  sums.finish();
}

}  // namespace lockstep::cuda
