#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "kernels/cuda/simt/threads.cuh"

// How threads read and write tensors: a chunk of neighbouring elements at a time, as floats.
// A kernel that is a template over its access is both a fast variant and its own scalar twin.
namespace lockstep::cuda {

template <int n>
using Floats = std::array<float, n>;

template <class T>
__device__ __forceinline__ T* elements(const Tensor& tensor) {
  return static_cast<T*>(tensor.data);
}
constexpr bool present(const Tensor& tensor) { return tensor.cols > 0; }

// 128 bits of a type that is known at compile time. `fetch` is apart from `widen` so that a
// thread can have several loads in flight.
template <class T>
struct Packed {
  static constexpr bool is_float = std::is_same_v<T, float>;
  static constexpr int width = 16 / sizeof(T);
  using Bits = std::conditional_t<is_float, float4, uint4>;
  using Values = Floats<width>;

  static __device__ __forceinline__ Bits fetch(const Tensor& tensor, int64_t index) {
    return load_aligned<Bits>(elements<T>(tensor) + index);
  }
  static __device__ __forceinline__ Values widen(Bits bits) {
    if constexpr (is_float) {
      return {bits.x, bits.y, bits.z, bits.w};
    } else {
      const float2 a = unpack<T>(bits.x), b = unpack<T>(bits.y);
      const float2 c = unpack<T>(bits.z), d = unpack<T>(bits.w);
      return {a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y};
    }
  }
  static __device__ __forceinline__ Bits narrow(const Values& v) {
    if constexpr (is_float) {
      return {v[0], v[1], v[2], v[3]};
    } else {
      return {pack<T>(v[0], v[1]), pack<T>(v[2], v[3]), pack<T>(v[4], v[5]), pack<T>(v[6], v[7])};
    }
  }
  static __device__ __forceinline__ Values load(const Tensor& tensor, int64_t index) {
    return widen(fetch(tensor, index));
  }
  static __device__ __forceinline__ void store(const Tensor& tensor, int64_t index,
                                               const Values& values) {
    store_global(elements<T>(tensor) + index, narrow(values));
  }
};

__device__ __forceinline__ float load_element(const Tensor& tensor, int64_t index) {
  if (tensor.dtype == DType::f32) return elements<float>(tensor)[index];
  if (tensor.dtype == DType::f16) return static_cast<float>(elements<__half>(tensor)[index]);
  return static_cast<float>(elements<__nv_bfloat16>(tensor)[index]);
}

__device__ __forceinline__ void store_element(const Tensor& tensor, int64_t index, float value) {
  if (tensor.dtype == DType::f32) {
    elements<float>(tensor)[index] = value;
  } else if (tensor.dtype == DType::f16) {
    elements<__half>(tensor)[index] = static_cast<__half>(value);
  } else {
    elements<__nv_bfloat16>(tensor)[index] = static_cast<__nv_bfloat16>(value);
  }
}

// One element of any floating-point type, at any alignment.
struct Scalar {
  static constexpr int width = 1;
  using Bits = float;
  using Values = Floats<1>;

  static __device__ __forceinline__ Bits fetch(const Tensor& tensor, int64_t index) {
    return load_element(tensor, index);
  }
  static __device__ __forceinline__ Values widen(Bits bits) { return {bits}; }
  static __device__ __forceinline__ Values load(const Tensor& tensor, int64_t index) {
    return {load_element(tensor, index)};
  }
  static __device__ __forceinline__ void store(const Tensor& tensor, int64_t index,
                                               const Values& values) {
    store_element(tensor, index, values[0]);
  }
};

// The fp32 companions of a chunk, such as its gradients. Unless n is 1, they start on 16 bytes.
template <int n>
__device__ __forceinline__ Floats<n> load_floats(const float* from) {
  Floats<n> values;
  if constexpr (n == 1) {
    values[0] = *from;
  } else {
#pragma unroll
    for (int i = 0; i < n; i += 4) {
      const auto four = load_aligned<float4>(from + i);
      values[i] = four.x, values[i + 1] = four.y, values[i + 2] = four.z, values[i + 3] = four.w;
    }
  }
  return values;
}

template <size_t n>
__device__ __forceinline__ void store_floats(float* to, const std::array<float, n>& values) {
  if constexpr (n == 1) {
    *to = values[0];
  } else {
#pragma unroll
    for (size_t i = 0; i < n; i += 4) {
      store_global(to + i, float4{values[i], values[i + 1], values[i + 2], values[i + 3]});
    }
  }
}

template <size_t n>
__device__ __forceinline__ void operator+=(std::array<float, n>& total,
                                           const std::array<float, n>& values) {
#pragma unroll
  for (size_t i = 0; i < n; ++i) total[i] += values[i];
}

template <size_t n>
__device__ __forceinline__ void operator*=(std::array<float, n>& product,
                                           const std::array<float, n>& values) {
#pragma unroll
  for (size_t i = 0; i < n; ++i) product[i] *= values[i];
}

// Eight elements of a type that is known only at run time, for kernels that mix types.
struct Mixed {
  static constexpr int width = 8;
  using Values = Floats<width>;
  using Bits = Values;

