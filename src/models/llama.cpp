// Llama: Touvron et al., "LLaMA: Open and Efficient Foundation Language Models", 2023. Qwen2 adds
// biases to the queries, keys and values; Qwen3 normalises each head's queries and keys instead.
#include <fmt/format.h>

#include <cmath>

#include "core/error.h"
#include "models/model.h"
#include "models/rotary.h"
#include "nn/sublayers.h"

namespace lockstep {
namespace {

class Llama final : public Decoder {
 public:
  explicit Llama(ConfigReader& config)
      : Decoder(config),
        qwen2_(config.model_type() == "qwen2"),
        qwen3_(config.model_type() == "qwen3"),
        vocabulary_(config.size("vocab_size", is_qwen() ? 151936 : 32000)),
        positions_(config.size("max_position_embeddings", is_qwen() ? 32768 : 2048)),
        width_(config.size("hidden_size", 4096)),
        inner_(config.size("intermediate_size", is_qwen() ? 22016 : 11008)),
        layers_(config.layers("num_hidden_layers", 32, "")),
        heads_(config.size("num_attention_heads", 32)),
        key_heads_(config.size("num_key_value_heads", heads_)),
        head_size_(read_head_size(config)),
        padding_id_(config.padding_id(vocabulary_)),
        frequencies_(rotary_frequencies(config, head_size_, positions_)),
        nonlinearity_(config.nonlinearity("hidden_act", "silu")),
        epsilon_(config.positive("rms_norm_eps", 1e-6)),
        deviation_(config.positive("initializer_range", 0.02)),
        dropout_(config.dropout("attention_dropout", 0)),
        attention_bias_(!qwen2_ && config.flag("attention_bias", false)),
        mlp_bias_(!is_qwen() && config.flag("mlp_bias", false)),
        tied_(config.flag("tie_word_embeddings", false)) {
    config.refuse("use_sliding_window");
    config.require("layer_types", "\"full_attention\"");
    config.rewrite("layer_types", "null");  // it would not fit another number of layers
    if (!config.keeps_first_edition()) config.require("is_causal", "true");
    for (const char* key : {"sliding_window", "max_window_layers", "pretraining_tp"}) {
      config.ignore(key);
    }
    config.finish(qwen2_ ? "Qwen2" : qwen3_ ? "Qwen3" : "Llama", "ForCausalLM");
  }

  ModelSizes sizes() const override { return {vocabulary_, 0, positions_, width_}; }

  Value states(Graph& g, const Text& text, const ops::Selection& wanted) const override {
    const Value words = word_table(g, "model.embed_tokens").table;
    const Value turns = ops::sinusoids(g, "model.rotary_emb", text.positions.ids, frequencies_);
    const nn::Attention attention = attention_of(text, turns);
    // SwiGLU: Shazeer, "GLU Variants Improve Transformer", 2020.
    const nn::FeedForward mlp{{{{"gate_proj", deviation_}, {"up_proj", deviation_}},
                               {"down_proj", deviation_},
                               {.bias = mlp_bias_}},
                              inner_,
                              nonlinearity_};

    nn::ResidualStream x(g, epsilon_);
    x.add(ops::embed(g, "the embeddings", {{words, text.tokens, padding_id_}}), 0);
    for (int layer = 0; layer < layers_; ++layer) {
      const std::string name = fmt::format("model.layers.{}", layer);
      g.in_block(layer, [&] {
        x.add(attention(g, name + ".self_attn", x.rms_norm(name + ".input_layernorm")), 0);
        x.add(mlp(g, name + ".mlp", x.rms_norm(name + ".post_attention_layernorm")), 0);
      });
    }
    return ops::select_rows(g, "the scored rows", x.rms_norm("model.norm"), wanted);
  }

  Head word_head(Graph& g, Value states) const override {
    return {states, word_table(g, tied_ ? "model.embed_tokens" : "lm_head")};
  }

  WordTables word_tables() const override { return tables_for_head("model.embed_tokens", tied_); }

  std::vector<std::string> names_in_files(const std::string& parameter) const override {
    if (!parameter.starts_with("model.")) return {parameter};
    std::vector names{parameter, parameter.substr(parameter.find('.') + 1)};
    if (tied_ && parameter == "model.embed_tokens.weight") names.emplace_back("lm_head.weight");
    return names;
  }

  bool passes_over(const std::string& tensor) const override {
    return tensor.ends_with(".rotary_emb.inv_freq") || Decoder::passes_over(tensor);
  }

 private:
  nn::Attention attention_of(const Text& text, Value turns) const {
    return {
        .projections = {{{"q_proj", deviation_}, {"k_proj", deviation_}, {"v_proj", deviation_}},
                        {"o_proj", deviation_},
                        {.bias = qwen2_ || attention_bias_},
                        {.bias = attention_bias_}},
        .options = {.boundaries = text.boundaries,
                    .heads = heads_,
                    .key_heads = key_heads_,
                    .head_size = head_size_,
                    .scale = 1 / std::sqrt(static_cast<float>(head_size_)),
                    .causal = true,
                    .rotation = {.sinusoids = turns, .epsilon = qwen3_ ? epsilon_ : 0}},
        .dropout = dropout_,
        .normalises_heads = qwen3_};
  }

  ops::Classifier word_table(Graph& g, const std::string& name) const {
    return nn::word_table(g, name, vocabulary_, width_, deviation_);
  }

  int64_t read_head_size(ConfigReader& config) const {
    if (heads_ % key_heads_ != 0) {
      throw InputError("{}: {} does not divide the {} heads", config.where("num_key_value_heads"),
                       key_heads_, heads_);
    }
    // transformers insists on this for a Llama, whatever its head_dim.
    if (!is_qwen() && width_ % heads_ != 0) config.head_size("num_attention_heads", heads_, width_);
    const int64_t size = config.size("head_dim", qwen3_ ? 128 : width_ / heads_);
    if (size % 2 != 0) {
      throw InputError("{}: rotary positions need an even size, not {}", config.where("head_dim"),
                       size);
    }
    return config.head_size("head_dim", 1, size);
  }

  bool is_qwen() const { return qwen2_ || qwen3_; }

  bool qwen2_, qwen3_;
  int64_t vocabulary_, positions_, width_, inner_, layers_, heads_, key_heads_, head_size_;
  int64_t padding_id_;
  std::vector<float> frequencies_;
  kernels::Nonlinearity nonlinearity_;
  float epsilon_, deviation_, dropout_;
  bool attention_bias_, mlp_bias_, tied_;
};

}  // namespace

std::unique_ptr<Model> make_llama(ConfigReader& config) { return std::make_unique<Llama>(config); }

}  // namespace lockstep
