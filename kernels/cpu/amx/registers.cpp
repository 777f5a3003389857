#include "kernels/cpu/amx/registers.h"

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernels/cpu/amx/amx.h"

namespace lockstep::cpu::amx {
namespace {

// As 16 x 16 pairs of terms, which turns a's layout into b's, and back.
AMX_CODE void transpose_pairs(Register& tile) {
  __m512i twos[16];
  __m512i fours[16];
#pragma GCC unroll 8
  for (int i = 0; i < 16; i += 2) {
    twos[i] = _mm512_unpacklo_epi32(tile.rows[i], tile.rows[i + 1]);
    twos[i + 1] = _mm512_unpackhi_epi32(tile.rows[i], tile.rows[i + 1]);
  }
#pragma GCC unroll 8
  for (int i = 0; i < 16; i += 2) {
    const int from = i / 4 * 4 + i / 2 % 2;
    fours[i] = _mm512_unpacklo_epi64(twos[from], twos[from + 2]);
    fours[i + 1] = _mm512_unpackhi_epi64(twos[from], twos[from + 2]);
  }
  constexpr int even = 0x88, odd = 0xdd;  // quarters of each vector
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const __m512i upper_even = _mm512_shuffle_i32x4(fours[i], fours[i + 4], even);
    const __m512i upper_odd = _mm512_shuffle_i32x4(fours[i], fours[i + 4], odd);
    const __m512i lower_even = _mm512_shuffle_i32x4(fours[i + 8], fours[i + 12], even);
    const __m512i lower_odd = _mm512_shuffle_i32x4(fours[i + 8], fours[i + 12], odd);
    tile.rows[i] = _mm512_shuffle_i32x4(upper_even, lower_even, even);
    tile.rows[i + 4] = _mm512_shuffle_i32x4(upper_odd, lower_odd, even);
    tile.rows[i + 8] = _mm512_shuffle_i32x4(upper_even, lower_even, odd);
    tile.rows[i + 12] = _mm512_shuffle_i32x4(upper_odd, lower_odd, odd);
  }
}

// The 32 x 32 values from a place on, and zeros where the tensor ends.
struct Corner {
  const uint16_t* data;
  int64_t stride;
  int64_t rows;
  __mmask32 cols;

  AMX_CODE __m512i operator[](int64_t row) const {
    return row < rows ? _mm512_maskz_loadu_epi16(cols, data + row * stride)
                      : _mm512_setzero_si512();
  }
};

AMX_CODE void pack_pair(Corner from, Operand operand, Terms terms, Pair& to) {
  if (terms == Terms::along_rows) {
    for (int64_t i = 0; i < side; ++i) to[i / 16].rows[i % 16] = from[i];
  } else {
    for (int64_t i = 0; i < side; i += 2) interleave(from[i], from[i + 1], to, i / 2);
  }
  if ((terms == Terms::along_rows) == (operand == Operand::a)) return;
  for (Register& tile : to) transpose_pairs(tile);
}

}  // namespace

bool is_available() {
  constexpr unsigned bf16_tiles = 1U << 22 | 1U << 24;
  constexpr int request_permission = 0x1023, tile_data = 18;
  unsigned unused = 0, features = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features & bf16_tiles) == bf16_tiles &&
         syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}

void pack(const Tensor& from, Operand operand, Terms terms, Pair* to) {
  const int64_t down = ceil_div(from.rows, side), across = ceil_div(from.cols, side);
  for (int64_t i = 0; i < down; ++i) {
    for (int64_t j = 0; j < across; ++j) {
      const Corner corner{from.as<uint16_t>() + side * (i * from.stride + j), from.stride,
                          from.rows - side * i, first_lanes(from.cols - side * j)};
      pack_pair(corner, operand, terms,
                to[terms == Terms::along_rows ? i * across + j : j * down + i]);
    }
  }
}

}  // namespace lockstep::cpu::amx
