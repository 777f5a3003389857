// Qwen3's mixtures: Yang et al., "Qwen3 Technical Report", 2025. Many narrow experts take the place
// of the feed-forward layer, in all blocks or in some.
#include "models/rotary_decoder.h"

namespace lockstep {
namespace {

class Qwen3Moe final : public RotaryDecoder {
 public:
  explicit Qwen3Moe(ConfigReader& config)
      : RotaryDecoder(config, {.vocabulary = 151936,
                               .positions = 32768,
                               .width = 2048,
                               .inner = 6144,
                               .layers = 24,
                               .key_heads = 4}) {
    rotaries_ = {read_rotary(config, head_size(), positions_)};
    attention_.projections.set_biases(config.flag("attention_bias", false));
    attention_.head_norms = nn::NormKind::rms;
    if (config.flag("use_sliding_window", false)) slide(config, 4096);
    for (const char* key : {"sliding_window", "max_window_layers"}) config.ignore(key);

    read_experts(config, config.size("num_experts", 128, "num_local_experts"), 8);
    experts_.modules = {"gate_proj", "up_proj", "down_proj"};
    experts_.inner = config.size("moe_intermediate_size", 768);
    experts_.router.normalises = config.flag("norm_topk_prob", false);
    const int64_t step = config.size("decoder_sparse_step", 1);
    const std::vector<int32_t> dense = config.numbers("mlp_only_layers");
    for (int i = 0; i < std::ssize(layers_); ++i) {
      layers_[i].has_experts = (i + 1) % step == 0 && std::ranges::count(dense, i) == 0;
    }
    config.finish("Qwen3Moe", "ForCausalLM");
  }
};

}  // namespace

std::unique_ptr<Model> make_qwen3_moe(ConfigReader& config) {
  return std::make_unique<Qwen3Moe>(config);
}

}  // namespace lockstep
