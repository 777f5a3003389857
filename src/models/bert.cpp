// BERT: Devlin et al., "Pre-training of Deep Bidirectional Transformers for Language
// Understanding", 2019. RoBERTa (Liu et al., 2019) and XLM-R (Conneau et al., 2020) differ from it
// only in their positions and names.
#include <fmt/format.h>

#include <cmath>

#include "core/error.h"
#include "models/encoder.h"
#include "nn/sublayers.h"

namespace lockstep {
namespace {

// What transformers calls the parts of BERT and of its relatives.
struct BertNames {
  std::string classes;  // how their names start
  std::string body, head, head_dense, head_norm;
};

BertNames names_for(const std::string& model_type) {
  if (model_type == "bert") {
    return {"Bert", "bert.", "cls.predictions", "cls.predictions.transform.dense",
            "cls.predictions.transform.LayerNorm"};
  }
  return {model_type == "roberta" ? "Roberta" : "XLMRoberta", "roberta.", "lm_head",
          "lm_head.dense", "lm_head.layer_norm"};
}

class Bert final : public Encoder {
 public:
  explicit Bert(ConfigReader& config)
      : names_(names_for(config.model_type())),
        is_roberta_(config.model_type() != "bert"),
        vocabulary_(config.size("vocab_size", is_roberta_ ? 50265 : 30522)),
        positions_(config.size("max_position_embeddings", 512)),
        types_(config.size("type_vocab_size", 2)),
        width_(config.size("hidden_size", 768)),
        inner_(config.size("intermediate_size", 3072)),
        layers_(config.layers("num_hidden_layers", 12, "")),
        heads_(config.size("num_attention_heads", 12)),
        head_size_(config.head_size("num_attention_heads", heads_, width_)),
        padding_(config.padding_id(vocabulary_, is_roberta_ ? 1 : 0)),
        nonlinearity_(config.nonlinearity("hidden_act", "gelu")),
        epsilon_(config.positive("layer_norm_eps", 1e-12)),
        deviation_(config.positive("initializer_range", 0.02)),
        hidden_dropout_(config.dropout("hidden_dropout_prob", 0.1)),
        attention_dropout_(config.dropout("attention_probs_dropout_prob", 0.1)),
        head_(config.head()),
        classes_(config.classes()) {
    config.refuse("is_decoder");
    config.refuse("add_cross_attention");
    config.require("position_embedding_type", R"("absolute")");
    has_words() ? config.require("tie_word_embeddings", "true")
                : config.ignore("tie_word_embeddings");
    if (sizes().positions < 1) {
      throw InputError("{}: positions count on from it, and none is left",
                       config.where("pad_token_id"));
    }
    if (!config.keeps_first_edition()) {
      config.require("embedding_size", std::to_string(width_));
      if (has_labels(head_)) classifier_dropout_ = hidden_dropout_;
      if (!has_words() && config.given().has("classifier_dropout")) {
        classifier_dropout_ = config.dropout("classifier_dropout", 0);
      }
      has_foreign_classifier_ = head_of_class(config.given()) == HeadKind::sequence_labels &&
                                head_ != HeadKind::sequence_labels;
    }
    config.finish(names_.classes, "ForMaskedLM");
  }

  ModelSizes sizes() const override {
    return {vocabulary_, types_, positions_ - (is_roberta_ ? padding_ + 1 : 0), width_};
  }

  std::vector<int32_t> special_tokens() const override {
    if (is_roberta_) return {0, 1, 2, 3, static_cast<int32_t>(vocabulary_ - 1)};
    return word_piece_specials(vocabulary_);
  }
  std::optional<int32_t> positions_after() const override {
    return is_roberta_ ? std::optional(padding_) : std::nullopt;
  }
  bool needs_types() const override { return true; }

  Value states(Graph& g, const Text& text, const ops::Selection& wanted) const override {
    const nn::PostNormBlock block{
        attention_of(text),
        {".attention.output.LayerNorm", hidden_dropout_},
        "",
        {{{{"intermediate.dense", deviation_}}, {"output.dense", deviation_}},
         inner_,
         nonlinearity_},
        {".output.LayerNorm", hidden_dropout_},
        epsilon_};

    Value x = embeddings(g, names_.body + "embeddings", text);
    for (int layer = 0; layer < layers_; ++layer) {
      const std::string name = fmt::format("{}encoder.layer.{}", names_.body, layer);
      g.in_block(layer,
                 [&] { x = block(g, name, x, layer + 1 == layers_ ? wanted : ops::Selection{}); });
    }
    return x;
  }

