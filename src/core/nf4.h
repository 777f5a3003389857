#pragma once

#include <array>
#include <cstdint>
#include <span>

// 4-bit NormalFloat: Dettmers et al., "QLoRA: Efficient Finetuning of Quantized LLMs", 2023.
//
// A block of 64 weights takes 9 words: the greatest magnitude in fp32, and then 32 bytes with two
// codes each, the first in the high bits. Codes and scales are those of bitsandbytes.
namespace lockstep::nf4 {

inline constexpr int64_t block = 64;
inline constexpr int64_t words = 9;

constexpr int64_t words_for(int64_t weights) { return weights / block * words; }

// What each code stands for, as a share of the scale.
constexpr std::array<float, 16> levels() {
  return {-1.0f,         -0.6961928f, -0.52507305f, -0.39491749f, -0.28444138f, -0.18477343f,
          -0.091050036f, 0.0f,        0.0795803f,   0.1609302f,   0.2461123f,   0.33791524f,
          0.44070983f,   0.562617f,   0.72295684f,  1.0f};
}

// Both take whole blocks. A block with a value that is not finite gets a scale of NaN.
void pack(std::span<const float> weights, float* packed);
void unpack(const float* packed, std::span<float> weights);
// One after the other, in place.
void round(std::span<float> weights);

}  // namespace lockstep::nf4
