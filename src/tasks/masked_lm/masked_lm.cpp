// Predicting hidden tokens from all the others, as BERT was trained.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/random.h"
#include "data/records/text_formats.h"
#include "files/json.h"
#include "files/utf8.h"
#include "tasks/encoder_task.h"

namespace lockstep {
namespace {

constexpr const char* added_mask = "<mask>";
constexpr int64_t most_masks_in_prompt = 64;
constexpr int64_t usual_fillers = 5;

struct MaskedLmOptions {
  double rate{};
  bool line_by_line{};
  std::optional<int64_t> mask_id;

  std::vector<DeckKey> keys() {
    using namespace rules;
    return {
        {"masked_lm.rate", &rate, share_above_zero, "0.15",
         "The share of the tokens that get a label"},
        {"masked_lm.line_by_line", &line_by_line, any, "false",
         "Each line is an example, or else the text is cut into blocks"},
        {"masked_lm.mask_id", &mask_id, between(0, billion), "null",
         "The mask token, for shards without a tokenizer"},
    };
  }
};

struct Filler {
  int32_t token;
  double probability;
};

std::vector<Filler> likeliest(std::span<const float> logits, int64_t count) {
  std::vector<int32_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  count = std::min(count, std::ssize(tokens));
  std::ranges::partial_sort(tokens, tokens.begin() + count, {},
                            [&](int32_t token) { return std::pair(-logits[token], token); });
  const auto weight = [&](float logit) { return std::exp(double{logit} - logits[tokens[0]]); };
  const double total =
      std::transform_reduce(logits.begin(), logits.end(), 0.0, std::plus{}, weight);
  std::vector<Filler> fillers;
  for (const int32_t token : std::span(tokens).first(count)) {
    fillers.push_back({token, weight(logits[token]) / total});
  }
  return fillers;
}

// Masking changes nine in ten of the labelled tokens. Labels that copy the ids teach nothing.
bool hides_tokens(const Example& example) {
  if (example.labels.empty()) return !example.tokens.empty();
  int64_t labelled = 0, hidden = 0;
  for (size_t i = 0; i < example.labels.size(); ++i) {
    if (example.labels[i] == no_label) continue;
    ++labelled;
    hidden += example.labels[i] != example.tokens[i] ? 1 : 0;
  }
  return 10 * hidden > labelled;
}

class MaskedLm final : public EncoderTask {
 public:
  explicit MaskedLm(const TaskSetup& setup)
      : EncoderTask(setup),
        vocabulary_(model().sizes().vocabulary),
        usual_specials_(model().special_tokens()) {
    if (options_.mask_id >= vocabulary_) {
      throw InputError("{}: it is outside the model's vocabulary of {}",
                       deck().where("masked_lm.mask_id"), vocabulary_);
    }
    if (setup.max_length < 3) {
      throw InputError("{}: it leaves no room between the opening and closing tokens",
                       deck().where("data.max_length"));
    }
  }

  std::vector<Format> formats() const override {
    return wrapped_text_formats(tokenizer(), setup().max_length, opening(), closing(),
                                options_.line_by_line, deck().keeps_first_edition());
  }
  // Masks are drawn later, so their settings do not count.
  std::string recipe() const override {
    return options_.line_by_line ? "masked_lm by line" : "masked_lm";
  }
  bool has_new_rows() const override { return true; }

  RowLimits::Need need() const override {
    if (deck().keeps_first_edition()) return {};
    return {
        "hidden tokens: nearly every label is its own token. To have masks drawn, leave the labels "
        "out with data.columns={unused: labels}",
        hides_tokens};
  }

  // Without labels, about as many as a draw gives.
  int64_t count_targets(const Example& example) const override {
    if (!example.labels.empty()) return count_labels(example);
    if (!options_.mask_id && !setup().has_tokenizer && !deck().keeps_first_edition()) {
      throw InputError(
          "it has no labels, and no tokenizer tells the mask's id; set model.tokenizer or "
          "masked_lm.mask_id, which is {} in published models of this kind",
          usual_specials_.back());
    }
    const auto plain =
        std::ranges::count_if(example.tokens, [&](int32_t id) { return !is_special(id, example); });
    return std::llround(std::ceil(static_cast<double>(plain) * options_.rate));
  }

  void reserve(Sizes& capacity, Mode /*mode*/) const override {
    capacity[extents::predictions] = most_masks_in_prompt;
  }
  void build(Graph& graph) const override {
    score_words(graph, model().word_head(graph, labelled_states(graph)));
  }

  Example read_prompt(const Record& record) const override {
    Example prompt{.tokens = {opening()}};
    std::ranges::copy(tokenizer().encode(prompt_text(record)), std::back_inserter(prompt.tokens));
    prompt.tokens.push_back(closing());
    check_prompt(record, prompt.tokens, context_length());
    const int32_t mask = mask_id();
    for (const int32_t id : prompt.tokens) prompt.labels.push_back(id == mask ? id : no_label);
    const int64_t masks = count_labels(prompt);
    if (masks == 0 || masks > most_masks_in_prompt) {
      record.fail(
          fmt::format("it must hold {} from 1 to {} times", spelling(mask), most_masks_in_prompt));
    }
    return prompt;
  }

