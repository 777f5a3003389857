// Layer and RMS norm. A block takes a row at a time. The fast kernels keep it in registers; their
// twins take any width, and read it again for each pass.
#include "kernels/cuda/ops/column_sum.h"
#include "kernels/cuda/runtime/workspace.h"
#include "kernels/cuda/simt/mask.cuh"

namespace lockstep::cuda {
namespace {

constexpr int most_chunks = 1024;  // in a row that fits in registers
constexpr int forward_chunks = 4;  // for each thread, so that one warp holds a row of 1024 halves
constexpr int plain_threads = 256;

__device__ void store_moments(const kernels::Norm& k, float mean, float inverse_deviation) {
  if (thread_index() != 0) return;
  elements<float>(k.moments)[2 * block_index()] = mean;
  elements<float>(k.moments)[2 * block_index() + 1] = inverse_deviation;
}

template <class Access>
__global__ void __launch_bounds__(most_chunks / forward_chunks)
    normalise(kernels::Norm k, Mask mask) {
  const int width = static_cast<int>(k.x.cols);
  const int64_t start = block_index() * width;
  const auto for_own_chunks = [&](auto visit) {
#pragma unroll
    for (int c = 0; c < forward_chunks; ++c) {
      const int col = (c * block_threads() + thread_index()) * Access::width;
      if (col < width) visit(c, col);
    }
  };

  typename Access::Bits row[forward_chunks] = {};
  for_own_chunks([&](int c, int col) { row[c] = Access::fetch(k.x, start + col); });
  if (present(k.sum)) {
    typename Access::Bits residual[forward_chunks] = {};
    if (present(k.residual)) {
      for_own_chunks([&](int c, int col) { residual[c] = Access::fetch(k.residual, start + col); });
    }
    const uint32_t stream = mask.stream(block_index());
    for_own_chunks([&](int c, int col) {
      auto values = Access::widen(row[c]);
      mask.apply(values, stream, col);
      values += Access::widen(residual[c]);
      Access::store(k.sum, start + col, values);
      row[c] = Access::narrow(values);
    });
  }

  float sum = 0;
  for_own_chunks([&](int c, int) {
    for (const float value : Access::widen(row[c])) sum += value;
  });
  const float mean = k.centred ? over_block<Add>(sum) / width : 0;
  float squares = 0;
  for_own_chunks([&](int c, int) {
    for (const float value : Access::widen(row[c])) squares += (value - mean) * (value - mean);
  });
  const float inverse_deviation = 1 / sqrtf(over_block<Add>(squares) / width + k.epsilon);
  store_moments(k, mean, inverse_deviation);

  for_own_chunks([&](int c, int col) {
    auto values = Access::widen(row[c]);
    const auto weight = Access::load(k.weight, col);
    typename Access::Values bias{};
    if (present(k.bias)) bias = Access::load(k.bias, col);
#pragma unroll
    for (int e = 0; e < Access::width; ++e) {
      values[e] = (values[e] - mean) * inverse_deviation * weight[e] + bias[e];
    }
    Access::store(k.out, start + col, values);
  });
}

__global__ void __launch_bounds__(plain_threads) normalise_plain(kernels::Norm k, Mask mask) {
  const int64_t width = k.x.cols;
  const int64_t start = block_index() * width;
  const auto for_own_columns = [&](auto visit) {
    for (int64_t col = thread_index(); col < width; col += block_threads()) visit(col);
  };
  if (present(k.sum)) {
    for_own_columns([&](int64_t col) {
      float value = load_element(k.x, start + col) * mask.factor(mask.stream(block_index()), col);
      if (present(k.residual)) value += load_element(k.residual, start + col);
      store_element(k.sum, start + col, value);
    });
  }
  const Tensor input = present(k.sum) ? k.sum : k.x;
  const auto at = [&](int64_t col) { return load_element(input, start + col); };

  float sum = 0;
  for_own_columns([&](int64_t col) { sum += at(col); });
  const float mean = k.centred ? over_block<Add>(sum) / width : 0;
  float squares = 0;
  for_own_columns([&](int64_t col) { squares += (at(col) - mean) * (at(col) - mean); });
  const float inverse_deviation = 1 / sqrtf(over_block<Add>(squares) / width + k.epsilon);
  store_moments(k, mean, inverse_deviation);
  for_own_columns([&](int64_t col) {
    const float scaled = (at(col) - mean) * inverse_deviation * load_element(k.weight, col);
    store_element(k.out, start + col,
                  present(k.bias) ? scaled + load_element(k.bias, col) : scaled);
  });
}

// Eight fp32 elements, to go with a chunk of 16-bit ones.
struct Widened {
  using Bits = Floats<8>;

