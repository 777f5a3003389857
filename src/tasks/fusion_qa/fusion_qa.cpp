// Fusion-in-Decoder: Izacard and Grave, "Leveraging Passage Retrieval with Generative Models for
// Open Domain Question Answering", 2021. Passages are encoded apart, and the decoder sees them all.
#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "core/strings.h"
#include "data/records/spelled_list.h"
#include "files/json.h"
#include "files/utf8.h"
#include "metrics/exact_match.h"
#include "tasks/answering.h"
#include "tasks/packing.h"

namespace lockstep {
namespace {

// The right answers, each with its end token.
constexpr Column answer_column{"target", Column::Kind::ids, "passage"};

constexpr int64_t usual_answer_length = 50;

struct FusionQaOptions {
  int64_t passages{};
  int64_t answer_length{};

  std::vector<DeckKey> keys() {
    using namespace rules;
    return {
        {"fusion_qa.passages", &passages, between(1, 1e4), "100",
         "The most passages that a question keeps"},
        {"fusion_qa.answer_length", &answer_length, between(2, 1e6), "50",
         "The most tokens in an answer, with its end token"},
    };
  }
};

// In the file's order, or by falling score if they have one.
std::vector<Field> best_passages(const Field& list, size_t most) {
  std::vector<Field> passages = list.items();
  if (std::ranges::any_of(passages, [](const Field& each) { return each["score"].exists(); })) {
    std::vector<std::pair<double, Field>> scored;
    scored.reserve(passages.size());
    for (const Field& each : passages) scored.emplace_back(each["score"].number(), each);
    std::ranges::stable_sort(scored, std::greater{}, [](const auto& pair) { return pair.first; });
    std::ranges::transform(scored, passages.begin(), [](const auto& pair) { return pair.second; });
  }
  if (passages.size() > most)
    passages.erase(passages.begin() + std::ptrdiff_t(most), passages.end());
  return passages;
}

// A text is a question without passages, unless it is a record written out.
Record parsed_question(const Record& prompt) {
  const bool is_written_out = prompt.is_text() && prompt.text().starts_with('{');
  return is_written_out ? Record::of_json(prompt.where(), prompt.text()) : prompt;
}

class FusionQa final : public AnsweringTask {
 public:
  explicit FusionQa(const TaskSetup& setup)
      : AnsweringTask(setup), answer_length_(std::min(options_.answer_length, setup.max_length)) {}

  std::vector<Format> formats() const override {
    return {
        {.name = "fid",
         .sample =
             R"({"question": "...", "answers": ["..."], "ctxs": [{"title": "...", "text": "..."}]})",
         .recognises = [](const Record& record) { return record["question"].exists(); },
         .convert = [this](const Record& record, Yield& yield) { convert(record, yield); },
         .fields = {"question", "answers", "target", "ctxs", "id"}}};
  }
  bool has_new_rows() const override { return true; }

  int64_t count_targets(const Example& example) const override {
    if (std::ssize(example.row_lengths) > sequences_per_example()) {
      throw InputError("it has {} passages, but fusion_qa.passages is {}",
                       example.row_lengths.size(), sequences_per_example());
    }
    const auto& answers = example.ids.of(answer_column);
    if (answers.empty()) throw InputError("it has no answer");
    for (const std::vector<int32_t>& answer : answers) {
      if (std::ssize(answer) <= answer_length_) continue;
      throw InputError("an answer has {} tokens, but fusion_qa.answer_length is {}", answer.size(),
                       answer_length_);
    }
    return std::ssize(answers.front());
  }

  Example synthetic_example(const RandomTokens& random) const override {
    Example example{.tokens = random(options_.passages * setup().max_length)};
    example.row_lengths.assign(options_.passages, static_cast<int32_t>(setup().max_length));
    example.ids[answer_column.name] = {random(answer_length_)};
    return example;
  }

  int64_t sequences_per_example() const override { return options_.passages; }

