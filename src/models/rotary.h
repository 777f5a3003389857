#pragma once

#include <vector>

#include "models/config_reader.h"

// The config may be transformers 5's, with rope_parameters, or 4's, with rope_theta and
// rope_scaling. It is rewritten so that both read it.
namespace lockstep {

struct Rotary {
  // The angle by which each pair of a head's numbers turns from one position to the next.
  std::vector<float> frequencies;
  float scale = 1;        // of the sines and cosines
  int64_t positions = 0;  // the most that they serve
};

// What families differ in.
struct RotaryDefaults {
  double theta = 10000;
  std::optional<double> share;  // of a head that turns. Without one, a family turns all of it
  std::optional<int64_t> first_context;  // Phi-3's, for which `yarn` and `su` mean `longrope`
};
Rotary read_rotary(ConfigReader& config, int64_t head_size, int64_t positions,
                   const RotaryDefaults& defaults = {});

// For the layers with full attention, and then for those with a window. transformers 4 has a key
// for each one's base.
struct RotaryBase {
  const char* key;
  double fallback;
  bool is_scaled;  // whether rope_scaling applies
};
std::vector<Rotary> read_rotaries(ConfigReader& config, int64_t head_size, int64_t positions,
                                  const std::array<RotaryBase, 2>& bases);

}  // namespace lockstep
