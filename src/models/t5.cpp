// T5: Raffel et al., "Exploring the Limits of Transfer Learning with a Unified Text-to-Text
// Transformer", 2020. Version 1.1 and Flan-T5 gate the feed-forward layer and untie the head.
#include <fmt/format.h>

#include <cmath>

#include "models/encoder_decoder.h"
#include "nn/sublayers.h"

namespace lockstep {
namespace {

// Trained models' residual streams, and what is added to them, outgrow fp16.
constexpr ops::Magnitude large = ops::Magnitude::large;
// All of a stack's layers share the first one's.
constexpr const char* first_bias = ".block.0.layer.0.SelfAttention.relative_attention_bias";
using Names = std::vector<std::string>;
using Modules = std::vector<nn::Projections::Module>;

class T5 final : public EncoderDecoder {
 public:
  explicit T5(ConfigReader& config)
      : vocabulary_(config.size("vocab_size", 32128)),
        width_(config.size("d_model", 512, "hidden_size")),
        inner_(config.size("d_ff", 2048)),
        layers_(config.layers("num_layers", 6, "num_hidden_layers")),
        decoder_layers_(config.layers("num_decoder_layers", layers_, "")),
        heads_(config.size("num_heads", 8, "num_attention_heads")),
        head_size_(config.head_size("d_kv", 1, config.size("d_kv", 64, "head_dim"))),
        buckets_(config.size_above("relative_attention_num_buckets", 32, 3)),
        farthest_(config.size_above("relative_attention_max_distance", 128, buckets_ / 2)),
        start_(config.token("decoder_start_token_id", 0, vocabulary_)),
        end_(config.token("eos_token_id", 1, vocabulary_)),
        epsilon_(config.positive("layer_norm_epsilon", 1e-6)),
        factor_(config.positive("initializer_factor", 1)),
        dropout_(config.dropout("dropout_rate", 0.1)),
        gated_(config.choice("feed_forward_proj", {"relu", "gated-gelu"}) != "relu"),
        nonlinearity_(config.nonlinearity("dense_act_fn", gated_ ? "gelu_new" : "relu")),
        // transformers 5 writes every T5 as tied, and tells version 1.1 by the missing scale.
        tied_(config.flag("scale_decoder_outputs", config.flag("tie_word_embeddings", true))) {
    config.require("is_gated_act", gated_ ? "true" : "false");
    config.require("is_encoder_decoder", "true");
    config.finish("T5ForConditionalGeneration");
  }

  // Positions are relative, so no length is too great.
  ModelSizes sizes() const override { return {vocabulary_, 0, 1 << 20, width_, 512}; }
  int32_t start_token() const override { return start_; }
  int32_t end_token() const override { return end_; }

  Value encode(Graph& g, const Text& text) const override {
    return stack(g, "encoder", {text.tokens, text.boundaries}, {});
  }
  Value decode(Graph& g, Value encoded, const Decoding& answers) const override {
    return stack(g, "decoder", answers, encoded);
  }

  Head word_head(Graph& g, Value states) const override {
    ops::Classifier head = words(g, tied_ ? "shared" : "lm_head");
    if (tied_) head.scale = 1 / std::sqrt(static_cast<float>(width_));
    return {states, head};
  }

  Names names_in_files(const std::string& parameter) const override {
    if (parameter != "shared.weight") return {parameter};
    Names names{parameter, "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"};
    if (tied_) names.emplace_back("lm_head.weight");
    return names;
  }
  bool passes_over(const std::string& tensor) const override {
    return tensor.ends_with("EncDecAttention.relative_attention_bias.weight");  // long unused
  }

 private:
  // The decoder is an encoder that is causal, and also attends to `encoded`.
  Value stack(Graph& g, const std::string& name, const Decoding& in, Value encoded) const {
    const bool decodes = static_cast<bool>(encoded);
    const nn::Attention cross =
        attention_of(in, decodes ? extents::longest_answer : extents::longest);
    nn::Attention self = cross;
    self.options.causal = decodes;
    self.options.context_order = in.context_order;
    self.options.bias = nn::distance_bias(g, name + first_bias, {buckets_, farthest_, decodes},
                                          heads_, deviation(width_));
    const ops::Memory source{encoded, in.source_boundaries, extents::longest_source};
    const nn::FeedForward dense = feed_forward();

    nn::ResidualStream x(g, epsilon_, large);
    x.add(ops::embed(g, name + ".embed_tokens", {{words(g, "shared").table, in.tokens}}), dropout_);
    for (int block = 0; block < (decodes ? decoder_layers_ : layers_); ++block) {
      const auto layer = [&](int i) { return fmt::format("{}.block.{}.layer.{}", name, block, i); };
      const auto norm = [&](int i) { return x.rms_norm(layer(i) + ".layer_norm"); };
      g.in_block(block + static_cast<int>(decodes ? layers_ : 0), [&] {
        x.add(self(g, layer(0) + ".SelfAttention", norm(0)), dropout_);
        if (decodes) {
          x.add(cross.across(g, layer(1) + ".EncDecAttention", norm(1), source, extents::memory),
                dropout_);
        }
        const int last = decodes ? 2 : 1;
        x.add(dense(g, layer(last) + ".DenseReluDense", norm(last)), dropout_);
      });
    }
    return ops::drop(g, name, x.rms_norm(name + ".final_layer_norm"), dropout_);
  }

  // Scores are not divided by the root of the head size: the queries start smaller instead.
  nn::Attention attention_of(const Decoding& in, Extent longest) const {
    const float usual = deviation(width_);
    return {
        projections({{"q", deviation(width_ * head_size_)}, {"k", usual}, {"v", usual}},
                    {"o", deviation(heads_ * head_size_)}),
        {.boundaries = in.boundaries, .longest = longest, .heads = heads_, .head_size = head_size_},
        dropout_};
  }

  nn::FeedForward feed_forward() const {
    const float usual = deviation(width_);
    const Modules in = gated_ ? Modules{{"wi_0", usual}, {"wi_1", usual}} : Modules{{"wi", usual}};
    return {projections(in, {"wo", deviation(inner_)}), inner_, nonlinearity_, dropout_};
  }

  static nn::Projections projections(const Modules& in, nn::Projections::Module out) {
    return {in, out, {.bias = false}, {.bias = false, .result = large}};
  }
  ops::Classifier words(Graph& g, const std::string& name) const {
    return nn::word_table(g, name, vocabulary_, width_, factor_);
  }
  float deviation(int64_t inputs) const { return factor_ / std::sqrt(static_cast<float>(inputs)); }

  int64_t vocabulary_, width_, inner_, layers_, decoder_layers_, heads_, head_size_;
  int buckets_, farthest_;
  int32_t start_, end_;
  float epsilon_, factor_, dropout_;
  bool gated_;
  kernels::Nonlinearity nonlinearity_;
  bool tied_;
};

}  // namespace

std::unique_ptr<Model> make_t5(ConfigReader& config) { return std::make_unique<T5>(config); }

}  // namespace lockstep