  void reserve(Sizes& capacity, Mode mode) const override {
    const int64_t examples = (capacity[extents::boundaries] - 1) / sequences_per_example();
    capacity[extents::longest_source] = sequences_per_example() * capacity[extents::longest];
    capacity[extents::answer_tokens] = examples * answer_length_;
    capacity[extents::longest_answer] = answer_length_;
    reserve_answers(capacity, examples, mode == Mode::generating ? as_asked() : greedy());
  }

  std::vector<std::string> metrics() const override { return {"exact_match"}; }

  void score(const Evaluated& done, Runner& runner, Tally& tally) const override {
    const auto answers = answer(done, greedy(), runner);
    for (size_t i = 0; i < answers.size(); ++i) {
      tally["exact_match"].add(is_right(answers[i], done.examples[i].example) ? 1 : 0);
    }
  }

  Example read_prompt(const Record& given) const override {
    const Record record = parsed_question(given);
    Example prompt;
    if (read_passages(record, prompt) > 0) {
      if (!question_fits(record)) record.fail(long_question);
      log::warn_once(
          fmt::format("passages are cut to data.max_length, {} tokens, as in training; with "
                      "--input, cut_tokens counts what each record loses",
                      setup().max_length));
    }
    check_prompt(record, prompt.tokens, std::ssize(prompt.tokens));
    return prompt;
  }

  std::vector<Prediction> predict(std::span<const Prompt> prompts, Runner& runner) const override {
    std::vector<Prediction> predictions;
    for (const std::vector<int32_t>& ids : answer(prompts, as_asked(), runner)) {
      predictions.push_back(describe(prompts[predictions.size()], tokenizer().readable(ids)));
    }
    return predictions;
  }

 private:
  static constexpr const char* long_question = "its question leaves no room within data.max_length";

  std::span<const int32_t> answer_of(const Drawn& drawn) const override {
    const auto& answers = drawn.example.ids.of(answer_column);
    return answers[drawn.in_training ? drawn.choice(0) % answers.size() : 0];
  }

  Prediction describe(const Prompt& prompt, const std::string& answer) const {
    const Record record = parsed_question(prompt.record);
    OrderedJson json;
    if (!record.is_text() && record["id"].exists())
      json["id"] = OrderedJson::parse(record["id"].json());
    json["question"] = record.is_text() ? record.text() : record["question"].text();
    json["answer"] = answer;
    Example again;
    if (const int64_t cut = read_passages(record, again); cut > 0) json["cut_tokens"] = cut;
    return {answer, json_line(json)};
  }

  void convert(const Record& record, Yield& yield) const {
    Example example;
    bool cut = read_passages(record, example) > 0;
    const std::vector<std::string> taught = read_answers(record, example);
    if (cut && !deck().keeps_first_edition() && !question_fits(record))
      return yield.drop(long_question);
    std::string first_fault;
    for (const std::string& text : taught) {
      std::vector<int32_t> ids = tokenizer().encode(text);
      if (const std::string fault = fault_of(text, ids); !fault.empty()) {
        if (first_fault.empty()) first_fault = fault;
        continue;
      }
      cut |= std::ssize(ids) >= answer_length_;
      ids.resize(std::min(std::ssize(ids), answer_length_ - 1));
      ids.push_back(model().end_token());
      example.ids[answer_column.name].push_back(std::move(ids));
    }
    if (example.ids.empty()) return yield.drop(first_fault);
    yield.add(std::move(example), cut || !first_fault.empty());
  }

  // Why the model could never write this answer, if so. A length that the deck chose cuts instead.
  std::string fault_of(const std::string& answer, std::span<const int32_t> ids) const {
    if (deck().keeps_first_edition()) return "";
    const std::optional<int32_t> unknown = tokenizer().unknown_token();
    if (unknown && std::ranges::count(ids, *unknown) > 0) {
      return fmt::format(
          "its answer {} holds the unknown token {}; model.add_tokens can supply the characters",
          excerpt(answer), on_one_line(trimmed(tokenizer().decode({&*unknown, 1}))));
    }
    if (std::ssize(ids) < answer_length_ || answer_length_ != usual_answer_length) return "";
    return fmt::format("its answer has {} tokens, but fusion_qa.answer_length is {}",
                       ids.size() + 1, answer_length_);
  }

