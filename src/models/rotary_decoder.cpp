#include "models/rotary_decoder.h"

#include <cmath>

#include "core/error.h"
#include "core/strings.h"

namespace lockstep {
namespace {

constexpr int64_t most_experts = 1024;

ops::AttentionOptions read_heads(ConfigReader& config, const RotaryDecoder::Defaults& defaults,
                                 int64_t width) {
  const int64_t heads = config.size("num_attention_heads", defaults.heads);
  const char* key = "num_key_value_heads";
  const bool has_usual = defaults.key_heads > 0 && !config.given().is_null(key);
  const int64_t key_heads = config.size(key, has_usual ? defaults.key_heads : heads);
  if (heads % key_heads != 0) {
    throw InputError("{}: {} does not divide the {} heads", config.where(key), key_heads, heads);
  }
  const int64_t size =
      config.size("head_dim", defaults.head_size > 0 ? defaults.head_size : width / heads);
  if (size % 2 != 0) {
    throw InputError("{}: rotary positions need an even size, not {}", config.where("head_dim"),
                     size);
  }
  return {.heads = heads,
          .key_heads = key_heads,
          .head_size = config.head_size("head_dim", 1, size),
          .scale = 1 / std::sqrt(static_cast<float>(size)),
          .causal = true};
}

}  // namespace

RotaryDecoder::RotaryDecoder(ConfigReader& config, const Defaults& defaults)
    : Decoder(config),
      body_(config.given().is_multimodal() ? "model.language_model." : "model."),
      vocabulary_(config.size("vocab_size", defaults.vocabulary)),
      positions_(config.size("max_position_embeddings", defaults.positions)),
      width_(config.size("hidden_size", defaults.width)),
      padding_id_(config.padding_id(
          vocabulary_, config.given().is_null("pad_token_id") ? -1 : defaults.padding)),
      epsilon_(config.positive("rms_norm_eps", defaults.epsilon)),
      deviation_(config.positive("initializer_range", 0.02)),
      tied_(config.flag("tie_word_embeddings", defaults.tied)),
      layers_(config.layers("num_hidden_layers", defaults.layers, "")) {
  // Not in nested braces: if one of these throws there, GCC 12 frees the vector before it twice.
  attention_.projections = {
      {{"q_proj", deviation_}, {"k_proj", deviation_}, {"v_proj", deviation_}},
      {"o_proj", deviation_},
      {.bias = false}};
  attention_.options = read_heads(config, defaults, width_);
  attention_.dropout = config.dropout("attention_dropout", 0);
  // SwiGLU: Shazeer, "GLU Variants Improve Transformer", 2020.
  mlp_.projections = {{{"gate_proj", deviation_}, {"up_proj", deviation_}},
                      {"down_proj", deviation_},
                      {.bias = false}};
  mlp_.inner = config.size("intermediate_size", defaults.inner);
  mlp_.function = config.nonlinearity(defaults.activation_key, defaults.activation);
  if (!config.keeps_first_edition()) config.require("is_causal", "true");
  config.ignore("pretraining_tp");
}

void RotaryDecoder::slide(ConfigReader& config, int64_t fallback) {
  const int64_t window = config.size_or_none("sliding_window", fallback);
  for (Layer& layer : layers_) layer.window = window;
}

// As in transformers, the balancing loss is the language model's alone.
void RotaryDecoder::read_experts(ConfigReader& config, int64_t count, int64_t usual_choices) {
  const int64_t choices = config.size("num_experts_per_tok", usual_choices);
  if (count > most_experts || choices > count) {
    throw InputError("{}: {} of {} experts cannot be chosen; a layer may have up to {}",
                     config.where("num_experts_per_tok"), choices, count, most_experts);
  }
  const bool balances =
      config.flag("output_router_logits", false) && config.head() == HeadKind::words;
  const double coefficient = config.at_least_zero("router_aux_loss_coef", 0.001);
  experts_ = {.count = count,
              .function = mlp_.function,
              .deviation = deviation_,
              .router = {.choices = choices, .balancing = balances ? coefficient : 0}};
  for (Layer& layer : layers_) layer.has_experts = true;
}

ModelSizes RotaryDecoder::sizes() const {
  const bool has_experts = std::ranges::any_of(layers_, &Layer::has_experts);
  return {.vocabulary = vocabulary_,
          .positions = std::ranges::min(rotaries_, {}, &Rotary::positions).positions,
          .width = width_,
          .experts = has_experts ? experts_.count : 0};
}

Value RotaryDecoder::mix(Graph& graph, const std::string& block, int /*layer*/, Value x,
                         const Text& /*text*/, const nn::Attention& attention) const {
  return attention(graph, block + ".self_attn", x);
}

Value RotaryDecoder::states(Graph& graph, const Text& text, const ops::Selection& wanted) const {
  const Value words =
      nn::word_table(graph, body_ + "embed_tokens", vocabulary_, width_, deviation_).table;
  std::vector<Value> turns;
  for (const Rotary& rotary : rotaries_) {
    turns.push_back(
        ops::sinusoids(graph, body_ + (turns.empty() ? "rotary_emb" : "rotary_emb_local"),
                       text.positions.ids, rotary.frequencies, DType::f32, rotary.scale));
  }
  nn::Attention attention = attention_;
  attention.options.boundaries = text.boundaries;

  nn::ResidualStream x(graph, epsilon_, magnitude_);
  const Value embedded = ops::embed(graph, "the embeddings", {{words, text.tokens, padding_id_}});
  x.add(ops::scale(graph, "the scaled embeddings", embedded, embedding_scale_), 0);
  for (int i = 0; i < std::ssize(layers_); ++i) {
    const Layer& layer = layers_[i];
    const std::string name = fmt::format("{}layers.{}", body_, i);
    attention.options.window = layer.window;
    attention.options.rotation = {.sinusoids = turns[layer.rotary],
                                  .epsilon = attention.head_norms ? epsilon_ : 0};
    const auto add = [&](Value branch, const char* norm) {
      if (norms_branches_)
        branch = nn::norm(graph, name + norm, branch, epsilon_, norms_, magnitude_);
      x.add(branch, branch_dropout_);
    };
    graph.in_block(i, [&] {
      constexpr const char* after_attention = ".post_attention_layernorm";
      add(mix(graph, name, i, x.norm(name + ".input_layernorm", norms_), text, attention),
          after_attention);
      const Value in =
          x.norm(name + (norms_branches_ ? ".pre_feedforward_layernorm" : after_attention), norms_);
      add(layer.has_experts ? experts_(graph, name + experts_name_, in, text.tokens.ids)
                            : mlp_(graph, name + ".mlp", in),
          ".post_feedforward_layernorm");
    });
  }
  return ops::select_rows(graph, "the scored rows", x.norm(body_ + "norm", norms_), wanted);
}

Head RotaryDecoder::word_head(Graph& graph, Value states) const {
  return {states, nn::word_table(graph, tied_ ? body_ + "embed_tokens" : "lm_head", vocabulary_,
                                 width_, deviation_)};
}

WordTables RotaryDecoder::word_tables() const {
  return tables_for_head(body_ + "embed_tokens", tied_);
}

// A model that was saved without a head has no prefix, and transformers 4 put a multimodal one's
// language model first.
std::vector<std::string> RotaryDecoder::names_in_files(const std::string& parameter) const {
  const bool is_in_body = parameter.starts_with(body_);
  std::vector names{parameter};
  if (is_in_body) names.push_back(parameter.substr(parameter.find('.') + 1));
  if (tied_ && parameter == body_ + "embed_tokens.weight") names.emplace_back("lm_head.weight");
  if (body_ == "model.") return names;
  if (is_in_body) names.push_back("language_model.model." + parameter.substr(body_.size()));
  if (std::ranges::count(names, "lm_head.weight") > 0)
    names.emplace_back("language_model.lm_head.weight");
  return names;
}

bool RotaryDecoder::passes_over(const std::string& tensor) const {
  return tensor.ends_with(".rotary_emb.inv_freq") || is_carried(tensor) ||
         Decoder::passes_over(replaced(tensor, "language_model.lm_head", "lm_head"));
}

}  // namespace lockstep
