// Giving a text, or a pair of texts, one label, several, or a score.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/log.h"
#include "files/json.h"
#include "files/quantities.h"
#include "files/utf8.h"
#include "tasks/class_scores.h"
#include "tasks/classification/records.h"
#include "tasks/label_task.h"

namespace lockstep {
namespace {

constexpr const char* wanted_input = "wanted scores";
constexpr size_t most_scores_shown = 100;

// transformers' truncation `longest_first`. Gives the number of tokens that are lost.
int64_t cut_to(int64_t room, std::vector<Example>& texts) {
  const auto length = [](const Example& text) { return std::ssize(text.tokens); };
  const bool first_is_shorter = texts.size() == 2 && length(texts[0]) <= length(texts[1]);
  Example none;
  Example& longer = first_is_shorter ? texts[1] : texts[0];
  Example& shorter = first_is_shorter ? texts[0] : texts.size() == 2 ? texts[1] : none;
  const int64_t lost = length(longer) + length(shorter) - room;
  if (lost <= 0) return 0;
  shorter.tokens.resize(std::min(length(shorter), room / 2));
  longer.tokens.resize(room - length(shorter));
  return lost;
}

void add_to_correlation(double guess, double right, Tally& tally) {
  tally["x"].add(guess);
  tally["y"].add(right);
  tally["xx"].add(guess * guess);
  tally["xy"].add(guess * right);
  tally["yy"].add(right * right);
}

double correlation(const Tally& tally) {
  const auto mean = [&](const char* name) { return tally.of(name).value(); };
  const double x = mean("x"), y = mean("y");
  return Ratio{mean("xy") - x * y, std::sqrt((mean("xx") - x * x) * (mean("yy") - y * y))}.value();
}

class Classification final : public LabelTask {
 public:
  explicit Classification(const TaskSetup& setup)
      : Classification(setup, setup.model_as<Backbone>("an encoder or a left-to-right model")) {}

  std::vector<Format> formats() const override {
    Format format = labelled_text_format(deck());
    room_for(1);
    format.convert = [this](const Record& record, Yield& yield) {
      int64_t lost = 0;
      Example example = encode(texts_in(record), lost);
      example.texts[tag_column.name] = labels_in(record, deck());
      wanted_scores(example);
      if (example.tokens.empty()) return yield.drop("its text has no tokens");
      yield.add(std::move(example), lost > 0);
    };
    return {format};
  }

  int64_t count_targets(const Example& example) const override {
    if (example.tokens.empty()) throw InputError("it has no tokens");
    wanted_scores(example);
    return 1;
  }

  Example synthetic_example(const RandomTokens& random) const override {
    Example example = Task::synthetic_example(random);
    const std::string& name = labels_.names()[example.tokens[0] % labels_.size()];
    example.texts[tag_column.name] = {is(Problem::regression) ? "1" : name};
    return example;
  }

  void reserve(Sizes& capacity, Mode /*mode*/) const override {
    capacity[extents::targets] = capacity[extents::predictions];
    capacity[extents::context] = 0;  // a decoder reads each text once
  }

  void build(Graph& graph) const override {
    using enum kernels::PointwiseLoss::Kind;
    const Head head = labelled_classes(graph);
    if (graph.mode() == Mode::generating) return;
    if (is(Problem::single_label)) return score_words(graph, head);
    ops::pointwise_loss(
        graph, "the output head", is(Problem::regression) ? squared_error : binary_cross_entropy,
        head.features, head.classifier, graph.input("labels", extents::targets),
        graph.real_input(wanted_input, extents::targets, labels_.size()), graph.total(loss_total));
  }

  Feed pack(std::span<const Drawn> examples) const override {
    Feed feed = LabelTask::pack(examples);
    if (is(Problem::single_label)) return feed;
    for (const Drawn& drawn : examples) {
      for (const float score : wanted_scores(drawn.example)) feed.add_real(wanted_input, score);
    }
    return feed;
  }

  std::vector<std::string> metrics() const override {
    if (is(Problem::regression)) return {"pearson"};
    if (is(Problem::multi_label)) return {"accuracy", "f1", "macro_f1"};
    return {"accuracy", "f1", "macro_f1", "matthews"};
  }

  void score(const Evaluated& done, Runner& runner, Tally& tally) const override {
    const std::vector<float> all = runner.scores("logits", labels_.size());
    for (size_t i = 0; i < done.examples.size(); ++i) {
      const auto logits = std::span(all).subspan(i * labels_.size(), labels_.size());
      const std::vector<float> wanted = wanted_scores(done.examples[i].example);
      if (is(Problem::regression)) {
        add_to_correlation(logits[0], wanted[0], tally);
        continue;
      }
      const int32_t best = Guess(logits).best;
      bool is_right = true;
      for (int32_t c = 0; c < labels_.size(); ++c) {
        const bool applies = wanted[c] == 1;
        const bool is_guessed = is(Problem::single_label) ? c == best : logits[c] > 0;
        add_match(tally, labels_.names()[c], applies, is_guessed);
        if (applies && is(Problem::single_label)) add_confusion(tally, c, best);
        is_right &= applies == is_guessed;
      }
      tally["accuracy"].add(is_right ? 1 : 0);
    }
  }

  Scores conclude(const Tally& tally) const override {
    if (is(Problem::regression)) return {{{"pearson", correlation(tally)}}};
    ClassScores classes(tally);
    Scores scores{{{"accuracy", tally.of("accuracy").value()}, {"macro_f1", classes.macro_f1()}},
                  {classes.table("class")}};
    if (is(Problem::multi_label)) {
      scores.metrics["f1"] = classes.total().f1();
      // scikit-learn counts every column here, even one that never occurs.
      scores.metrics["macro_f1"] *=
          static_cast<double>(classes.size()) / static_cast<double>(labels_.size());
      return scores;
    }
    scores.metrics["matthews"] = classes.matthews();
    scores.metrics["f1"] =
        labels_.size() == 2 ? classes[labels_.names()[1]].f1() : classes.macro_f1();
    scores.tables.push_back(confusion_table(tally, labels_.names()));
    return scores;
  }

