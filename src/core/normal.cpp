// Box and Muller's transform, with 32 bits for each of its two numbers. The C library's log and cos
// would take most of a new model's start, so they are polynomials here, in a loop without branches.
#include "core/normal.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "core/random.h"

namespace lockstep {
namespace {

// With x = 2^e m and m near 1, log m is 2 atanh((m - 1) / (m + 1)).
inline float logarithm(float x) {
  constexpr auto low_end = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  const int32_t exponent = (std::bit_cast<int32_t>(x) - low_end) >> 23;
  const auto m = std::bit_cast<float>(std::bit_cast<int32_t>(x) - (exponent << 23));
  const float s = (m - 1) / (m + 1), s2 = s * s;
  const float series = 2 + s2 * (2.0f / 3 + s2 * (2.0f / 5 + s2 * (2.0f / 7 + s2 * (2.0f / 9))));
  return static_cast<float>(exponent) * std::numbers::ln2_v<float> + s * series;
}

// For a turn in [0, 1], as the sine of an angle within a quarter turn of 0.
inline float cosine_of_turn(float turn) {
  const float x = 2 * std::numbers::pi_v<float> * (std::abs(turn - 0.5f) - 0.25f), x2 = x * x;
  const float tail = -1.0f / 5040 + x2 * (1.0f / 362880 - x2 * (1.0f / 39916800));
  return x * (1 + x2 * (-1.0f / 6 + x2 * (1.0f / 120 + x2 * tail)));
}

}  // namespace

void fill_normal(uint64_t key, int64_t first, float mean, float deviation, std::span<float> to) {
  constexpr int64_t batch = 256;
  for (int64_t done = 0; done < std::ssize(to); done += batch) {
    const int64_t count = std::min(batch, std::ssize(to) - done);
    uint32_t high[batch], low[batch];
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t bits = draw(key, first + done + i);
      high[i] = static_cast<uint32_t>(bits >> 32);
      low[i] = static_cast<uint32_t>(bits);
    }
    float* out = to.data() + done;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const float radius = std::sqrt(-2 * logarithm((static_cast<float>(high[i]) + 1) * 0x1p-32f));
      out[i] = mean + deviation * (radius * cosine_of_turn(static_cast<float>(low[i]) * 0x1p-32f));
    }
  }
}

}  // namespace lockstep
