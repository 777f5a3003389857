// Turning one text into another, as in translating and summarising. An example is two rows: its
// source, and its target.
#include <fmt/ranges.h>

#include <algorithm>

#include "core/log.h"
#include "core/strings.h"
#include "files/json.h"
#include "files/utf8.h"
#include "metrics/bleu.h"
#include "metrics/exact_match.h"
#include "tasks/answering.h"

namespace lockstep {
namespace {

// The beams that an evaluation runs together. Their cache is planned for the longest target.
constexpr int64_t beams_in_evaluation = 32;
constexpr size_t shown_source_bytes = 600;

struct Seq2seqOptions {
  std::string prefix;
  std::optional<int64_t> target_length;

  std::vector<DeckKey> keys() {
    return {{"seq2seq.prefix", &prefix, rules::verbatim, "null",
             "Goes before each source, as T5's `summarize: ` does"},
            {"seq2seq.target_length", &target_length, rules::between(2, 1e6), "null",
             "The most tokens in a target, with its end token; by default `data.max_length`"}};
  }
};

// A source may be a list of its sentences.
std::string source_in(const Field& field) {
  const bool is_listed = field.is_list() && field.structure().is_array() && !field.is_text();
  return is_listed ? fmt::to_string(fmt::join(field.texts(), " ")) : field.text();
}

std::vector<Field> cells_in_row(const Record& row, size_t least) {
  std::vector<Field> cells = row.items();
  if (cells.size() < least || cells.size() > 2)
    row.fail("expected two columns: a source and a target");
  return cells;
}

void add_bleu(const Bleu& bleu, Tally& tally) {
  for (int n = 0; n < Bleu::orders; ++n) {
    tally[fmt::format("{}-grams", n + 1)].add(bleu.matched.at(n), bleu.written.at(n));
  }
  tally["reference words"].add(bleu.reference_words);
}

Bleu bleu_in(const Tally& tally) {
  Bleu bleu{.reference_words = tally.of("reference words").sum};
  for (int n = 0; n < Bleu::orders; ++n) {
    const Ratio ngrams = tally.of(fmt::format("{}-grams", n + 1));
    bleu.matched.at(n) = ngrams.sum;
    bleu.written.at(n) = ngrams.count;
  }
  return bleu;
}

class Seq2seq final : public AnsweringTask {
 public:
  explicit Seq2seq(const TaskSetup& setup)
      : AnsweringTask(setup), target_length_(options_.target_length.value_or(setup.max_length)) {
    if (target_length_ <= setup.max_length) return;
    throw InputError("{}: {} is more than data.max_length, {}",
                     deck().where("seq2seq.target_length"), target_length_, setup.max_length);
  }

  std::vector<Format> formats() const override {
    return {
        {.name = "pairs",
         .sample = R"({"source": "...", "target": "..."})",
         .recognises = [](const Record& record) { return record["source"].exists(); },
         .convert = [this](const Record& record,
                           Yield& yield) { convert(record["source"], record["target"], yield); },
         .fields = {"source", "target"}},
        {.name = "tsv",
         .sample = "a source, a tab, and its target",
         .framing = Framing::row,
         .recognises = [](const Record& record) { return record.items().size() == 2; },
         .convert =
             [this](const Record& record, Yield& yield) {
               const std::vector<Field> cells = cells_in_row(record, 2);
               convert(cells[0], cells[1], yield);
             },
         .fields = {"source", "target"},
         .recognises_prompt =
             [](const Record& row) {
               return row.items().size() == 2 && !is_blank(row.items()[0].text());
             },
         .as_prompt =
             [](const Record& row) {
               return Record::of_text(row.where(), cells_in_row(row, 1)[0].text());
             },
         .headings = {{"source", "src", "input", "document", "article", "text"},
                      {"target", "tgt", "output", "summary", "highlights"}}}};
  }

  bool pairs_rows() const override { return true; }
  int64_t sequences_per_example() const override { return 2; }

  int64_t count_targets(const Example& example) const override {
    if (example.row_lengths.size() != 2 || std::ranges::min(example.row_lengths) == 0) {
      throw InputError("it must be a group of two rows: a source, and its target");
    }
    if (example.row_lengths[1] <= target_length_) return example.row_lengths[1];
    throw InputError("its target has {} tokens, but seq2seq.target_length is {}",
                     example.row_lengths[1], target_length_);
  }

  Example synthetic_example(const RandomTokens& random) const override {
    return {.tokens = random(setup().max_length + target_length_),
            .row_lengths = {static_cast<int32_t>(setup().max_length),
                            static_cast<int32_t>(target_length_)}};
  }

  void reserve(Sizes& capacity, Mode mode) const override {
    const int64_t examples = (capacity[extents::boundaries] - 1) / 2;
    const bool predicts = mode == Mode::generating;
    capacity[extents::longest_source] = capacity[extents::longest];
    capacity[extents::longest_answer] = predicts ? 1 : target_length_;
    capacity[extents::answer_tokens] =
        predicts ? 0 : std::min(capacity[extents::tokens], examples * target_length_);
    const GenerationRequest asked = predicts || deck().validates() ? request() : request_for(1, {});
    const int64_t most = predicts ? examples : ceil_div(beams_in_evaluation, asked.rules.num_beams);
    reserve_answers(capacity, std::min(examples, most), asked);
  }

  std::vector<std::string> metrics() const override {
    return {"rouge1", "rouge2", "rougeL", "rougeLsum", "bleu", "exact_match"};
  }