  Example read_prompt(const Record& record) const override {
    int64_t lost = 0;
    Example prompt = encode(texts_of_prompt(record), lost);
    if (prompt.tokens.empty()) record.fail("it has no tokens");
    if (lost > 0) {
      log::warn_once(fmt::format(
          "texts are cut to data.max_length, {} tokens, as in training; with --input, cut_tokens "
          "counts what each record loses",
          setup().max_length));
    }
    check_prompt(record, prompt.tokens, setup().max_length);
    return with_label(std::move(prompt), 0);
  }

  std::vector<Prediction> predict(std::span<const Prompt> prompts, Runner& runner) const override {
    std::vector<Example> rows;
    std::ranges::transform(prompts, std::back_inserter(rows), &Prompt::example);
    std::vector<Prediction> predictions;
    score_each(rows, labels_.size(), runner, [&](std::span<const float> logits) {
      predictions.push_back(describe(prompts[predictions.size()], logits));
    });
    return predictions;
  }

 private:
  Classification(const TaskSetup& setup, const Backbone& model)
      : LabelTask(setup, model), model_(model) {}

  bool is(Problem problem) const { return labels_.problem() == problem; }

  static std::vector<std::string> texts_of_prompt(const Record& record) {
    const bool is_bare = !record.is_text() && record["prompt"].exists() && !record["text"].exists();
    return is_bare ? std::vector{prompt_text(record)} : texts_in(record);
  }

  Example encode(const std::vector<std::string>& texts, int64_t& lost) const {
    std::vector<Example> parts;
    parts.reserve(texts.size());
    for (const std::string& text : texts) parts.push_back({tokenizer().encode(text)});
    lost = cut_to(room_for(parts.size()), parts);
    return wrapped(parts);
  }

  // For each class, 0 or 1, or else the score.
  std::vector<float> wanted_scores(const Example& example) const {
    const std::vector<std::string> tags = tags_of(example);
    if (!is(Problem::multi_label) && tags.size() != 1) {
      throw InputError("it has {} labels, but the model learns one for each text", tags.size());
    }
    if (is(Problem::regression)) {
      const std::optional<double> score = parse_number(tags[0]);
      if (score && std::abs(*score) < 1e15) return {static_cast<float>(*score)};
      throw InputError("its label {} is no score, as the others are", excerpt(tags[0]));
    }
    std::vector<float> scores(labels_.size());
    for (const std::string& tag : tags) scores[labels_.number_of(tag)] = 1;
    return scores;
  }

  Example with_label(Example example, int32_t label) const {
    example.labels.assign(example.tokens.size(), no_label);
    example.labels[model_.summary_token(example.tokens)] = label;
    return example;
  }

  Example labelled(const Drawn& drawn) const override {
    const Example& example = drawn.example;
    return with_label({.tokens = example.tokens, .type_ids = example.type_ids},
                      is(Problem::single_label) ? labels_.number_of(tags_of(example)[0]) : 0);
  }

  Prediction describe(const Prompt& prompt, std::span<const float> logits) const {
    const std::vector<std::string> texts = texts_of_prompt(prompt.record);
    OrderedJson json{{"text", texts[0]}};
    if (texts.size() == 2) json["text_pair"] = texts[1];
    const std::string text = is(Problem::regression)
                                 ? json_line(json["score"] = with_own_digits(logits[0]))
                                 : describe_classes(logits, json);
    int64_t lost = 0;
    if (std::ssize(prompt.example.tokens) == setup().max_length) encode(texts, lost);
    if (lost > 0) json["cut_tokens"] = lost;
    return {text, json_line(json)};
  }

  std::string describe_classes(std::span<const float> logits, OrderedJson& json) const {
    Guess guess(logits);
    std::vector<std::string> chosen;
    for (int32_t c = 0; c < labels_.size(); ++c) {
      if (is(Problem::multi_label)) guess.probabilities[c] = 1 / (1 + std::exp(-logits[c]));
      if (is(Problem::multi_label) ? logits[c] > 0 : c == guess.best)
        chosen.push_back(labels_.names()[c]);
    }
    json["label"] = is(Problem::multi_label) ? OrderedJson(chosen) : OrderedJson(chosen[0]);
    std::vector<int32_t> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](int32_t c) { return logits[c]; });
    order.resize(std::min(order.size(), most_scores_shown));
    for (const int32_t c : order) {
      json["probabilities"][labels_.names()[c]] = with_own_digits(guess.probabilities[c]);
    }
    return fmt::to_string(fmt::join(chosen, ", "));
  }

  const Backbone& model_;
  const LabelSet& labels_ = setup().labels;
};

}  // namespace

TaskKind classification_task() {
  return {
      .section = task_section<ClassificationOptions>("classification"),
      .make = make_task<Classification>,
      .usual_model = "bert",
      .head = HeadKind::sequence_labels,
      .survey_labels = survey_classes,
      .columns = {tag_column},
      .unused_keys = {"predict.sample", "predict.temperature", "predict.top_k", "predict.top_p"},
      .purpose = "A model learns to give a text, or a pair, one label, several, or a score",
      .sample = R"(CSV with the columns text and label, or JSON lines of the same)",
      .starter = {{"model.from", "google-bert/bert-base-uncased"},
                  {"batch.size", "32"},
                  {"optimizer.lr", "3.0e-5"}}};
}

}  // namespace lockstep
