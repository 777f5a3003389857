#pragma once

// GCC 12 warns of the undefined vectors in its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "core/tensor.h"

#define AMX_CODE [[gnu::target("amx-tile,amx-bf16,avx512f,avx512bw,avx512vl,avx512bf16")]]

// Of the eight tile registers, four hold a square of sums, two a's part of it, and two b's.
namespace lockstep::cpu::amx {

inline constexpr int64_t side = 32;

// For a, a row is 32 terms of one of a's rows. For b, it is two terms of each of 16 columns.
struct alignas(64) Register {
  __m512i rows[16];
};
// 32 terms for 32 of a's rows, or of b's columns.
using Pair = std::array<Register, 2>;

struct alignas(64) Square {
  float rows[side][side];
};

enum class Operand { a, b };
enum class Terms { along_rows, down_columns };

// To [a's rows or b's columns / 32, terms / 32] pairs, padded with zeros.
void pack(const Tensor& from, Operand operand, Terms terms, Pair* to);

struct alignas(64) Configuration {
  uint8_t palette = 1;
  uint8_t reserved[15] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
inline constexpr Configuration eight_whole_registers;

// A thread must take the registers before it uses them. While it has them, each of its context
// switches moves 8 KiB more.
AMX_CODE inline void take_registers() { _tile_loadconfig(&eight_whole_registers); }
AMX_CODE inline void release_registers() { _tile_release(); }

inline __mmask32 first_lanes(int64_t count) {
  return (uint64_t{1} << std::clamp<int64_t>(count, 0, side)) - 1;
}

// Rounds to nearest even.
AMX_CODE inline __m512i to_bf16(__m512 left, __m512 right) {
  return reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(right, left));
}

// Two terms for 32 columns become a row of each of b's registers.
AMX_CODE inline void interleave(__m512i even, __m512i odd, Pair& to, int64_t row) {
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  const __m512i twice = _mm512_mullo_epi32(lanes, _mm512_set1_epi32(0x10001));
  const __m512i left = _mm512_add_epi32(twice, _mm512_set1_epi32(32 << 16));
  const __m512i right = _mm512_add_epi16(left, _mm512_set1_epi16(16));
  to[0].rows[row] = _mm512_permutex2var_epi16(even, left, odd);
  to[1].rows[row] = _mm512_permutex2var_epi16(even, right, odd);
}

// GCC's tile loads do not say which memory they read, so earlier stores might move past them.
inline void finish_stores() { std::atomic_signal_fence(std::memory_order_seq_cst); }

AMX_CODE inline void zero_sums() {
  finish_stores();
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
}

AMX_CODE inline void load_sums(const float* from, int64_t stride = side) {
  finish_stores();
  _tile_stream_loadd(0, from, 4 * stride);
  _tile_stream_loadd(1, from + 16, 4 * stride);
  _tile_stream_loadd(2, from + 16 * stride, 4 * stride);
  _tile_stream_loadd(3, from + 16 * stride + 16, 4 * stride);
}

AMX_CODE inline void store_sums(float* to, int64_t stride = side) {
  _tile_stored(0, to, 4 * stride);
  _tile_stored(1, to + 16, 4 * stride);
  _tile_stored(2, to + 16 * stride, 4 * stride);
  _tile_stored(3, to + 16 * stride + 16, 4 * stride);
}

// b streams through the first-level cache, so that a can stay there.
AMX_CODE inline void add_product(const Pair& a, const Pair& b) {
  _tile_loadd(4, a.data(), 64);
  _tile_stream_loadd(6, b.data(), 64);
  _tile_dpbf16ps(0, 4, 6);
  _tile_stream_loadd(7, &b[1], 64);
  _tile_dpbf16ps(1, 4, 7);
  _tile_loadd(5, &a[1], 64);
  _tile_dpbf16ps(2, 5, 6);
  _tile_dpbf16ps(3, 5, 7);
}

}  // namespace lockstep::cpu::amx
