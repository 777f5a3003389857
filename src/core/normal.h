#pragma once

#include <cstdint>
#include <span>

namespace lockstep {

// Normal numbers `first` and on of a key's sequence. Each depends on its key and number alone.
void fill_normal(uint64_t key, int64_t first, float mean, float deviation, std::span<float> to);

}  // namespace lockstep
