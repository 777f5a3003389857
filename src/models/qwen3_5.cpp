// Qwen3.5: most layers have linear attention, and the others gate their heads' results.
#include "models/rotary_decoder.h"
#include "nn/delta_net.h"

namespace lockstep {
namespace {

class Qwen35 final : public RotaryDecoder {
 public:
  explicit Qwen35(ConfigReader& config)
      : RotaryDecoder(config, {.vocabulary = 248320,
                               .positions = 32768,
                               .inner = 12288,
                               .heads = 16,
                               .key_heads = 4,
                               .head_size = 256}),
        is_linear_(config.layer_types(std::ssize(layers_), "linear_attention",
                                      "full_attention_interval", 4, 1)),
        delta_net_{.key_heads = config.size("linear_num_key_heads", 16),
                   .heads = config.size("linear_num_value_heads", 32),
                   .key_size = config.head_size("linear_key_head_dim", 1,
                                                config.size("linear_key_head_dim", 128)),
                   .value_size = config.head_size("linear_value_head_dim", 1,
                                                  config.size("linear_value_head_dim", 128)),
                   .taps = config.size("linear_conv_kernel_dim", 4),
                   .function = mlp_.function,
                   .epsilon = epsilon_,
                   .deviation = deviation_} {
    if (delta_net_.heads % delta_net_.key_heads != 0) {
      throw InputError("{}: {} does not divide the {} heads", config.where("linear_num_key_heads"),
                       delta_net_.key_heads, delta_net_.heads);
    }
    if (constexpr int most = kernels::CausalConvolution::most_taps; delta_net_.taps > most) {
      throw InputError("{}: {} is more than {}", config.where("linear_conv_kernel_dim"),
                       delta_net_.taps, most);
    }
    rotaries_ = {read_rotary(config, head_size(), positions_, {.share = 0.25})};
    attention_.projections.set_biases(config.flag("attention_bias", false));
    attention_.head_norms = norms_ = nn::NormKind::rms_from_one;
    attention_.is_gated = true;

    config.require("attn_output_gate", "true");
    for (const char* key : {"mamba_ssm_dtype", "mlp_only_layers", "mtp_num_hidden_layers",
                            "mtp_use_dedicated_embeddings"}) {
      config.ignore(key);
    }
    const bool is_text_classifier = !config.given().is_multimodal() && has_labels(config.head());
    config.finish(is_text_classifier ? "Qwen3_5Text" : "Qwen3_5",
                  config.given().is_multimodal() ? "ForConditionalGeneration" : "ForCausalLM");
  }

 private:
  Value mix(Graph& graph, const std::string& block, int layer, Value x, const Text& text,
            const nn::Attention& attention) const override {
    if (!is_linear_[layer]) return RotaryDecoder::mix(graph, block, layer, x, text, attention);
    return delta_net_(graph, block + ".linear_attn", x, text.boundaries, text.positions.ids);
  }

  std::vector<bool> is_linear_;
  nn::GatedDeltaNet delta_net_;
};

}  // namespace

std::unique_ptr<Model> make_qwen3_5(ConfigReader& config) {
  return std::make_unique<Qwen35>(config);
}

}  // namespace lockstep