  static __device__ __forceinline__ Bits fetch(const Tensor& tensor, int64_t index) {
    return load_floats<8>(elements<float>(tensor) + index);
  }
  static __device__ __forceinline__ Bits widen(const Bits& bits) { return bits; }
};

// A row for each block. One that is absent is not wanted.
struct NormPartials {
  Tensor weight;
  Tensor bias;
  Tensor x_bias;
};

__device__ __forceinline__ float* own_row(const Tensor& partials) {
  return elements<float>(partials) + block_index() * partials.stride;
}

// With n the normalised row and g = grad_out * weight, the gradient of the row is
// (g - mean(g) - n * mean(g * n)) / deviation; RMS norm has no mean(g). A thread keeps to one chunk
// of columns, and adds up their parameter gradients over the block's rows. Those of x's bias wait
// in shared memory, for want of registers.
template <class Access, class SumAccess>
__global__ void __launch_bounds__(most_chunks)
    normalise_backward(kernels::NormBackward k, Mask mask, NormPartials partials) {
  const int width = static_cast<int>(k.sum.cols);
  const int col = thread_index() * Access::width;
  const bool inside = col < width;
  const float per_column = 1.0f / width;
  typename Access::Values grad_weight{}, grad_bias{};
  auto* grad_x_bias = dynamic_shared<float>() + thread_index();
  if (present(partials.x_bias)) {
#pragma unroll
    for (int e = 0; e < Access::width; ++e) grad_x_bias[e * block_threads()] = 0;
  }

  for (int64_t row = block_index(); row < k.sum.rows; row += grid_blocks()) {
    const int64_t at = row * width + col;
    const auto [mean, inverse_deviation] = load_aligned<float2>(elements<float2>(k.moments) + row);
    typename Access::Bits grad_out{}, grad_sum{}, weight{};
    typename SumAccess::Bits sum{};
    if (inside) {
      grad_out = Access::fetch(k.grad_out, at);
      sum = SumAccess::fetch(k.sum, at);
      if (present(k.grad_sum)) grad_sum = Access::fetch(k.grad_sum, at);
      weight = Access::fetch(k.weight, col);
    }
    // A narrow row has too few loads to keep the memory busy.
    if (const int64_t next = at + grid_blocks() * width;
        inside && row + grid_blocks() < k.sum.rows) {
      prefetch(elements<typename Access::Bits>(k.grad_out) + next / Access::width);
      prefetch(elements<typename SumAccess::Bits>(k.sum) + next / Access::width);
      if (present(k.grad_sum))
        prefetch(elements<typename Access::Bits>(k.grad_sum) + next / Access::width);
    }
    const uint32_t stream = mask.stream(row);

    auto g = Access::widen(grad_out);
    auto n = SumAccess::widen(sum);
    const auto weights = Access::widen(weight);
    float sums[2] = {};
    if (inside) {
#pragma unroll
      for (int e = 0; e < Access::width; ++e) {
        n[e] = (n[e] - mean) * inverse_deviation;
        grad_weight[e] += g[e] * n[e];
        grad_bias[e] += g[e];
        g[e] *= weights[e];
        sums[0] += g[e];
        sums[1] += g[e] * n[e];
      }
    }
    reduce_block<Add>(sums);
    if (!inside) continue;

    const float mean_g = k.centred ? sums[0] * per_column : 0;
    auto grads = Access::widen(grad_sum);
#pragma unroll
    for (int e = 0; e < Access::width; ++e) {
      grads[e] += (g[e] - mean_g - n[e] * (sums[1] * per_column)) * inverse_deviation;
    }
    Access::store(k.grad_residual, at, grads);
    if (mask.active()) {
      mask.apply(grads, stream, col);
      Access::store(k.grad_x, at, grads);
    }
    if (!present(partials.x_bias)) continue;
#pragma unroll
    for (int e = 0; e < Access::width; ++e) grad_x_bias[e * block_threads()] += grads[e];
  }
  if (!inside) return;
  if (present(partials.weight)) store_floats(own_row(partials.weight) + col, grad_weight);
  if (present(partials.bias)) store_floats(own_row(partials.bias) + col, grad_bias);
  if (!present(partials.x_bias)) return;
  typename Access::Values total;
#pragma unroll
  for (int e = 0; e < Access::width; ++e) total[e] = grad_x_bias[e * block_threads()];
  store_floats(own_row(partials.x_bias) + col, total);
}

__global__ void __launch_bounds__(plain_threads)
    normalise_backward_plain(kernels::NormBackward k, Mask mask, NormPartials partials) {
  const int64_t width = k.sum.cols;
  for (int64_t row = block_index(); row < k.sum.rows; row += grid_blocks()) {
    const int64_t start = row * width;
    const float mean = elements<float>(k.moments)[2 * row];
    const float inverse_deviation = elements<float>(k.moments)[2 * row + 1];
    const auto grad_out = [&](int64_t col) { return load_element(k.grad_out, start + col); };
    const auto g = [&](int64_t col) { return grad_out(col) * load_element(k.weight, col); };
    const auto n = [&](int64_t col) {
      return (load_element(k.sum, start + col) - mean) * inverse_deviation;
    };
    const auto add = [&](const Tensor& to, int64_t col, float term) {
      if (present(to)) own_row(to)[col] = row == block_index() ? term : own_row(to)[col] + term;
    };

    float sums[2] = {};
    for (int64_t col = thread_index(); col < width; col += block_threads()) {
      if (k.centred) sums[0] += g(col);
      sums[1] += g(col) * n(col);
      add(partials.weight, col, grad_out(col) * n(col));
      add(partials.bias, col, grad_out(col));
    }
    reduce_block<Add>(sums);
    for (int64_t col = thread_index(); col < width; col += block_threads()) {
      float grad = (g(col) - sums[0] / width - n(col) * sums[1] / width) * inverse_deviation;
      if (present(k.grad_sum)) grad += load_element(k.grad_sum, start + col);
      store_element(k.grad_residual, start + col, grad);
      grad *= mask.factor(mask.stream(row), col);
      if (mask.active()) store_element(k.grad_x, start + col, grad);
      add(partials.x_bias, col, grad);
    }
  }
}

// The first tensor sets type and width.
bool fits_in_registers(const Context& context, std::initializer_list<Tensor> tensors) {
  const int chunk = packed_width(tensors.begin()->dtype);
  if (tensors.begin()->cols <= most_chunks * chunk) return use_chunks(context, chunk, tensors);
  note_slow_path(context, "its rows are longer than 16 KiB");
  return false;
}

}  // namespace

void run(const Context& context, const kernels::Norm& k) {
  const Mask mask(k.mask);
  if (!fits_in_registers(context, {k.out, k.x, k.residual, k.weight, k.bias, k.sum})) {
    launch(context, normalise_plain, {k.x.rows, threads_for(k.x.cols, plain_threads)}, k, mask);
    return;
  }
  const auto with = [&]<class Access>(Access) {
    const int64_t threads = ceil_div(k.x.cols, Access::width * forward_chunks);
    launch(context, normalise<Access>, {k.x.rows, threads_for(threads, most_chunks)}, k, mask);
  };
  (k.sum ? k.sum : k.x).dtype == k.out.dtype ? with_packed(k.out.dtype, with) : with(Mixed{});
}

void run(const Context& context, const kernels::NormBackward& k) {
  const Mask mask(k.mask);
  const int64_t width = k.sum.cols;
  const int64_t blocks = norm_backward_blocks(k.sum.rows);
  const PartialSums sums(context, blocks, {k.grad_weight, k.grad_bias, k.grad_x_bias});
  const NormPartials partials{sums[0], sums[1], sums[2]};
  if (fits_in_registers(context,
                        {k.grad_out, k.sum, k.grad_sum, k.weight, k.grad_residual, k.grad_x})) {
    with_packed(k.grad_out.dtype, [&]<class Access>(Access) {
      using Wide = std::conditional_t<Access::is_float, Access, Widened>;
      const auto kernel = k.sum.dtype == DType::f32 ? normalise_backward<Access, Wide>
                                                    : normalise_backward<Access, Access>;
      Grid grid{blocks, threads_for(width / Access::width, most_chunks)};
      if (partials.x_bias) grid.shared_bytes = grid.threads * sizeof(typename Access::Values);
      launch(context, kernel, grid, k, mask, partials);
    });
  } else {
    const Grid grid{blocks, threads_for(width, plain_threads)};
    launch(context, normalise_backward_plain, grid, k, mask, partials);
  }
  sums.finish();
}

}  // namespace lockstep::cuda
