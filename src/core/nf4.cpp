#include "core/nf4.h"

#include <algorithm>
#include <cmath>

#include "core/dtype.h"

namespace lockstep::nf4 {
namespace {

constexpr std::array<float, 16> level = levels();

// The nearest level's, and the lower of two.
int code_of(float share) {
  int code = 0;
  for (int step = 8; step > 0; step /= 2) {
    code += share > (level[code + step - 1] + level[code + step]) / 2 ? step : 0;
  }
  return code;
}

}  // namespace

void pack(std::span<const float> weights, float* packed) {
  for (; !weights.empty(); weights = weights.subspan(block), packed += words) {
    float scale = 0;
    for (const float weight : weights.first(block)) scale = std::max(scale, std::abs(weight));
    packed[0] = all_finite(weights.first(block)) ? scale : NAN;
    const float inverse = 1 / std::max(scale, 1e-38f);
    auto* codes = reinterpret_cast<uint8_t*>(packed + 1);
    for (int64_t i = 0; i < block; i += 2) {
      codes[i / 2] = code_of(weights[i] * inverse) << 4 | code_of(weights[i + 1] * inverse);
    }
  }
}

void unpack(const float* packed, std::span<float> weights) {
  for (; !weights.empty(); weights = weights.subspan(block), packed += words) {
    std::array<float, 16> scaled = level;
    for (float& value : scaled) value *= packed[0];
    const auto* codes = reinterpret_cast<const uint8_t*>(packed + 1);
    for (int64_t i = 0; i < block / 2; ++i) {
      const uint8_t two = codes[i];
      weights[2 * i] = scaled[two >> 4];
      weights[2 * i + 1] = scaled[two & 15];
    }
  }
}

void round(std::span<float> weights) {
  for (std::array<float, words> packed{}; !weights.empty(); weights = weights.subspan(block)) {
    pack(weights.first(block), packed.data());
    unpack(packed.data(), weights.first(block));
  }
}

}  // namespace lockstep::nf4
