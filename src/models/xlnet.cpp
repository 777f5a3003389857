// XLNet: Yang et al., "XLNet: Generalized Autoregressive Pretraining for Language Understanding",
// 2019. Its two streams, without a memory of earlier segments.
#include <fmt/format.h>

#include <cmath>

#include "core/error.h"
#include "models/two_stream_model.h"
#include "nn/sublayers.h"

namespace lockstep {
namespace {

class XlNet final : public TwoStreamModel {
 public:
  explicit XlNet(ConfigReader& config)
      : vocabulary_(config.size("vocab_size", 32000, "n_token")),
        width_(config.size("d_model", 1024, "hidden_size")),
        inner_(config.size("d_inner", 4096)),
        layers_(config.layers("n_layer", 24, "num_hidden_layers")),
        heads_(config.size("n_head", 16, "num_attention_heads")),
        head_size_(config.head_size("n_head", heads_, width_)),
        nonlinearity_(config.nonlinearity("ff_activation", "gelu")),
        epsilon_(config.positive("layer_norm_eps", 1e-12)),
        deviation_(config.positive("initializer_range", 0.02)),
        dropout_(config.dropout("dropout", 0.1)),
        tied_(config.flag("tie_word_embeddings", true)) {
    if (width_ % 2 != 0) throw InputError("{}: {} is odd", config.where("d_model"), width_);
    config.require("d_head", std::to_string(head_size_));
    config.require("attn_type", R"("bi")");
    config.require("clamp_len", "-1");
    config.refuse("bi_data");
    for (const char* key : {"mem_len", "reuse_len", "same_length"}) config.ignore(key);
    config.finish("XLNet", "LMHeadModel");
  }

  // Types are only compared, and positions only subtracted.
  ModelSizes sizes() const override { return {vocabulary_, INT32_MAX, INT32_MAX, width_, 512}; }

  Value states(Graph& g, const Streams& in) const override {
    const Value words = word_table(g, "transformer.word_embedding").table;
    const Value mask =
        g.parameter("transformer.mask_emb", ParameterKind::bare, {1, 1, width_}, {0, deviation_});
    Value x = ops::embed(g, "the embeddings", {{words, in.tokens}, {mask, in.masks}});
    x = ops::drop(g, "transformer.dropout", x, dropout_);
    Value r = ops::sinusoids(g, "the distances", in.distances, frequencies(), g.settings().dtype);
    r = ops::drop(g, "the distances' dropout", r, dropout_);
    const nn::FeedForward feed_forward{
        {{{"layer_1", deviation_}}, {"layer_2", deviation_}}, inner_, nonlinearity_, dropout_};

    for (int layer = 0; layer < layers_; ++layer) {
      const std::string name = fmt::format("transformer.layer.{}", layer);
      g.in_block(layer, [&] {
        const Value content = ops::select_rows(g, name + ".content", x, in.content);
        // Nothing would read the content that leaves the last layer.
        const bool last = layer == layers_ - 1;
        if (last) x = ops::select_rows(g, name + ".queries", x, in.queries);

        const Value mixed = attention(g, name + ".rel_attn", x, content, r, in.layout);
        x = nn::add_and_norm(g, name + ".rel_attn.layer_norm", x, mixed, dropout_, epsilon_);
        const Value fed = feed_forward(g, name + ".ff", x);
        x = nn::add_and_norm(g, name + ".ff.layer_norm", x, fed, dropout_, epsilon_);
      });
    }
    return ops::drop(g, "the last dropout", x, dropout_);
  }

  Head word_head(Graph& g, Value states) const override {
    const ops::Classifier words = word_table(g, tied_ ? "transformer.word_embedding" : "lm_loss");
    return {states, nn::with_bias(g, "lm_loss", words)};
  }

  WordTables word_tables() const override {
    return {.embedding = "transformer.word_embedding",
            .head = "lm_loss",
            .tied = tied_,
            .bias = "lm_loss.bias"};
  }

  std::vector<std::string> names_in_files(const std::string& parameter) const override {
    if (!parameter.starts_with("transformer.")) return {parameter};
    std::vector names{parameter, parameter.substr(parameter.find('.') + 1)};
    if (tied_ && parameter.ends_with("word_embedding.weight")) names.emplace_back("lm_loss.weight");
    return names;
  }

  bool is_head(const std::string& parameter) const override {
    return parameter.starts_with("lm_loss.");
  }

 private:
  ops::Classifier word_table(Graph& g, const std::string& name) const {
    return nn::word_table(g, name, vocabulary_, width_, deviation_);
  }

  std::vector<float> frequencies() const {
    std::vector<float> all;
    for (int64_t i = 0; i < width_; i += 2) {
      all.push_back(1 / std::pow(10000.0f, static_cast<float>(i) / static_cast<float>(width_)));
    }
    return all;
  }

  // score(i, j) = (q_i + r_w) . k_j + (q_i + r_r) . R(i - j) W_r + (q_i + r_s) . s(i, j)
  Value attention(Graph& g, const std::string& name, Value x, Value content, Value r,
                  const ops::StreamLayout& layout) const {
    using enum ops::Linear::Layout;
    const auto project = [&](const char* part, Value input, ops::Linear::Layout order = in_by_out) {
      const Value weight = g.parameter(name + part, ParameterKind::bare,
                                       {width_, heads_, head_size_}, {0, deviation_});
      return ops::linear(g, name + part, input, {.weight = weight, .layout = order});
    };
    const auto of_content = [&](const char* part) {
      return ops::cached(g, name + part + ".cache", project(part, content));
    };
    const Value q = project(".q", x);
    const auto q_plus = [&](const char* part) {
      const Value bias = g.flat_parameter(name + part, {heads_, head_size_}, {0, deviation_});
      return ops::add_bias(g, name + part, q, bias);
    };
    const Value segments = g.parameter(name + ".seg_embed", ParameterKind::bare,
                                       {2, heads_, head_size_}, {0, deviation_});

    const Value mixed =
        ops::two_stream_attention(g, name,
                                  {.layout = layout,
                                   .by_content = {q_plus(".r_w_bias"), of_content(".k")},
                                   .by_distance = {q_plus(".r_r_bias"), project(".r", r)},
                                   .by_segment = {q_plus(".r_s_bias"), segments},
                                   .values = of_content(".v"),
                                   .heads = heads_,
                                   .head_size = head_size_,
                                   .scale = 1 / std::sqrt(static_cast<float>(head_size_)),
                                   .dropout = {g, dropout_, x}});
    return project(".o", mixed, out_by_in);
  }

  int64_t vocabulary_, width_, inner_, layers_, heads_, head_size_;
  kernels::Nonlinearity nonlinearity_;
  float epsilon_, deviation_, dropout_;
  bool tied_;
};

}  // namespace

std::unique_ptr<Model> make_xlnet(ConfigReader& config) { return std::make_unique<XlNet>(config); }

}  // namespace lockstep
