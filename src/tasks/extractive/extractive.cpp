// Summarising a document by choosing some of its sentences.
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "files/json.h"
#include "metrics/rouge.h"
#include "tasks/encoder_task.h"
#include "tasks/extractive/documents.h"

namespace lockstep {
namespace {

struct ExtractiveOptions {
  int64_t sentences{};

  std::vector<DeckKey> keys() {
    return {{"extractive.sentences", &sentences, rules::between(1, 1e6), "3",
             "The most sentences in a summary"}};
  }
};

class Extractive final : public EncoderTask {
 public:
  using EncoderTask::EncoderTask;

  std::vector<Format> formats() const override { return layout().formats(); }
  std::string recipe() const override {
    return Task::recipe() + (model().sizes().types > 1 ? "" : " of one type");
  }
  bool has_new_rows() const override { return true; }

  RowLimits::Need need() const override {
    if (deck().keeps_first_edition()) return {};
    return {"a positive label, 1, within data.max_length",
            [](const Example& example) { return std::ranges::count(example.labels, 1) > 0; }};
  }

  int64_t count_targets(const Example& example) const override {
    if (example.labels.size() != example.tokens.size()) {
      throw InputError("task extractive needs labels: 0 or 1 at each sentence's first token");
    }
    if (const auto odd =
            std::ranges::find_if(example.labels, [](int32_t label) { return label > 1; });
        odd != example.labels.end()) {
      throw InputError("it has the label {}, but a sentence's is 0 or 1", *odd);
    }
    return count_labels(example);
  }

  Example synthetic_example(const RandomTokens& random) const override {
    constexpr size_t sentence_length = 32;
    Example example = Task::synthetic_example(random);
    example.labels.assign(example.tokens.size(), no_label);
    for (size_t i = 0; i < example.tokens.size(); i += sentence_length) {
      example.labels[i] = example.tokens[i] % 2;
    }
    return example;
  }

  void reserve(Sizes& capacity, Mode /*mode*/) const override {
    capacity[extents::predictions] = capacity[extents::tokens];
  }

  void build(Graph& graph) const override {
    const Head head = labelled_classes(graph);
    if (graph.mode() == Mode::generating) return;
    ops::pointwise_loss(
        graph, "the output head", kernels::PointwiseLoss::Kind::binary_cross_entropy, head.features,
        head.classifier, graph.input("labels", extents::targets), {}, graph.total(loss_total));
  }

  std::vector<std::string> metrics() const override {
    return {"accuracy", "f1", "rouge1", "rouge2", "rougeL", "rougeLsum"};
  }

  void score(const Evaluated& done, Runner& runner, Tally& tally) const override {
    const std::vector<float> scores = runner.scores("logits", 1);
    auto score = scores.begin();
    for (const Drawn& drawn : done.examples) {
      const Example& document = drawn.example;
      const auto first = score;
      for (const int32_t label : document.labels) {
        if (label == no_label) continue;
        const int32_t guess = *score++ > 0 ? 1 : 0;
        tally["accuracy"].add(guess == label ? 1 : 0);
        tally["f1"].add(2 * guess * label, guess + label);
      }
      const std::vector<std::string>& references = document.texts.of(reference_column);
      if (!references.empty()) add_rouge(summary_of(document, {first, score}), references, tally);
    }
  }

  Example read_prompt(const Record& record) const override {
    std::vector<std::string> sentences = sentences_of(record);
    if (sentences.empty()) record.fail("it has no sentences");
    Example prompt = layout().lay_out_rows(std::move(sentences));
    check_prompt(record, prompt.tokens, std::ssize(prompt.tokens));
    return prompt;
  }

  std::vector<Prediction> predict(std::span<const Prompt> prompts, Runner& runner) const override {
    const auto scores = score_rows(prompts, 1, runner);
    std::vector<Prediction> predictions;
    for (size_t i = 0; i < prompts.size(); ++i)
      predictions.push_back(summarise(prompts[i], scores[i]));
    return predictions;
  }

 private:
  Prediction summarise(const Prompt& prompt, const std::vector<float>& scores) const {
    const std::string text = fmt::to_string(fmt::join(summary_of(prompt.example, scores), "\n"));
    OrderedJson logits = OrderedJson::array();
    for (const float score : scores) logits.push_back(with_own_digits(score));
    return {text,
            json_line(
                {{"text", text}, {"chosen", choose(prompt.example, scores)}, {"logits", logits}})};
  }

  int most_sentences() const {
    return static_cast<int>(deck().options<ExtractiveOptions>().sentences);
  }

  DocumentLayout layout() const {
    return {tokenizer(),
            opening(),
            closing(),
            setup().max_length,
            model().sizes().types > 1,
            most_sentences(),
            deck().keeps_first_edition()};
  }

  std::vector<size_t> choose(const Example& document, std::span<const float> scores) const {
    const Sentences sentences = document.texts.of(sentence_column);
    const size_t scored = std::min(scores.size(), sentences.size());
    return pick_with_trigram_blocking(sentences, scores.first(scored), most_sentences());
  }

  std::vector<std::string> summary_of(const Example& document,
                                      std::span<const float> scores) const {
    std::vector<std::string> summary;
    for (const size_t place : choose(document, scores))
      summary.push_back(document.texts.of(sentence_column)[place]);
    return summary;
  }
};

}  // namespace

TaskKind extractive_task() {
  return {
      .section = task_section<ExtractiveOptions>("extractive"),
      .make = make_task<Extractive>,
      .usual_model = "bert",
      .head = HeadKind::scores,
      .columns = {sentence_column, reference_column},
      .unused_keys = {"predict.sample", "predict.temperature", "predict.top_k", "predict.top_p"},
      .purpose = "BERT or RoBERTa learns to choose the sentences of a summary",
      .sample = R"(JSON lines of {"source": ["A sentence.", "Another."], "target": "A summary."})",
      .starter = {{"model.from", "google-bert/bert-base-uncased"}, {"optimizer.lr", "2.0e-5"}}};
}

}  // namespace lockstep