  static std::string question_of(const Record& record) {
    return "question: " + (record.is_text() ? record.text() : record["question"].text());
  }

  bool question_fits(const Record& record) const {
    return std::ssize(tokenizer().encode(question_of(record))) < setup().max_length;
  }

  // These two return how many tokens they cut off.
  int64_t add_passage(const std::string& text, Example& example) const {
    const std::vector<int32_t> ids = tokenizer().encode(text);
    const int64_t kept = std::min(std::ssize(ids), setup().max_length);
    example.tokens.insert(example.tokens.end(), ids.begin(), ids.begin() + kept);
    example.row_lengths.push_back(static_cast<int32_t>(kept));
    return std::ssize(ids) - kept;
  }

  int64_t read_passages(const Record& record, Example& example) const {
    const std::string question = question_of(record);
    if (record.is_text()) return add_passage(question, example);
    const std::vector<Field> passages = best_passages(record["ctxs"], sequences_per_example());
    if (passages.empty()) return add_passage(question, example);
    int64_t cut = 0;
    for (const Field& passage : passages) {
      const std::string title = passage["title"].exists() ? passage["title"].text() : "";
      cut += add_passage(
          fmt::format("{} title: {} context: {}", question, title, passage["text"].text()),
          example);
    }
    return cut;
  }

  // Keeps the right answers for scoring, and returns those to teach.
  std::vector<std::string> read_answers(const Record& record, Example& example) const {
    const Field target = record["target"], answers = record["answers"];
    std::vector<std::string>& references = example.texts[reference_column.name];
    const auto list = deck().keeps_first_edition() ? std::nullopt : spelled_list(answers);
    if (answers.exists() || !target.exists()) references = list ? list->texts() : answers.texts();
    std::vector taught = target.exists() ? std::vector{target.text()} : references;
    if (taught.empty()) answers.fail("it is empty, and there is no target");
    if (references.empty()) references = taught;
    return taught;
  }

  GenerationRequest greedy() const {
    return request_for(answer_length_ - 1, {.end_tokens = {model().end_token()}});
  }

  GenerationRequest as_asked() const {
    return request_for(std::min(answer_length_ - 1, deck().predict.max_tokens),
                       decoding_rules({model().end_token()}));
  }

  // Hand-written shards have no text, and their model may have no tokenizer.
  bool is_right(std::vector<int32_t> answer, const Example& example) const {
    if (!setup().has_tokenizer) {
      answer.push_back(model().end_token());
      return std::ranges::count(example.ids.of(answer_column), answer) > 0;
    }
    std::vector<std::string> references = example.texts.of(reference_column);
    if (references.empty()) {
      for (const auto& ids : example.ids.of(answer_column))
        references.push_back(tokenizer().readable(ids));
    }
    return exact_match(tokenizer().readable(answer), references);
  }

  const FusionQaOptions& options_ = deck().options<FusionQaOptions>();
  int64_t answer_length_;
};

}  // namespace

TaskKind fusion_qa_task() {
  return {
      .section = task_section<FusionQaOptions>("fusion_qa"),
      .make = make_task<FusionQa>,
      .usual_model = "t5",
      .adds_only_words = true,
      .columns = {answer_column, reference_column},
      .searches_beams = true,
      .purpose = "T5 learns to answer questions from passages",
      .sample =
          R"(JSON lines of {"question": "...", "answers": ["..."], "ctxs": [{"title": "...", "text": "..."}]})",
      .starter = {{"model.from", "google/flan-t5-small"},
                  {"data.max_length", "250"},
                  {"fusion_qa.passages", "10"},
                  {"optimizer.lr", "1.0e-4"}}};
}

}  // namespace lockstep
