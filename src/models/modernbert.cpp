// ModernBERT: Warner et al., "Smarter, Better, Faster, Longer", 2024. An encoder with Llama's
// parts: norms first, rotary positions and a gated feed-forward layer. Most layers have a window.
#include <cmath>

#include "models/encoder.h"
#include "models/rotary.h"
#include "nn/sublayers.h"

namespace lockstep {
namespace {

class ModernBert final : public Encoder {
 public:
  explicit ModernBert(ConfigReader& config)
      : vocabulary_(config.size("vocab_size", 50368)),
        positions_(config.size("max_position_embeddings", 8192)),
        width_(config.size("hidden_size", 768)),
        window_(config.size("local_attention", 128) / 2 + 1),
        slides_(config.layer_types(config.layers("num_hidden_layers", 22, ""), "sliding_attention",
                                   "global_attn_every_n_layers", 3, 0)),
        padding_(
            config.padding_id(vocabulary_, config.given().is_null("pad_token_id") ? -1 : 50283)),
        epsilon_(config.positive("norm_eps", 1e-5)),
        deviation_(config.positive("initializer_range", 0.02)),
        out_deviation_(deviation_ / std::sqrt(2 * static_cast<float>(slides_.size()))),
        embedding_dropout_(config.dropout("embedding_dropout", 0)),
        head_dropout_(config.dropout("classifier_dropout", 0)),
        norms_(config.flag("norm_bias", false) ? nn::NormKind::layer
                                               : nn::NormKind::layer_without_bias),
        attention_(read_attention(config)),
        mlp_(read_mlp(config)),
        rotaries_(read_rotaries(
            config, attention_.options.head_size, positions_,
            {{{"global_rope_theta", 160000, true}, {"local_rope_theta", 10000, true}}})),
        head_function_(config.nonlinearity("classifier_activation", "gelu")),
        has_words_(config.head() == HeadKind::words),
        tied_(config.flag("tie_word_embeddings", true)),
        head_bias_(config.flag("classifier_bias", false)),
        word_bias_(config.flag("decoder_bias", true)),
        takes_mean_(config.choice("classifier_pooling", {"cls", "mean"}) == "mean" &&
                    config.head() == HeadKind::sequence_labels),
        classes_(config.classes()) {
    for (const char* key :
         {"deterministic_flash_attn", "initializer_cutoff_factor", "layer_norm_eps",
          "position_embedding_type", "reference_compile", "repad_logits_with_grad",
          "sparse_pred_ignore_index", "sparse_prediction"}) {
      config.ignore(key);
    }
    config.require("causal_mask", "false");
    config.finish("ModernBert", "ForMaskedLM");
  }

  ModelSizes sizes() const override { return {vocabulary_, 0, positions_, width_}; }
  std::vector<int32_t> special_tokens() const override {
    if (vocabulary_ > 50284) return {50280, 50281, 50282, 50283, 50284};
    return {0, static_cast<int32_t>(vocabulary_ - 1)};
  }

  Value states(Graph& g, const Text& text, const ops::Selection& wanted) const override {
    const auto turns = [&](const char* name, const Rotary& rotary) {
      return ops::sinusoids(g, name, text.positions.ids, rotary.frequencies, DType::f32,
                            rotary.scale);
    };
    const Value global = turns("model.rotary_emb", rotaries_[0]),
                local = turns("model.rotary_emb_local", rotaries_[1]);
    nn::Attention attention = attention_;
    attention.options.boundaries = text.boundaries;

    Value first =
        ops::embed(g, "the embeddings", {{words(g, embedding).table, text.tokens, padding_}});
    first = nn::norm(g, "model.embeddings.norm", first, epsilon_, norms_);
    first = ops::drop(g, "model.embeddings.drop", first, embedding_dropout_);
    nn::ResidualStream x(g, epsilon_);
    x.start(first);
    for (int layer = 0; layer < std::ssize(slides_); ++layer) {
      const std::string name = fmt::format("model.layers.{}", layer);
      attention.options.window = slides_[layer] ? window_ : 0;
      attention.options.rotation.sinusoids = slides_[layer] ? local : global;
      g.in_block(layer, [&] {
        const Value in = layer == 0 ? first : x.norm(name + ".attn_norm", norms_);
        x.add(attention(g, name + ".attn", in), attention.dropout);
        x.add(mlp_(g, name + ".mlp", x.norm(name + ".mlp_norm", norms_)), 0);
      });
    }
    const Value last = x.norm("model.final_norm", norms_);
    if (!takes_mean_) return ops::select_rows(g, "the scored rows", last, wanted);
    return ops::mean_rows(g, "the texts' means", last, text.boundaries,
                          g[wanted.rows].rows.extent.value());
  }

