#pragma once

#include <optional>

#include "nn/layers.h"

// The two halves of a transformer block. A model describes them once, and gives each block's name.
namespace lockstep::nn {

// Linear modules that widen the stream, and one that brings it back. Names are relative.
struct Projections {
  struct Module {
    const char* name;
    float deviation;
  };

  std::vector<Module> in;
  Module out;
  LinearOptions in_options;
  LinearOptions out_options = in_options;

  void set_biases(bool has_them) { in_options.bias = out_options.bias = has_them; }
};

// out(function(in(x))). Of two modules going in, the first gates the second.
struct FeedForward {
  Projections projections;
  int64_t inner = 0;
  kernels::Nonlinearity function;
  std::optional<float> dropout;  // after the function
  bool is_fused = false;         // one module has both the gate and what it gates

  Value operator()(Graph& graph, const std::string& name, Value x) const;
};

// Going in are the queries', keys' and values' modules, or one for all three.
struct Attention {
  Projections projections;
  ops::AttentionOptions options;  // but for dropout
  float dropout = 0;
  std::optional<NormKind> head_norms;  // q_norm and k_norm, before the rotation
  bool is_gated = false;  // each query is followed by a gate, whose sigmoid multiplies its result

  // With `wanted`, only those rows go through the last projection.
  Value operator()(Graph& graph, const std::string& name, Value x,
                   const ops::Selection& wanted = {}) const;
  // Cross-attention. `source.keys_and_values` are the states to make them from, and when generating
  // they are kept for `known` rows.
  Value across(Graph& graph, const std::string& name, Value x, ops::Memory source,
               Extent known) const;
};

// BERT's block: each half is added to its input, and then normalised.
struct PostNormBlock {
  struct Norm {
    const char* name;
    float dropout;  // of what is added
  };

  Attention attention;
  Norm after_attention;
  const char* feed_forward_name;
  FeedForward feed_forward;
  Norm after_feed_forward;
  float epsilon = 0;

  // After the last attention no row depends on another, so there only the `wanted` ones go on.
  Value operator()(Graph& graph, const std::string& name, Value x,
                   const ops::Selection& wanted) const;
};

}  // namespace lockstep::nn
