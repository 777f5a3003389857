// Gemma 3: Gemma Team, "Gemma 3 Technical Report", 2025. Most layers have a window, and rotary
// positions of their own. There is a norm on both sides of each half of a block.
#include <cmath>

#include "models/rotary_decoder.h"

namespace lockstep {
namespace {

class Gemma3 final : public RotaryDecoder {
 public:
  explicit Gemma3(ConfigReader& config)
      : RotaryDecoder(config, {.vocabulary = 262208,
                               .positions = 131072,
                               .width = 2304,
                               .inner = 9216,
                               .layers = 26,
                               .heads = 8,
                               .key_heads = 4,
                               .head_size = 256,
                               .activation_key = "hidden_activation",
                               .activation = "gelu_pytorch_tanh",
                               .padding = 0,
                               .tied = true}) {
    rotaries_ = read_rotaries(config, head_size(), positions_,
                              {{{"rope_theta", 1e6, true}, {"rope_local_base_freq", 1e4, false}}});
    const int64_t window = config.size_or_none("sliding_window", 4096);
    const std::vector<bool> slides = config.layer_types(std::ssize(layers_), "sliding_attention",
                                                        "sliding_window_pattern", 6, 1);
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (slides[i]) layers_[i] = {.window = window, .rotary = 1};
    }
    embedding_scale_ = std::sqrt(static_cast<float>(width_));
    attention_.options.scale =
        1 / std::sqrt(static_cast<float>(config.size("query_pre_attn_scalar", 256)));
    attention_.head_norms = norms_ = nn::NormKind::rms_from_one;
    norms_branches_ = true;
    const bool has_biases = config.flag("attention_bias", false);
    attention_.projections.set_biases(has_biases);
    // The published models' stream is far beyond fp16. None of them has biases.
    if (!has_biases) magnitude_ = ops::Magnitude::large;
    attention_.projections.out_options.result = mlp_.projections.out_options.result = magnitude_;

    config.refuse("use_bidirectional_attention");
    config.ignore("hidden_act");
    const bool is_text_classifier = !config.given().is_multimodal() && has_labels(config.head());
    config.finish(is_text_classifier ? "Gemma3Text" : "Gemma3",
                  config.given().is_multimodal() ? "ForConditionalGeneration" : "ForCausalLM");
  }
};

}  // namespace

std::unique_ptr<Model> make_gemma3(ConfigReader& config) {
  return std::make_unique<Gemma3>(config);
}

}  // namespace lockstep
