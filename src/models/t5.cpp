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
        // transformers 5 writes every T5 as tied, and tells version 1.1 by the missing scale.
        scaled_(config.flag("scale_decoder_outputs", config.flag("tie_word_embeddings", true))),
        tied_(scaled_ || shares_unscaled_table(config)),
        decays_position_bias_(config.keeps_first_edition()) {
    read_feed_forward(config);
    config.rewrite("tie_word_embeddings", tied_ ? "true" : "false");
    config.require("is_encoder_decoder", "true");
    config.finish("T5", "ForConditionalGeneration");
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
    if (scaled_) head.scale = 1 / std::sqrt(static_cast<float>(width_));
    return {states, head};
  }

  WordTables word_tables() const override {
    return {"shared", "lm_head", tied_,
            false,    "",        {"encoder.embed_tokens", "decoder.embed_tokens"}};
  }

  Names names_in_files(const std::string& parameter) const override {
    Names names{parameter};
    if (parameter == "shared.weight") {
      names = word_tables().sharers();
      for (std::string& module : names) module += ".weight";
    }
    // Fusion-in-Decoder's own code saves the encoder in one wrapper, and each block in another.
    for (std::string name : Names(names)) {
      if (!name.starts_with("encoder.")) continue;
      names.push_back("encoder." + name);
      if (!name.starts_with("encoder.block.")) continue;
      names.push_back("encoder." + name.insert(name.find(".layer."), ".module"));
    }
    return names;
  }
  bool passes_over(const std::string& tensor) const override {
    return tensor.ends_with("EncDecAttention.relative_attention_bias.weight");  // long unused
  }

 private:
  // Only the files tell, since transformers 5 gives a new model of version 1.1 a single table.
  static bool shares_unscaled_table(const ConfigReader& config) {
    const bool deck_unties = config.given().is_from_deck("tie_word_embeddings") &&
                             !config.given().flag("tie_word_embeddings");
    return !deck_unties && config.weights_lack("lm_head.weight");
  }

  void read_feed_forward(ConfigReader& config) {
    const std::string kind = config.choice(
        "feed_forward_proj", {"relu", "gelu", "silu", "gated-gelu", "gated-relu", "gated-silu"});
    const ModelConfig& given = config.given();
    // A saved config repeats what followed from its own kind.
    for (const char* key : {"dense_act_fn", "is_gated_act"}) {
      if (given.is_from_deck("feed_forward_proj") && !given.is_from_deck(key) &&
          !config.keeps_first_edition()) {
        config.rewrite(key, "null");
      }
    }
    gated_ = kind.starts_with("gated-");
    nonlinearity_ = config.nonlinearity(
        "dense_act_fn", kind == "gated-gelu" ? "gelu_new" : kind.substr(kind.find('-') + 1));
    config.require("is_gated_act", gated_ ? "true" : "false");
  }

  // The decoder is an encoder that is causal, and also attends to `encoded`.
  Value stack(Graph& g, const std::string& name, const Decoding& in, Value encoded) const {
    const bool decodes = static_cast<bool>(encoded);
    nn::Attention self =
        attention_of(in.boundaries, decodes ? extents::longest_answer : extents::longest);
    const nn::Attention cross = attention_of(in.readers, extents::most_readers);
    self.options.causal = decodes;
    self.options.bias = nn::distance_bias(g, name + first_bias, {buckets_, farthest_, decodes},
                                          heads_, deviation(width_));
    if (!decays_position_bias_) g.treat_as_bias(g.find(name + first_bias + ".weight"));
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
  nn::Attention attention_of(Value boundaries, Extent longest) const {
    const float usual = deviation(width_);
    return {
        projections({{"q", deviation(width_ * head_size_)}, {"k", usual}, {"v", usual}},
                    {"o", deviation(heads_ * head_size_)}),
        {.boundaries = boundaries, .longest = longest, .heads = heads_, .head_size = head_size_},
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
  bool scaled_, tied_, decays_position_bias_;
  bool gated_ = false;
  kernels::Nonlinearity nonlinearity_{};
};

}  // namespace

std::unique_ptr<Model> make_t5(ConfigReader& config) { return std::make_unique<T5>(config); }

}  // namespace lockstep
