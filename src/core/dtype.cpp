#include "core/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/clones.h"

namespace lockstep {

std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return "fp32";
    case DType::f16: return "fp16";
    case DType::bf16: return "bf16";
    case DType::f64: return "fp64";
    case DType::i32: return "int32";
  }
  return "unknown";
}

// These four have no branch, so that the loops below become vector code.
std::optional<DType> float_type_named(std::string_view name) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    if (name == name_of(dtype)) return dtype;
  }
  return {};
}

uint16_t to_f16(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value), size = bits & 0x7fffffff;
  const uint32_t rebiased = size - ((127 - 15) << 23);
  const uint32_t normal = (rebiased + 0xfff + ((rebiased >> 13) & 1)) >> 13;
  // The last place of 0.5 is that of a subnormal fp16 number.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::fabs(value) + 0.5f) & 0x7ff;
  const uint32_t finite = size < std::bit_cast<uint32_t>(0x1p-14f) ? subnormal : normal;
  const uint32_t special = size > 0x7f800000 ? 0x7e00 : 0x7c00;
  return (bits >> 16 & 0x8000) | (size < std::bit_cast<uint32_t>(65520.0f) ? finite : special);
}

uint16_t to_bf16(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value);
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

float from_f16(uint16_t bits) {
  const uint32_t magnitude = (bits & 0x7fffU) << 13;
  // Scaling by a power of two moves the exponent's bias, for subnormals too.
  const float size = (bits & 0x7c00) == 0x7c00 ? std::bit_cast<float>(magnitude | 0x7f800000)
                                               : std::bit_cast<float>(magnitude) * 0x1p112f;
  return (bits & 0x8000) != 0 ? -size : size;
}

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

namespace {

template <auto convert, class From, class To>
[[gnu::always_inline]] inline void convert_all(const From* from, To* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = convert(from[i]);
}

}  // namespace

FOR_EACH_CPU void widen(const void* from, DType dtype, float* to, int64_t count) {
  if (dtype == DType::f32) {
    std::copy_n(static_cast<const float*>(from), count, to);
    return;
  }
  const auto* halves = static_cast<const uint16_t*>(from);
  if (dtype == DType::f16) return convert_all<from_f16>(halves, to, count);
  convert_all<from_bf16>(halves, to, count);
}

FOR_EACH_CPU void narrow(const float* from, void* to, DType dtype, int64_t count) {
  if (dtype == DType::f32) {
    std::copy_n(from, count, static_cast<float*>(to));
    return;
  }
  auto* halves = static_cast<uint16_t*>(to);
  if (dtype == DType::f16) return convert_all<to_f16>(from, halves, count);
  convert_all<to_bf16>(from, halves, count);
}

FOR_EACH_CPU bool all_finite(std::span<const float> values) {
  uint32_t largest = 0;
#pragma omp simd reduction(max : largest)
  for (size_t i = 0; i < values.size(); ++i) {  // NOLINT(modernize-loop-convert)
    const uint32_t size = std::bit_cast<uint32_t>(values[i]) & 0x7fffffff;
    largest = size > largest ? size : largest;
  }
  return largest < 0x7f800000;
}

}  // namespace lockstep
