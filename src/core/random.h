#pragma once

#include <cstdint>
#include <initializer_list>

// Counter-based randomness: every number is a pure function of a key, so it does not matter which
// rank, thread or device draws it, or in what order.

#ifdef __CUDACC__
#define LOCKSTEP_HOST_DEVICE __host__ __device__
#define LOCKSTEP_DEVICE __device__ __forceinline__
#else
#define LOCKSTEP_HOST_DEVICE
#define LOCKSTEP_DEVICE inline
#endif

namespace lockstep {

// Keeps the uses of one seed apart.
enum class Purpose : uint64_t {
  weights = 1,
  shuffle,
  dropout,
  sampling,
  holdout,
  synthetic,
  rounding
};

// SplitMix64's finaliser.
constexpr uint64_t mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// 64 random bits for a key and a counter. They can serve as the next key.
constexpr uint64_t draw(uint64_t key, uint64_t counter) {
  return mix64(mix64(key) + (counter + 1) * 0x9e3779b97f4a7c15);
}

constexpr uint64_t random_key(uint64_t seed, Purpose purpose,
                              std::initializer_list<uint64_t> counters = {}) {
  uint64_t key = draw(seed, static_cast<uint64_t>(purpose));
  for (const uint64_t counter : counters) key = draw(key, counter);
  return key;
}

// Uniform in [0, 1).
constexpr double to_unit(uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

// Dropout draws inside the hottest loops, so it has a 32-bit generator: two multiplications (Chris
// Wellons's lowbias32 constants) serve two neighbouring columns, with 16 bits each.
namespace dropout {

inline constexpr uint32_t multiplier_1 = 0x7feb352d;
inline constexpr uint32_t multiplier_2 = 0x846ca68b;
inline constexpr uint32_t pair_step = 0x9e3779b9;

LOCKSTEP_HOST_DEVICE constexpr uint32_t mix32(uint32_t x) {
  x = (x ^ (x >> 16)) * multiplier_1;
  x = (x ^ (x >> 15)) * multiplier_2;
  return x ^ (x >> 16);
}

// One row's numbers at one site of the model. `head` is 0 outside attention.
LOCKSTEP_HOST_DEVICE constexpr uint32_t stream(uint32_t row_key, uint32_t site, uint32_t head) {
  return mix32(row_key ^ mix32((site << 12) + head + 1));
}

// Added to a stream, this makes its column 0 the even `column`.
LOCKSTEP_HOST_DEVICE constexpr uint32_t skip_to(uint32_t column) { return column / 2 * pair_step; }

// The low half decides column 2 * pair, and the high half the next.
LOCKSTEP_HOST_DEVICE constexpr uint32_t pair_bits(uint32_t stream, uint32_t pair) {
  return mix32(stream + pair * pair_step);
}

LOCKSTEP_HOST_DEVICE constexpr bool keeps(uint32_t stream, uint32_t column, uint32_t threshold) {
  return ((pair_bits(stream, column / 2) >> (column % 2 * 16)) & 0xffff) >= threshold;
}

}  // namespace dropout
}  // namespace lockstep
