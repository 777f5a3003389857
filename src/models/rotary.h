#pragma once

#include <vector>

#include "models/config_reader.h"

namespace lockstep {

// The angle by which each pair of a head's numbers turns from one position to the next. The config
// may be transformers 5's, with rope_parameters, or 4's, with rope_theta and rope_scaling.
std::vector<float> rotary_frequencies(ConfigReader& config, int64_t head_size, int64_t positions);

}  // namespace lockstep
