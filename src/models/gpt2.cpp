// GPT-2: Radford et al., "Language Models are Unsupervised Multitask Learners", 2019.
#include <fmt/format.h>

#include <cmath>

#include "models/model.h"
#include "nn/sublayers.h"

namespace lockstep {
namespace {

class Gpt2 final : public Decoder {
 public:
  explicit Gpt2(ConfigReader& config)
      : Decoder(config),
        vocabulary_(config.size("vocab_size", 50257)),
        positions_(config.size("n_positions", 1024, "max_position_embeddings")),
        width_(config.size("n_embd", 768, "hidden_size")),
        inner_(config.size("n_inner", 4 * width_)),
        layers_(config.layers("n_layer", 12, "num_hidden_layers")),
        heads_(config.size("n_head", 12, "num_attention_heads")),
        head_size_(config.head_size("n_head", heads_, width_)),
        nonlinearity_(config.nonlinearity("activation_function", "gelu_new")),
        epsilon_(config.positive("layer_norm_epsilon", 1e-5)),
        deviation_(config.positive("initializer_range", 0.02)),
        embedding_dropout_(config.dropout("embd_pdrop", 0.1)),
        attention_dropout_(config.dropout("attn_pdrop", 0.1)),
        residual_dropout_(config.dropout("resid_pdrop", 0.1)),
        scale_by_head_(config.flag("scale_attn_weights", true)),
        scale_by_layer_(config.flag("scale_attn_by_inverse_layer_idx", false)),
        tied_(config.flag("tie_word_embeddings", true)) {
    config.refuse("add_cross_attention");
    config.ignore("reorder_and_upcast_attn");  // scores are always fp32
    if (!config.keeps_first_edition()) config.require("is_causal", "true");
    config.ignore("n_ctx");
    config.finish("GPT2", "LMHeadModel");
  }

  // Token types are looked up among the words.
  ModelSizes sizes() const override { return {vocabulary_, vocabulary_, positions_, width_}; }

  Value states(Graph& g, const Text& text, const ops::Selection& wanted) const override {
    const Value words = word_table(g, "transformer.wte").table;
    const Value places = nn::embedding_table(g, "transformer.wpe", positions_, width_, deviation_);
    const Value embedded = ops::embed(
        g, "the embeddings", {{words, text.tokens}, {places, text.positions}, {words, text.types}});
    const nn::FeedForward mlp{projections("c_fc"), inner_, nonlinearity_};

    nn::ResidualStream x(g, epsilon_);
    x.add(embedded, embedding_dropout_);
    for (int layer = 0; layer < layers_; ++layer) {
      const std::string name = fmt::format("transformer.h.{}", layer);
      const nn::Attention attention = attention_of(text, layer);
      g.in_block(layer, [&] {
        x.add(attention(g, name + ".attn", x.layer_norm(name + ".ln_1")), residual_dropout_);
        x.add(mlp(g, name + ".mlp", x.layer_norm(name + ".ln_2")), residual_dropout_);
      });
    }
    return ops::select_rows(g, "the scored rows", x.layer_norm("transformer.ln_f"), wanted);
  }

  Head word_head(Graph& g, Value states) const override {
    return {states, word_table(g, tied_ ? "transformer.wte" : "lm_head")};
  }

  WordTables word_tables() const override { return tables_for_head("transformer.wte", tied_); }
  bool stores_in_by_out() const override { return true; }

  std::vector<std::string> names_in_files(const std::string& parameter) const override {
    if (is_head(parameter)) return {parameter};
    if (!parameter.starts_with("transformer.")) return {parameter, "lm_head.decoder.weight"};
    std::vector names{parameter, parameter.substr(parameter.find('.') + 1)};
    if (tied_ && parameter == "transformer.wte.weight") {
      names.insert(names.end(), {"lm_head.weight", "lm_head.decoder.weight"});
    }
    // The first checkpoints keep TensorFlow's names: w and b, and g for a norm's weight.
    const char old_name = parameter.ends_with(".bias")                  ? 'b'
                          : parameter.find(".ln_") != std::string::npos ? 'g'
                                                                        : 'w';
    for (std::string name : {names[0], names[1]}) {
      names.push_back(name.erase(name.rfind('.') + 1) + old_name);
    }
    return names;
  }

  bool passes_over(const std::string& tensor) const override {
    return tensor.ends_with(".attn.bias") || tensor.ends_with(".attn.masked_bias") ||
           Decoder::passes_over(tensor);
  }

 private:
  ops::Classifier word_table(Graph& g, const std::string& name) const {
    return nn::word_table(g, name, vocabulary_, width_, deviation_);
  }

  nn::Attention attention_of(const Text& text, int layer) const {
    float scale = scale_by_head_ ? 1 / std::sqrt(static_cast<float>(head_size_)) : 1;
    if (scale_by_layer_) scale /= static_cast<float>(layer + 1);
    return {projections("c_attn"),
            {.boundaries = text.boundaries,
             .heads = heads_,
             .head_size = head_size_,
             .scale = scale,
             .causal = true},
            attention_dropout_};
  }

  // The last starts smaller, so that the stream's variance does not grow with the depth.
  nn::Projections projections(const char* first) const {
    return {{{first, deviation_}},
            {"c_proj", deviation_ / std::sqrt(static_cast<float>(2 * layers_))},
            {.layout = ops::Linear::Layout::in_by_out}};
  }

  int64_t vocabulary_, positions_, width_, inner_, layers_, heads_, head_size_;
  kernels::Nonlinearity nonlinearity_;
  float epsilon_, deviation_;
  float embedding_dropout_, attention_dropout_, residual_dropout_;
  bool scale_by_head_, scale_by_layer_, tied_;
};

}  // namespace

std::unique_ptr<Model> make_gpt2(ConfigReader& config) { return std::make_unique<Gpt2>(config); }

}  // namespace lockstep
