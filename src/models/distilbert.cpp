// DistilBERT: Sanh et al., "DistilBERT, a distilled version of BERT", 2019. It is a BERT without
// token types or a pooler, under other names.
#include <cmath>

#include "models/encoder.h"
#include "nn/sublayers.h"

namespace lockstep {
namespace {

class DistilBert final : public Encoder {
 public:
  explicit DistilBert(ConfigReader& config)
      : vocabulary_(config.size("vocab_size", 30522)),
        positions_(config.size("max_position_embeddings", 512)),
        width_(config.size("dim", 768, "hidden_size")),
        inner_(config.size("hidden_dim", 3072)),
        layers_(config.layers("n_layers", 6, "num_hidden_layers")),
        heads_(config.size("n_heads", 12, "num_attention_heads")),
        head_size_(config.head_size("n_heads", heads_, width_)),
        padding_(config.padding_id(vocabulary_, 0)),
        nonlinearity_(config.nonlinearity("activation", "gelu")),
        deviation_(config.positive("initializer_range", 0.02)),
        dropout_(config.dropout("dropout", 0.1)),
        attention_dropout_(config.dropout("attention_dropout", 0.1)),
        pooled_dropout_(config.dropout("seq_classif_dropout", 0.2)),
        head_(config.head()),
        classes_(config.classes()),
        starts_sinusoidal_(config.flag("sinusoidal_pos_embds", false)) {
    head_ == HeadKind::words ? config.require("tie_word_embeddings", "true")
                             : config.ignore("tie_word_embeddings");
    for (const char* key : {"hidden_act", "qa_dropout", "tie_weights_"}) config.ignore(key);
    has_foreign_classifier_ = head_of_class(config.given()) == HeadKind::sequence_labels &&
                              head_ != HeadKind::sequence_labels;
    config.finish("DistilBert", "ForMaskedLM");
  }

  ModelSizes sizes() const override { return {vocabulary_, 0, positions_, width_}; }
  std::vector<int32_t> special_tokens() const override { return word_piece_specials(vocabulary_); }

  Value states(Graph& g, const Text& text, const ops::Selection& wanted) const override {
    const nn::PostNormBlock block{
        {{{{"q_lin", deviation_}, {"k_lin", deviation_}, {"v_lin", deviation_}},
          {"out_lin", deviation_}},
         {.boundaries = text.boundaries,
          .heads = heads_,
          .head_size = head_size_,
          .scale = 1 / std::sqrt(static_cast<float>(head_size_))},
         attention_dropout_},
        {".sa_layer_norm", 0},
        ".ffn",
        {{{{"lin1", deviation_}}, {"lin2", deviation_}}, inner_, nonlinearity_},
        {".output_layer_norm", dropout_},
        epsilon};

    const std::string first = "distilbert.embeddings.";
    const Value table = words(g).table;
    const Value places =
        g.parameter(first + "position_embeddings", ParameterKind::weight, {positions_, width_},
                    {.deviation = deviation_, .is_sinusoidal = starts_sinusoidal_});
    Value x =
        ops::embed(g, "the embeddings", {{table, text.tokens, padding_}, {places, text.positions}});
    x = ops::drop(g, first + "dropout", nn::norm(g, first + "LayerNorm", x, epsilon), dropout_);
    for (int layer = 0; layer < layers_; ++layer) {
      const std::string name = fmt::format("distilbert.transformer.layer.{}", layer);
      g.in_block(layer,
                 [&] { x = block(g, name, x, layer + 1 == layers_ ? wanted : ops::Selection{}); });
    }
    return x;
  }

  Head word_head(Graph& g, Value x) const override {
    x = dense(g, "vocab_transform", nonlinearity_, x);
    return {nn::norm(g, "vocab_layer_norm", x, epsilon),
            nn::with_bias(g, "vocab_projector", words(g))};
  }

  Head label_head(Graph& g, Value x) const override {
    const bool pools = head_ == HeadKind::sequence_labels;
    if (pools) x = dense(g, "pre_classifier", kernels::Nonlinearity::relu, x);
    return {ops::drop(g, "dropout", x, pools ? pooled_dropout_ : dropout_),
            nn::with_bias(g, "classifier",
                          nn::class_table(g, "classifier", classes_, width_, deviation_))};
  }

  WordTables word_tables() const override {
    if (head_ != HeadKind::words) return WordTables::of_input(embedding);
    return {embedding, "vocab_projector", true, false, "vocab_projector.bias"};
  }

  std::vector<std::string> names_in_files(const std::string& parameter) const override {
    if (has_foreign_classifier_ && parameter.starts_with("classifier.")) return {};
    std::vector<std::string> names = with_bare_names({parameter}, "distilbert.");
    if (parameter.starts_with(embedding)) names.emplace_back("vocab_projector.weight");
    return names;
  }
  bool is_head(const std::string& name) const override { return !name.starts_with("distilbert."); }
  bool passes_over(const std::string& tensor) const override {
    return tensor.starts_with("vocab_") || tensor.starts_with("pre_classifier.") ||
           tensor.ends_with("_ids");
  }

 private:
  static constexpr float epsilon = 1e-12f;
  static constexpr const char* embedding = "distilbert.embeddings.word_embeddings";

  ops::Classifier words(Graph& g) const {
    return nn::word_table(g, embedding, vocabulary_, width_, deviation_);
  }
  Value dense(Graph& g, const std::string& name, kernels::Nonlinearity function, Value x) const {
    return ops::activation(g, name + ".act", function,
                           nn::linear(g, x, {{name, width_, deviation_}}));
  }

  int64_t vocabulary_, positions_, width_, inner_, layers_, heads_, head_size_;
  int32_t padding_;
  kernels::Nonlinearity nonlinearity_;
  float deviation_, dropout_, attention_dropout_, pooled_dropout_;
  HeadKind head_;
  int64_t classes_;
  bool starts_sinusoidal_;  // as in transformers, the table trains all the same
  bool has_foreign_classifier_ = false;
};

}  // namespace

std::unique_ptr<Model> make_distilbert(ConfigReader& config) {
  return std::make_unique<DistilBert>(config);
}

}  // namespace lockstep
