#include "core/nf4.h"
#include "kernels/cuda/simt/access.cuh"

namespace lockstep::cuda {
namespace {

__global__ void __launch_bounds__(elementwise_threads) copy_flat(kernels::Copy k, FlatRange range) {
  range.for_each<Mixed>(
      [&](auto access, int64_t i) { access.store(k.out, i, access.load(k.x, i)); });
}

template <class Access>
__global__ void __launch_bounds__(elementwise_threads) copy_rows(kernels::Copy k) {
  for_each_chunk<Access::width>(k.x.rows, k.x.cols, [&](int64_t row, int64_t col) {
    const int64_t place = present(k.places) ? elements<int32_t>(k.places)[row] : row;
    Access::store(k.out, place * k.out.stride + col, Access::load(k.x, row * k.x.stride + col));
  });
}

__global__ void __launch_bounds__(elementwise_threads) stretch(kernels::Affine k, FlatRange range) {
  range.for_each<Mixed>([&](auto access, int64_t i) {
    auto values = access.load(k.x, i);
    for (float& value : values) value = fmaf(value, k.scale, k.shift);
    access.store(k.out, i, values);
  });
}

// A thread takes a word of codes.
__global__ void __launch_bounds__(elementwise_threads) dequantize(kernels::Dequantize k) {
  __shared__ float levels[16];
  constexpr auto constants = nf4::levels();
#pragma unroll
  for (int code = 0; code < 16; ++code) {
    if (thread_index() == code) levels[code] = constants[code];
  }
  __syncthreads();
  for_each_chunk<Mixed::width>(k.out.cols / nf4::block, nf4::block, [&](int64_t block, int64_t at) {
    const float scale = elements<float>(k.packed)[block * nf4::words];
    const uint32_t codes = elements<uint32_t>(k.packed)[block * nf4::words + 1 + at / Mixed::width];
    Mixed::Values values;
#pragma unroll
    for (int e = 0; e < Mixed::width; ++e) values[e] = scale * levels[codes >> 4 * (e ^ 1) & 15];
    Mixed::store(k.out, block * nf4::block + at, values);
  });
}

}  // namespace

void run(const Context& context, const kernels::Affine& k) {
  const FlatRange range = flat_range(context, Mixed::width, {k.out, k.x});
  launch(context, stretch, elementwise_grid(context, range.items(Mixed::width)), k, range);
}

void run(const Context& context, const kernels::Dequantize& k) {
  launch(context, dequantize, elementwise_grid(context, k.out.cols / Mixed::width), k);
}

void run(const Context& context, const kernels::Copy& copy) {
  const int64_t count = copy.x.count();
  if (count == 0) return;
  if (copy.x.contiguous() && copy.out.contiguous() && !copy.places) {
    const FlatRange range = flat_range(context, Mixed::width, {copy.out, copy.x});
    launch(context, copy_flat, elementwise_grid(context, range.items(Mixed::width)), copy, range);
  } else if (use_chunks(context, Mixed::width, {copy.x, copy.out})) {
    launch(context, copy_rows<Mixed>, elementwise_grid(context, count / Mixed::width), copy);
  } else {
    launch(context, copy_rows<Scalar>, elementwise_grid(context, count), copy);
  }
}

// Any kernel can answer: all are compiled for the same architectures.
cudaError_t load_kernels(int& architecture) {
  cudaFuncAttributes attributes{};
  const cudaError_t status =
      cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(copy_flat));
  architecture = attributes.ptxVersion;
  return status;
}

}  // namespace lockstep::cuda