  Head word_head(Graph& g, Value states) const override {
    const Value dense = nn::linear(g, states, {{names_.head_dense, width_, deviation_}});
    const Value active = ops::activation(g, names_.head_dense + ".act", nonlinearity_, dense);
    return {nn::norm(g, names_.head_norm, active, epsilon_),
            nn::with_bias(g, names_.head, words(g))};
  }

  Head label_head(Graph& g, Value x) const override {
    const bool pools = head_ == HeadKind::sequence_labels;
    if (pools) {
      const std::string dense = is_roberta_ ? "classifier.dense" : "bert.pooler.dense";
      if (is_roberta_) x = ops::drop(g, "classifier.dropout", x, classifier_dropout_);
      x = ops::activation(g, dense + ".act", kernels::Nonlinearity::tanh,
                          nn::linear(g, x, {{dense, width_, deviation_}}));
    }
    const std::string last = pools && is_roberta_ ? "classifier.out_proj" : "classifier";
    return {ops::drop(g, "dropout", x, classifier_dropout_),
            nn::with_bias(g, last, nn::class_table(g, last, classes_, width_, deviation_))};
  }

  WordTables word_tables() const override {
    const std::string embedding = names_.body + "embeddings.word_embeddings";
    if (!has_words()) return WordTables::of_input(embedding);
    return {embedding, names_.head + ".decoder", true, false, names_.head + ".bias"};
  }

  std::vector<std::string> names_in_files(const std::string& parameter) const override {
    // A head of that name, and perhaps of that shape, scored the pooler's output.
    if (has_foreign_classifier_ && parameter.starts_with("classifier.")) return {};
    std::vector names{parameter};
    // The first files kept TensorFlow's names for a norm's parameters.
    if (const size_t norm = parameter.rfind("LayerNorm."); norm != std::string::npos) {
      const char* legacy = parameter.ends_with("bias") ? "LayerNorm.beta" : "LayerNorm.gamma";
      names.push_back(parameter.substr(0, norm) + legacy);
    }
    names = with_bare_names(std::move(names), names_.body);
    if (parameter == names_.head + ".bias") names.push_back(names_.head + ".decoder.bias");
    if (parameter.ends_with("word_embeddings.weight"))
      names.push_back(names_.head + ".decoder.weight");
    return names;
  }
  bool is_head(const std::string& name) const override {
    return !name.starts_with(names_.body) || name.starts_with("bert.pooler.");
  }
  bool passes_over(const std::string& tensor) const override {
    return tensor.starts_with("cls.") || tensor.starts_with("lm_head.") ||
           tensor.find("pooler.") != std::string::npos || tensor.ends_with("_ids");
  }

 private:
  bool has_words() const { return head_ == HeadKind::words; }

  ops::Classifier words(Graph& g) const {
    return nn::word_table(g, names_.body + "embeddings.word_embeddings", vocabulary_, width_,
                          deviation_);
  }

  Value embeddings(Graph& g, const std::string& name, const Text& text) const {
    const auto table = [&](const char* kind, int64_t entries) {
      return nn::embedding_table(g, name + kind, entries, width_, deviation_);
    };
    const Value sum = ops::embed(
        g, "the embeddings",
        {{words(g).table, text.tokens, padding_},
         {table(".position_embeddings", positions_), text.positions, is_roberta_ ? padding_ : -1},
         {table(".token_type_embeddings", types_), text.types}});
    const Value normed = nn::norm(g, name + ".LayerNorm", sum, epsilon_);
    return ops::drop(g, name + ".dropout", normed, hidden_dropout_);
  }

  nn::Attention attention_of(const Text& text) const {
    return {{{{"self.query", deviation_}, {"self.key", deviation_}, {"self.value", deviation_}},
             {"output.dense", deviation_}},
            {.boundaries = text.boundaries,
             .heads = heads_,
             .head_size = head_size_,
             .scale = 1 / std::sqrt(static_cast<float>(head_size_))},
            attention_dropout_};
  }

  BertNames names_;
  bool is_roberta_;
  int64_t vocabulary_, positions_, types_, width_, inner_, layers_, heads_, head_size_;
  int32_t padding_;
  kernels::Nonlinearity nonlinearity_;
  float epsilon_, deviation_, hidden_dropout_, attention_dropout_;
  HeadKind head_;
  int64_t classes_;
  float classifier_dropout_ = 0;
  bool has_foreign_classifier_ = false;
};

}  // namespace

std::unique_ptr<Model> make_bert(ConfigReader& config) { return std::make_unique<Bert>(config); }

}  // namespace lockstep