  std::vector<Prediction> predict(std::span<const Prompt> prompts, Runner& runner) const override {
    std::vector<Example> sequences;
    std::ranges::transform(prompts, std::back_inserter(sequences), &Prompt::example);
    std::vector<Prediction> predictions;
    score_each(sequences, vocabulary_, runner, [&](std::span<const float> logits) {
      predictions.push_back(fill_masks(prompts[predictions.size()], logits));
    });
    return predictions;
  }

 private:
  Prediction fill_masks(const Prompt& prompt, std::span<const float> logits) const {
    const int64_t count = deck().predict.top_k > 0 ? deck().predict.top_k : usual_fillers;
    std::vector<int32_t> filled = prompt.example.tokens;
    std::vector<std::string> lines;
    OrderedJson lists = OrderedJson::array();
    for (size_t i = 0; i < filled.size(); ++i) {
      if (prompt.example.labels[i] == no_label) continue;
      const auto fillers =
          likeliest(logits.subspan(lines.size() * vocabulary_, vocabulary_), count);
      filled[i] = fillers.front().token;
      std::vector<std::string> words;
      OrderedJson& objects = lists.emplace_back();
      for (const auto& [token, probability] : fillers) {
        words.push_back(fmt::format("{} ({:.3f})", spelling(token), probability));
        objects.push_back(
            {{"token", spelling(token)}, {"id", token}, {"probability", probability}});
      }
      lines.push_back(fmt::format("mask {}: {}", lines.size() + 1, fmt::join(words, ", ")));
    }
    const std::string text = tokenizer().readable(filled);
    return {
        fmt::format("{}\n{}", text, fmt::join(lines, "\n")),
        json_line({{"prompt", prompt_text(prompt.record)}, {"text", text}, {"fillers", lists}})};
  }

  // Of the tokens that are picked, 80% become the mask, 10% any token, and 10% stay.
  Example labelled(const Drawn& drawn) const override {
    Example example = drawn.example;
    if (!example.labels.empty()) return example;
    const int32_t mask = mask_id();
    example.labels.assign(example.tokens.size(), no_label);
    for (size_t i = 0; i < example.tokens.size(); ++i) {
      int32_t& token = example.tokens[i];
      const uint64_t bits = drawn.choice(i);
      if (to_unit(bits) >= options_.rate || is_special(token, drawn.example)) continue;
      example.labels[i] = token;
      const double fate = to_unit(draw(bits, 0));
      if (fate < 0.9) token = fate < 0.8 ? mask : static_cast<int32_t>(draw(bits, 1) % vocabulary_);
    }
    return example;
  }

  int32_t mask_id() const {
    if (options_.mask_id) return static_cast<int32_t>(*options_.mask_id);
    if (!setup().has_tokenizer) return usual_specials_.back();  // as the first edition guessed
    return tokenizer().token(TokenRole::mask, "task masked_lm");
  }

  // A mask other than the usual one shows another vocabulary. Its rows show what wraps them.
  bool is_special(int32_t id, const Example& example) const {
    if (setup().has_tokenizer) return tokenizer().is_special(id);
    if (mask_id() == usual_specials_.back() || deck().keeps_first_edition()) {
      return std::ranges::count(usual_specials_, id) > 0;
    }
    return id == mask_id() || id == example.tokens.front() || id == example.tokens.back();
  }

  std::string spelling(int32_t id) const {
    const std::string text = valid_utf8(tokenizer().decode({&id, 1}));
    return text.size() > 1 && text.front() == ' ' ? text.substr(1) : text;
  }

  const MaskedLmOptions& options_ = deck().options<MaskedLmOptions>();
  int64_t vocabulary_;
  std::vector<int32_t> usual_specials_;
};

// The exported tokenizer must then serve transformers' fill-mask too.
void add_mask_token(const Deck& deck, Tokenizer& tokenizer) {
  if (!deck.options<MaskedLmOptions>().mask_id && !tokenizer.find_token(TokenRole::mask))
    tokenizer.give_role(TokenRole::mask, tokenizer.add_token(added_mask));
  const std::optional<int32_t> closing = tokenizer.find_token(TokenRole::sep);
  if (closing && tokenizer.opening_tokens().empty() && !deck.keeps_first_edition()) {
    tokenizer.wrap_texts(tokenizer.find_token(TokenRole::cls).value_or(*closing), *closing);
  }
}

}  // namespace

TaskKind masked_lm_task() {
  return {.section = task_section<MaskedLmOptions>("masked_lm"),
          .make = make_task<MaskedLm>,
          .usual_model = "bert",
          .add_tokens = add_mask_token,
          .adds_only_words = true,
          .unused_keys = {"predict.sample", "predict.temperature", "predict.top_p"},
          .purpose = "BERT, RoBERTa or XLM-R learns to fill in hidden words",
          .sample = R"(plain text, or JSON lines of {"text": "..."})",
          .starter = {{"model.from", "google-bert/bert-base-uncased"}, {"data.max_length", "256"}}};
}

}  // namespace lockstep
