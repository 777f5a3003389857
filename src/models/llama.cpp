// Llama: Touvron et al., "LLaMA: Open and Efficient Foundation Language Models", 2023. Qwen2 adds
// biases to the queries, keys and values; Qwen3 normalises each head's queries and keys instead.
#include "models/rotary_decoder.h"

namespace lockstep {
namespace {

RotaryDecoder::Defaults llama_defaults(const std::string& type) {
  if (type == "llama") return {.positions = 2048, .inner = 11008};
  return {.vocabulary = 151936,
          .positions = 32768,
          .inner = 22016,
          .head_size = type == "qwen3" ? 128 : 0};
}

class Llama final : public RotaryDecoder {
 public:
  explicit Llama(ConfigReader& config)
      : RotaryDecoder(config, llama_defaults(config.model_type())) {
    const bool is_qwen2 = config.model_type() == "qwen2", is_qwen3 = config.model_type() == "qwen3";
    const bool is_llama = !is_qwen2 && !is_qwen3;
    // transformers insists on this for a Llama, whatever its head_dim.
    if (is_llama && width_ % attention_.options.heads != 0) {
      config.head_size("num_attention_heads", attention_.options.heads, width_);
    }
    rotaries_ = {read_rotary(config, head_size(), positions_)};
    attention_.projections.set_biases(!is_qwen2 && config.flag("attention_bias", false));
    attention_.projections.in_options.bias |= is_qwen2;
    mlp_.projections.set_biases(is_llama && config.flag("mlp_bias", false));
    if (is_qwen3) attention_.head_norms = nn::NormKind::rms;

    config.refuse("use_sliding_window");
    config.require("layer_types", "\"full_attention\"");
    config.rewrite("layer_types", "null");  // it would not fit another number of layers
    for (const char* key : {"sliding_window", "max_window_layers"}) config.ignore(key);
    config.finish(is_qwen2 ? "Qwen2" : is_qwen3 ? "Qwen3" : "Llama", "ForCausalLM");
  }
};

}  // namespace

std::unique_ptr<Model> make_llama(ConfigReader& config) { return std::make_unique<Llama>(config); }

}  // namespace lockstep