  void score(const Evaluated& done, Runner& runner, Tally& tally) const override {
    const auto answers = answer(done, request(), runner);
    for (size_t i = 0; i < answers.size(); ++i) {
      const Drawn& drawn = done.examples[i];
      const std::string text = spelled(answers[i]);
      std::vector<std::string> references = drawn.example.texts.of(reference_column);
      if (references.empty()) references = {spelled(answer_of(drawn))};
      add_rouge(trimmed_parts(text, "\n", white_space), references, tally);
      add_bleu(Bleu::of(text, references), tally);
      tally["exact_match"].add(exact_match(text, references) ? 1 : 0);
      if (drawn.number >= Tally::most_samples) continue;
      std::string source = spelled(source_of(drawn.example).tokens);
      if (source.size() > shown_source_bytes) {
        source.resize(valid_utf8_length(source.substr(0, shown_source_bytes)));
        source += " ...";
      }
      tally.samples[drawn.number] = {source, references[0], text};
    }
  }

  Scores conclude(const Tally& tally) const override {
    Scores scores = Task::conclude(tally);
    scores.metrics["bleu"] = bleu_in(tally).score();
    ScoreTable& table =
        scores.tables.emplace_back(ScoreTable{"Samples", {"source", "target", "output"}});
    for (const auto& [example, row] : tally.samples) table.rows.push_back(row);
    return scores;
  }

  Example read_prompt(const Record& record) const override {
    Example prompt;
    if (add_row(options_.prefix + source_of_prompt(record), setup().max_length, prompt) > 0) {
      log::warn_once(fmt::format(
          "sources are cut to data.max_length, {} tokens, as in training; with --input, cut_tokens "
          "counts what each record loses",
          setup().max_length));
    }
    check_prompt(record, prompt.tokens, setup().max_length);
    return prompt;
  }

  std::vector<Prediction> predict(std::span<const Prompt> prompts, Runner& runner) const override {
    std::vector<Prediction> predictions;
    for (const std::vector<int32_t>& ids : answer(prompts, request(), runner)) {
      const Prompt& prompt = prompts[predictions.size()];
      const std::string source = source_of_prompt(prompt.record), text = spelled(ids);
      OrderedJson json{{"source", source}, {"text", text}};
      Example again;
      if (const int64_t lost = add_row(options_.prefix + source, setup().max_length, again))
        json["cut_tokens"] = lost;
      predictions.push_back({text, json_line(json)});
    }
    return predictions;
  }

 private:
  Example source_of(const Example& example) const override {
    const int32_t length = example.row_lengths[0];
    return {.tokens = {example.tokens.begin(), example.tokens.begin() + length},
            .row_lengths = {length}};
  }
  std::span<const int32_t> answer_of(const Drawn& drawn) const override {
    return std::span(drawn.example.tokens).subspan(drawn.example.row_lengths[0]);
  }

  static std::string source_of_prompt(const Record& record) {
    return record.is_text() || !record["source"].exists() ? prompt_text(record)
                                                          : source_in(record["source"]);
  }

  // As long as a target, unless the deck sets another limit.
  GenerationRequest request() const {
    const bool is_limited = deck().states("predict.max_tokens");
    return request_for(is_limited ? deck().predict.max_tokens : target_length_,
                       decoding_rules({model().end_token()}));
  }

  // Without a tokenizer, each id is a word.
  std::string spelled(std::span<const int32_t> ids) const {
    if (setup().has_tokenizer) return tokenizer().readable(ids);
    if (!ids.empty() && ids.back() == model().end_token()) ids = ids.first(ids.size() - 1);
    return fmt::to_string(fmt::join(ids, " "));
  }

  // Gives the number of tokens that are lost.
  int64_t add_row(const std::string& text, int64_t most, Example& example) const {
    const std::vector<int32_t> ids = tokenizer().encode(text);
    const int64_t kept = std::min(std::ssize(ids), most - 1);
    example.tokens.insert(example.tokens.end(), ids.begin(), ids.begin() + kept);
    example.tokens.push_back(model().end_token());
    example.row_lengths.push_back(static_cast<int32_t>(kept + 1));
    return std::ssize(ids) - kept;
  }

  // Of several targets the first is learnt, and all count in the metrics.
  void convert(const Field& source, const Field& target, Yield& yield) const {
    const std::string text = source_in(source);
    const std::vector<std::string> targets =
        target.is_list() ? target.texts() : std::vector{target.text()};
    if (is_blank(text)) return yield.drop("its source is empty");
    if (targets.empty() || is_blank(targets[0])) return yield.drop("its target is empty");
    Example example;
    int64_t lost = add_row(options_.prefix + text, setup().max_length, example);
    lost += add_row(targets[0], target_length_, example);
    example.texts[reference_column.name] = targets;
    yield.add(std::move(example), lost > 0);
  }

  const Seq2seqOptions& options_ = deck().options<Seq2seqOptions>();
  int64_t target_length_;
};

}  // namespace

TaskKind seq2seq_task() {
  return {.section = task_section<Seq2seqOptions>("seq2seq"),
          .make = make_task<Seq2seq>,
          .usual_model = "t5",
          .adds_only_words = true,
          .columns = {reference_column},
          .searches_beams = true,
          .purpose = "T5 learns to turn one text into another",
          .sample = R"(JSON lines of {"source": "...", "target": "..."}, or two columns of TSV)",
          .starter = {{"model.from", "google/flan-t5-small"},
                      {"seq2seq.target_length", "128"},
                      {"optimizer.lr", "3.0e-4"}}};
}

}  // namespace lockstep
