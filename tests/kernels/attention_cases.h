#pragma once

#include <string>
#include <vector>

#include "tests/kernels/rig.h"

namespace lockstep::testing {

struct AttentionSetup {
  enum class Bias { none, shared, per_query };

  std::string name;
  std::vector<int32_t> queries;  // the sequences' lengths
  std::vector<int32_t> keys;     // by default the same
  int64_t head_size = 32;
  int64_t heads = 1;
  int64_t key_heads = heads;
  bool causal = false;
  std::vector<int32_t> prefix;
  int64_t window = 0;
  Bias bias = Bias::none;
  int64_t reach = 0;
  float dropout = 0;
  float sharpness = 1;  // the scale, in units of 1 / sqrt(head_size)
  int64_t padding = 0;  // rows after the last sequence
  Layout layout;        // of q, k, v and their gradients
};

// Both passes, on random inputs.
kernels::AttentionBackward make_attention(Rig& rig, DType dtype, const AttentionSetup& setup);

}  // namespace lockstep::testing
