// Sums in fp64. Each block leaves its own in the workspace, and one last block adds those up.
#include "kernels/cuda/runtime/workspace.h"
#include "kernels/cuda/simt/access.cuh"

namespace lockstep::cuda {
namespace {

using kernels::Accumulate;
using kernels::ExactSquares;

constexpr int sum_threads = 256;
constexpr int lanes_in_group = 8;  // which shares one of ExactSquares's blocks

__device__ double nearest_multiple(double value, double power_of_two) {
  return rint(value * (1 / power_of_two)) * power_of_two;
}

// partials is [totals, blocks].
template <int totals>
__device__ void leave_partials(double (&values)[totals], double* partials) {
  reduce_block<Add>(values);
  if (thread_index() != 0) return;
  for (int i = 0; i < totals; ++i) partials[i * grid_blocks() + block_index()] = values[i];
}

// A block for each total.
__global__ void __launch_bounds__(sum_threads)
    add_partials(const double* partials, int64_t count, double* totals) {
  double sum = 0;
  for (int64_t i = thread_index(); i < count; i += block_threads()) {
    sum += partials[block_index() * count + i];
  }
  sum = over_block<Add>(sum);
  if (thread_index() == 0) totals[block_index()] += sum;
}

__global__ void __launch_bounds__(sum_threads)
    sum_values(kernels::Sum k, FlatRange range, double* partials) {
  double sum[1] = {};
  range.for_each<Mixed>([&](auto access, int64_t i) {
    for (const float x : access.load(k.x, i)) {
      const double term = k.scale * x;
      sum[0] += k.squares ? term * term : term;
    }
  });
  leave_partials(sum, partials);
}

__global__ void __launch_bounds__(sum_threads) sum_exact_squares(ExactSquares k, double* partials) {
  constexpr int group_floats = lanes_in_group * 4;
  const int64_t groups = k.x.cols / ExactSquares::block;
  const int lane = thread_index() % lanes_in_group;
  double parts[2] = {};
  // Whole blocks go round together, for the sake of the shuffles.
  for (int64_t first = block_index() * block_threads(); first < groups * lanes_in_group;
       first += grid_threads()) {
    const int64_t group = (first + thread_index()) / lanes_in_group;
    double sum = 0;
    if (group < groups) {
      const float* own = elements<float>(k.x) + group * ExactSquares::block + lane * 4;
#pragma unroll
      for (int i = 0; i < ExactSquares::block; i += group_floats) {
        for (const double x : load_floats<4>(own + i)) sum += x * x;
      }
    }
    sum = reduce_lanes<Add, lanes_in_group>(sum);
    if (lane != 0) continue;
    if (sum < ExactSquares::limit) {
      const double coarse = nearest_multiple(sum, ExactSquares::coarse);
      parts[0] += coarse;
      parts[1] += nearest_multiple(sum - coarse, ExactSquares::fine);
    } else {
      parts[0] = INFINITY;
    }
  }
  leave_partials(parts, partials);
}

// Accumulate's chunks, from and to fp32 or fp64.
template <int n>
__device__ __forceinline__ std::array<double, n> load_doubles(const Tensor& tensor, int64_t index) {
  std::array<double, n> values;
  if (tensor.dtype == DType::f32) {
    const Floats<n> floats = load_floats<n>(elements<float>(tensor) + index);
    for (int e = 0; e < n; ++e) values[e] = floats[e];
  } else if constexpr (n == 1) {
    values[0] = elements<double>(tensor)[index];
  } else {
    for (int e = 0; e < n; e += 2) {
      const auto two = load_aligned<double2>(elements<double>(tensor) + index + e);
      values[e] = two.x, values[e + 1] = two.y;
    }
  }
  return values;
}

template <int n>
__device__ __forceinline__ void store_doubles(const Tensor& tensor, int64_t index,
                                              const std::array<double, n>& values) {
  if (tensor.dtype == DType::f32) {
    Floats<n> floats;
    for (int e = 0; e < n; ++e) floats[e] = static_cast<float>(values[e]);
    store_floats(elements<float>(tensor) + index, floats);
  } else if constexpr (n == 1) {
    elements<double>(tensor)[index] = values[0];
  } else {
    for (int e = 0; e < n; e += 2) {
      store_aligned(elements<double>(tensor) + index + e, double2{values[e], values[e + 1]});
    }
  }
}

__global__ void __launch_bounds__(elementwise_threads) add_terms(Accumulate k, FlatRange range) {
  range.for_each<Packed<float>>([&](auto access, int64_t i) {
    constexpr int n = decltype(access)::width;
    const auto x = load_doubles<n>(k.x, i);
    auto total = k.accumulate ? load_doubles<n>(k.total, i) : std::array<double, n>{};
    for (int e = 0; e < n; ++e) {
      double term = k.scale * x[e];
      if (k.exact_below > 0) {
        term = nearest_multiple(term, Accumulate::quantum);
        if (!(fabs(term) < k.exact_below)) term = INFINITY;
      }
      total[e] += term;
    }
    store_doubles<n>(k.total, i, total);
  });
}

// Launches `kernel(arguments..., partials)` on `items` threads' work, and adds up what it leaves.
template <class Kernel, class... Arguments>
void reduce_into(const Context& context, const Tensor& totals, int64_t items, Kernel kernel,
                 const Arguments&... arguments) {
  if (items == 0) return;
  const int64_t blocks = lesser(ceil_div(items, sum_threads), most_sum_blocks);
  auto* partials = static_cast<double*>(context.workspace);
  launch(context, kernel, {blocks, threads_for(items, sum_threads)}, arguments..., partials);
  launch(context, add_partials, {totals.cols, threads_for(blocks, sum_threads)}, partials, blocks,
         totals.as<double>());
}

}  // namespace

void run(const Context& context, const kernels::Sum& sum) {
  const FlatRange range = flat_range(context, Mixed::width, {sum.x});
  reduce_into(context, sum.total, range.items(Mixed::width), sum_values, sum, range);
}

void run(const Context& context, const ExactSquares& squares) {
  const int64_t lanes = squares.x.count() / ExactSquares::block * lanes_in_group;
  reduce_into(context, squares.total, lanes, sum_exact_squares, squares);
}

void run(const Context& context, const Accumulate& accumulate) {
  constexpr int width = Packed<float>::width;
  const FlatRange range = flat_range(context, width, {accumulate.x, accumulate.total});
  launch(context, add_terms, elementwise_grid(context, range.items(width)), accumulate, range);
}

}  // namespace lockstep::cuda