  Head word_head(Graph& g, Value x) const override {
    const Value features = transform(g, x);
    const ops::Classifier table = words(g, tied_ ? embedding : "decoder");
    return {features, word_bias_ ? nn::with_bias(g, "decoder", table) : table};
  }

  Head label_head(Graph& g, Value x) const override {
    const float deviation = 1 / std::sqrt(static_cast<float>(width_));
    return {ops::drop(g, "drop", transform(g, x), head_dropout_),
            nn::with_bias(g, "classifier",
                          nn::class_table(g, "classifier", classes_, width_, deviation))};
  }

  WordTables word_tables() const override {
    if (!has_words_) return WordTables::of_input(embedding);
    return {embedding, "decoder", tied_, true, word_bias_ ? "decoder.bias" : ""};
  }

  std::vector<std::string> names_in_files(const std::string& parameter) const override {
    std::vector<std::string> names = with_bare_names({parameter}, "model.");
    if (tied_ && parameter.starts_with(embedding)) names.emplace_back("decoder.weight");
    return names;
  }
  bool is_head(const std::string& name) const override { return !name.starts_with("model."); }
  bool passes_over(const std::string& tensor) const override {
    return tensor.starts_with("decoder.");
  }

 private:
  static constexpr const char* embedding = "model.embeddings.tok_embeddings";

  nn::Attention read_attention(ConfigReader& config) const {
    const char* key = "num_attention_heads";
    const int64_t heads = config.size(key, 12), size = config.head_size(key, heads, width_);
    if (size % 2 != 0) {
      throw InputError("{}: rotary positions need heads of an even size, not {}", config.where(key),
                       size);
    }
    const bool bias = config.flag("attention_bias", false);
    const float dropout = config.dropout("attention_dropout", 0);
    return {{{{"Wqkv", deviation_}}, {"Wo", out_deviation_}, {.bias = bias}},
            {.heads = heads, .head_size = size, .scale = 1 / std::sqrt(static_cast<float>(size))},
            dropout};
  }

  nn::FeedForward read_mlp(ConfigReader& config) const {
    const bool bias = config.flag("mlp_bias", false);
    const int64_t inner = config.size("intermediate_size", 1152);
    const kernels::Nonlinearity function = config.nonlinearity("hidden_activation", "gelu");
    const float dropout = config.dropout("mlp_dropout", 0);
    return {{{{"Wi", deviation_}}, {"Wo", out_deviation_}, {.bias = bias}},
            inner,
            function,
            dropout,
            true};
  }

  ops::Classifier words(Graph& g, const std::string& name) const {
    return nn::word_table(g, name, vocabulary_, width_, deviation_);
  }

  Value transform(Graph& g, Value x) const {
    x = nn::linear(g, x, {{"head.dense", width_, out_deviation_}}, {.bias = head_bias_});
    return nn::norm(g, "head.norm", ops::activation(g, "head.act", head_function_, x), epsilon_,
                    norms_);
  }

  int64_t vocabulary_, positions_, width_, window_;
  std::vector<bool> slides_;  // for each layer
  int32_t padding_;
  float epsilon_, deviation_, out_deviation_, embedding_dropout_, head_dropout_;
  nn::NormKind norms_;
  nn::Attention attention_;
  nn::FeedForward mlp_;
  std::vector<Rotary> rotaries_;
  kernels::Nonlinearity head_function_;
  bool has_words_, tied_, head_bias_, word_bias_, takes_mean_;
  int64_t classes_;
};

}  // namespace

std::unique_ptr<Model> make_modernbert(ConfigReader& config) {
  return std::make_unique<ModernBert>(config);
}

}  // namespace lockstep
