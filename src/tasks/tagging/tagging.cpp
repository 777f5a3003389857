// Giving each word of a sentence a tag, which its first token stands for.
#include <algorithm>
#include <mutex>

#include "core/log.h"
#include "files/json.h"
#include "metrics/entities.h"
#include "tasks/class_scores.h"
#include "tasks/encoder_task.h"
#include "tasks/tagging/records.h"

namespace lockstep {
namespace {

using Words = std::vector<std::string>;

// For the metrics: all of a sentence that its row does not hold whole.
constexpr Column sentence_words{.name = "tagged_word", .inspected = false};
constexpr Column sentence_tags{.name = "word_tag", .inspected = false};

void add_entities(const Words& right_tags, const Words& guessed_tags, Tally& tally) {
  const std::vector<Entity> right = entities_in(right_tags), guessed = entities_in(guessed_tags);
  for (const Entity& one : right) {
    add_match(tally, one.type, true, std::ranges::count(guessed, one) > 0);
  }
  for (const Entity& one : guessed) {
    if (std::ranges::count(right, one) == 0) add_match(tally, one.type, false, true);
  }
}

class Tagging final : public EncoderTask {
 public:
  using EncoderTask::EncoderTask;

  std::vector<Format> formats() const override {
    std::vector<Format> formats = tagged_formats();
    for (Format& format : formats) {
      format.convert = [this, room = room_for(1)](const Record& record, Yield& yield) {
        convert(tagged_words_in(record, options_), room, yield);
      };
      if (!format.recognises_prompt) continue;
      format.recognises_prompt = [this, usual = format.recognises_prompt](const Record& lines) {
        return usual(lines) || has_only_tags_of(labels_, lines, options_);
      };
    }
    return formats;
  }

  int64_t count_targets(const Example& example) const override {
    const Words tags = tags_of(example);
    if (example.labels.empty()) throw InputError("it needs labels, at each word's first token");
    if (std::ssize(tags) != count_labels(example)) {
      throw InputError("it has {} words, but {} tags", count_labels(example), tags.size());
    }
    const Words &words = example.texts.of(sentence_words), &all = example.texts.of(sentence_tags);
    if (words.size() != all.size()) {
      throw InputError("it has {} tagged_words, but {} word_tags", words.size(), all.size());
    }
    for (const std::string& tag : tags) labels_.number_of(tag);
    for (const std::string& tag : all) labels_.number_of(tag);
    return std::ssize(tags);
  }

  Example synthetic_example(const RandomTokens& random) const override {
    Example example = Task::synthetic_example(random);
    example.labels.resize(example.tokens.size());
    for (const int32_t token : example.tokens) {
      example.texts[tag_column.name].push_back(labels_.names()[token % labels_.size()]);
    }
    return example;
  }

  void reserve(Sizes& capacity, Mode /*mode*/) const override {
    capacity[extents::predictions] = capacity[extents::tokens];
    capacity[extents::context] = 0;  // a decoder reads each text once
  }

  void build(Graph& graph) const override {
    const Head head = labelled_classes(graph);
    if (graph.mode() != Mode::generating) score_words(graph, head);
  }

  std::vector<std::string> metrics() const override {
    return {"accuracy", "f1", "precision", "recall"};
  }

  bool generates_to_score() const override { return true; }

  // A sentence whose row lacks some words runs again, as in `predict`.
  void score(const Evaluated& done, Runner& runner, Tally& tally) const override {
    const std::vector<float> all = runner.scores("logits", labels_.size());
    std::span<const float> rest = all;
    std::vector<Prompt> again;
    std::vector<const Words*> their_tags;
    for (const Drawn& drawn : done.examples) {
      const Example& example = drawn.example;
      const Words& words = example.texts.of(sentence_words);
      if (words.empty()) {
        score_sentence(tags_of(example), rest, tally);
      } else {
        again.push_back({Record::of_text("", ""), rows_of(words)});
        their_tags.push_back(&example.texts.of(sentence_tags));
      }
      rest = rest.subspan(count_labels(example) * labels_.size());
    }
    const auto logits = score_rows(again, labels_.size(), runner);
    for (size_t i = 0; i < again.size(); ++i) score_sentence(*their_tags[i], logits[i], tally);
  }

  Scores conclude(const Tally& tally) const override {
    const ClassScores classes(tally);
    Scores scores{
        {{"accuracy", tally.of("accuracy").value()}},
        {classes.table(has_entities_ ? "entity" : "tag"), confusion_table(tally, labels_.names())}};
    if (!has_entities_) {
      log::warn_once(
          "the tags mark no entities, as B-NAME and I-NAME would, so there is no f1; "
          "model.config.id2label can name tags that are numbers");
      return scores;
    }
    const ClassCounts total = classes.total();
    scores.metrics.insert({{"f1", total.f1()},
                           {"precision", Ratio{total.both, total.guessed}.value()},
                           {"recall", Ratio{total.both, total.right}.value()}});
    return scores;
  }

  Example read_prompt(const Record& record) const override {
    Example prompt = rows_of(words_of_prompt(record, options_));
    check_prompt(record, prompt.tokens, std::ssize(prompt.tokens));
    return prompt;
  }

  std::vector<Prediction> predict(std::span<const Prompt> prompts, Runner& runner) const override {
    const auto logits = score_rows(prompts, labels_.size(), runner);
    std::vector<Prediction> predictions;
    for (size_t i = 0; i < prompts.size(); ++i) {
      predictions.push_back(describe(words_of_prompt(prompts[i].record, options_), logits[i]));
    }
    return predictions;
  }

 private:
  Example labelled(const Drawn& drawn) const override {
    const Words tags = tags_of(drawn.example);
    Example example = drawn.example.slice(0, std::ssize(drawn.example.tokens));
    auto tag = tags.begin();
    for (int32_t& label : example.labels) {
      if (label != no_label) label = labels_.number_of(*tag++);
    }
    return example;
  }