  static __device__ __forceinline__ Bits fetch(const Tensor& tensor, int64_t index) {
    return load(tensor, index);
  }
  static __device__ __forceinline__ Values widen(const Bits& bits) { return bits; }
  static __device__ __forceinline__ Bits narrow(const Values& values) { return values; }
  static __device__ __forceinline__ Values load(const Tensor& tensor, int64_t index) {
    if (tensor.dtype == DType::f32) return load_floats<width>(elements<float>(tensor) + index);
    if (tensor.dtype == DType::f16) return Packed<__half>::load(tensor, index);
    return Packed<__nv_bfloat16>::load(tensor, index);
  }
  static __device__ __forceinline__ void store(const Tensor& tensor, int64_t index,
                                               const Values& values) {
    if (tensor.dtype == DType::f32) {
      store_floats(elements<float>(tensor) + index, values);
    } else if (tensor.dtype == DType::f16) {
      Packed<__half>::store(tensor, index, values);
    } else {
      Packed<__nv_bfloat16>::store(tensor, index, values);
    }
  }
};

// The grid's share of a matrix: visit(row, column) for the first element of each chunk.
template <int width, class Visit>
__device__ __forceinline__ void for_each_chunk(int64_t rows, int64_t cols, Visit visit) {
  const int64_t chunks_in_row = cols / width;
  for (int64_t chunk = grid_thread(); chunk < rows * chunks_in_row; chunk += grid_threads()) {
    visit(chunk / chunks_in_row, chunk % chunks_in_row * width);
  }
}

// A vector of any length: whole chunks, then single elements.
struct FlatRange {
  int64_t chunked = 0;  // how many leading elements go in chunks
  int64_t count = 0;

  // The grid's share: visit(Access{} or Scalar{}, index).
  template <class Access, class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
    constexpr int width = Access::width;
    for (int64_t i = grid_thread() * width; i < chunked; i += grid_threads() * width) {
      visit(Access{}, i);
    }
    for (int64_t i = chunked + grid_thread(); i < count; i += grid_threads()) visit(Scalar{}, i);
  }
  int64_t items(int width) const { return chunked / width + (count - chunked); }
};

inline bool starts_on_16_bytes(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0;
}

// The first tensor sets the length.
inline FlatRange flat_range(const Context& context, int width,
                            std::initializer_list<Tensor> tensors) {
  const int64_t count = tensors.begin()->count();
  const bool aligned = std::all_of(tensors.begin(), tensors.end(), starts_on_16_bytes);
  return {aligned && !context.plain ? count / width * width : 0, count};
}

inline int packed_width(DType dtype) { return static_cast<int>(16 / size_of(dtype)); }

// Whether the fast variant may run: every row is whole chunks, on 16 bytes. If not, it says so.
inline bool use_chunks(const Context& context, int width, std::initializer_list<Tensor> tensors) {
  const bool fits = std::all_of(tensors.begin(), tensors.end(), [&](const Tensor& tensor) {
    return !tensor ||
           (starts_on_16_bytes(tensor) && tensor.cols % width == 0 && tensor.stride % width == 0);
  });
  if (!fits) note_slow_path(context, "its rows do not start and end on 16 bytes");
  return fits && !context.plain;
}

// Calls `use` with the Packed access to a type.
template <class Use>
void with_packed(DType dtype, Use use) {
  if (dtype == DType::f32) return use(Packed<float>{});
  if (dtype == DType::f16) return use(Packed<__half>{});
  use(Packed<__nv_bfloat16>{});
}

// Calls `use` with the widest access that suits the tensors. The first one sets the type.
template <class Use>
void with_access(const Context& context, std::initializer_list<Tensor> tensors, Use use) {
  const DType dtype = tensors.begin()->dtype;
  if (use_chunks(context, packed_width(dtype), tensors)) return with_packed(dtype, use);
  use(Scalar{});
}

}  // namespace lockstep::cuda
