#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace lockstep {

enum class DType : uint8_t { f32, f16, bf16, f64, i32 };

constexpr int64_t size_of(DType dtype) {
  if (dtype == DType::f16 || dtype == DType::bf16) return 2;
  return dtype == DType::f64 ? 8 : 4;
}

// As decks spell it: fp32, fp16, bf16.
std::string_view name_of(DType dtype);
std::optional<DType> float_type_named(std::string_view name);

// Portable conversions for files, tests and odd corners; kernels have their own.
// They round to nearest even, overflow to infinity and keep NaN.
uint16_t to_f16(float value);
uint16_t to_bf16(float value);
float from_f16(uint16_t bits);
float from_bf16(uint16_t bits);

// `count` host values between fp32 and one of fp32, fp16 and bf16.
void widen(const void* from, DType dtype, float* to, int64_t count);
void narrow(const float* from, void* to, DType dtype, int64_t count);
bool all_finite(std::span<const float> values);

}  // namespace lockstep