  // A long sentence takes several rows, so that every word gets a tag.
  Example rows_of(const Words& words) const {
    const int64_t room = room_for(1);
    Example prompt, text;
    const auto end_row = [&] {
      const Example row = wrapped({&text, 1});
      std::ranges::copy(row.tokens, std::back_inserter(prompt.tokens));
      std::ranges::copy(row.labels, std::back_inserter(prompt.labels));
      prompt.row_lengths.push_back(static_cast<int32_t>(row.tokens.size()));
      text = {};
    };
    for (const std::string& word : words) {
      std::vector<int32_t> ids = encode(word);
      if (ids.empty()) ids = {tokenizer().unknown_token().value_or(closing())};
      ids.resize(std::min(std::ssize(ids), room));
      if (std::ssize(text.tokens) + std::ssize(ids) > room) end_row();
      add_word(ids, text);
    }
    if (!text.tokens.empty()) end_row();
    return prompt;
  }

  void score_sentence(const Words& tags, std::span<const float> logits, Tally& tally) const {
    Words right, guessed;
    for (const std::string& tag : tags) {
      const int32_t own = labels_.number_of(tag);
      const int32_t best = Guess(logits.first(labels_.size())).best;
      logits = logits.subspan(labels_.size());
      tally["accuracy"].add(own == best ? 1 : 0);
      add_confusion(tally, own, best);
      right.push_back(labels_.names()[own]);
      guessed.push_back(labels_.names()[best]);
      if (has_entities_) continue;
      add_match(tally, right.back(), true, own == best);
      add_match(tally, guessed.back(), false, own != best);
    }
    if (has_entities_) add_entities(right, guessed, tally);
  }

  static void add_word(const std::vector<int32_t>& ids, Example& text) {
    text.tokens.insert(text.tokens.end(), ids.begin(), ids.end());
    text.labels.push_back(0);
    text.labels.resize(text.tokens.size(), no_label);
  }

  // A tokenizer such as RoBERTa's knows a word's start only by a space.
  std::vector<int32_t> encode(const std::string& word) const {
    std::call_once(tried_spacing_, [&] {
      std::vector<int32_t> twice = tokenizer().encode("a");
      std::ranges::copy(std::vector(twice), std::back_inserter(twice));
      needs_space_ = tokenizer().decode(twice) == "aa";
    });
    const bool adds_space = needs_space_ && !word.empty() && !word.starts_with(' ');
    return tokenizer().encode(adds_space ? " " + word : word);
  }

  // As in transformers, a word without any token has no part in the loss.
  void convert(const TaggedWords& sentence, int64_t room, Yield& yield) const {
    if (sentence.words.empty()) return;
    Example text;
    Words tags;
    bool is_cut = false;
    for (size_t i = 0; i < sentence.words.size(); ++i) {
      labels_.number_of(sentence.tags[i]);
      std::vector<int32_t> ids = encode(sentence.words[i]);
      const int64_t left = room - std::ssize(text.tokens);
      is_cut |= std::ssize(ids) > left;
      ids.resize(std::min(std::ssize(ids), left));
      if (ids.empty()) continue;
      add_word(ids, text);
      tags.push_back(sentence.tags[i]);
    }
    if (tags.empty()) return yield.drop("none of its words has a token");
    Example example = wrapped({&text, 1});
    if (is_cut || tags.size() < sentence.tags.size()) {
      example.texts[sentence_words.name] = sentence.words;
      example.texts[sentence_tags.name] = sentence.tags;
    }
    example.texts[tag_column.name] = std::move(tags);
    yield.add(std::move(example), is_cut);
  }

  Prediction describe(const Words& words, std::span<const float> logits) const {
    Words tags;
    std::string text;
    OrderedJson probabilities = OrderedJson::array(), entities = OrderedJson::array();
    for (size_t i = 0; i < words.size(); ++i) {
      const Guess guess(logits.subspan(i * labels_.size(), labels_.size()));
      tags.push_back(labels_.names()[guess.best]);
      probabilities.push_back(with_own_digits(guess.probabilities[guess.best]));
      text += fmt::format("{}{}\t{}", i > 0 ? "\n" : "", words[i], tags.back());
    }
    OrderedJson json{{"tokens", words}, {"tags", tags}, {"probabilities", probabilities}};
    if (!has_entities_) return {text, json_line(json)};
    for (const auto& [type, first, end] : entities_in(tags)) {
      entities.push_back({{"type", type}, {"start", first}, {"end", end}});
    }
    json["entities"] = entities;
    return {text, json_line(json)};
  }

  const TaggingOptions& options_ = deck().options<TaggingOptions>();
  const LabelSet& labels_ = setup().labels;
  bool has_entities_ = std::ranges::all_of(labels_.names(), marks_entities);
  mutable std::once_flag tried_spacing_;
  mutable bool needs_space_ = false;
};

}  // namespace

TaskKind tagging_task() {
  return {
      .section = task_section<TaggingOptions>("tagging"),
      .make = make_task<Tagging>,
      .usual_model = "bert",
      .head = HeadKind::token_labels,
      .survey_labels = survey_tags,
      .columns = {tag_column, sentence_words, sentence_tags},
      .unused_keys = {"predict.sample", "predict.temperature", "predict.top_k", "predict.top_p"},
      .purpose = "An encoder learns to tag each word, as with named entities",
      .sample = R"(CoNLL columns, or JSON lines of {"tokens": ["Oslo"], "tags": ["B-LOC"]})",
      .starter = {{"model.from", "google-bert/bert-base-cased"}, {"batch.size", "16"}}};
}

}  // namespace lockstep
