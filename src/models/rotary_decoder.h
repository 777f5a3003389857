#pragma once

#include "models/model.h"
#include "models/rotary.h"
#include "nn/experts.h"
#include "nn/sublayers.h"

namespace lockstep {

// What Llama and its heirs share: RMS norms before each half of a block, rotary positions, grouped
// keys, and a gated feed-forward layer. A family's constructor amends the members.
class RotaryDecoder : public Decoder {
 public:
  // Those of transformers' config class.
  struct Defaults {
    int64_t vocabulary = 32000;
    int64_t positions = 0;
    int64_t width = 4096;
    int64_t inner = 0;
    int64_t layers = 32;
    int64_t heads = 32;
    int64_t key_heads = 0;  // 0 for as many as heads
    int64_t head_size = 0;  // 0 for an equal share of the width
    double epsilon = 1e-6;
    const char* activation_key = "hidden_act";
    const char* activation = "silu";
    int32_t padding = -1;
    bool tied = false;
  };

  ModelSizes sizes() const override;
  Value states(Graph& graph, const Text& text, const ops::Selection& wanted) const override;
  Head word_head(Graph& graph, Value states) const override;
  WordTables word_tables() const override;
  std::vector<std::string> names_in_files(const std::string& parameter) const override;
  bool passes_over(const std::string& tensor) const override;

 protected:
  struct Layer {
    int64_t window = 0;
    int rotary = 0;  // among `rotaries_`
    bool has_experts = false;
  };

  RotaryDecoder(ConfigReader& config, const Defaults& defaults);
  int64_t head_size() const { return attention_.options.head_size; }
  // With `sliding_window`, for all layers.
  void slide(ConfigReader& config, int64_t fallback);
  // All but their modules' names and width, for all layers.
  void read_experts(ConfigReader& config, int64_t count, int64_t usual_choices);
  // A block's first half.
  virtual Value mix(Graph& graph, const std::string& block, int layer, Value x, const Text& text,
                    const nn::Attention& attention) const;

  std::string body_;  // how the names of all parameters start, but for the head's
  int64_t vocabulary_, positions_, width_;
  int32_t padding_id_;
  float epsilon_, deviation_;
  bool tied_;
  std::vector<Layer> layers_;
  std::vector<Rotary> rotaries_;
  nn::Attention attention_;  // but for what differs between texts and layers
  nn::FeedForward mlp_;
  nn::Experts experts_;
  const char* experts_name_ = ".mlp";
  nn::NormKind norms_ = nn::NormKind::rms;
  bool norms_branches_ = false;  // each half's result too, before it is added
  ops::Magnitude magnitude_ = ops::Magnitude::ordinary;  // of the stream, and of those results
  float embedding_scale_ = 1;
  float branch_dropout_ = 0;
};

}  // namespace lockstep
