#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>

#include "data/dataset.h"
#include "data/records/format.h"
#include "deck/keys.h"
#include "graph/totals.h"
#include "models/model.h"
#include "tasks/generation.h"
#include "tasks/label_set.h"
#include "tasks/tally.h"
#include "tokenizer/tokenizer.h"

namespace lockstep {

// The right summaries or answers, for metrics.
inline constexpr Column reference_column{"reference"};

// What a task is made from.
struct TaskSetup {
  const Deck& deck;
  std::shared_ptr<const Model> model;
  std::string model_type;
  int64_t max_length = 0;
  // Loads it on first use, since shards need none. Without one, calling it is an InputError.
  std::function<const Tokenizer&()> tokenizer;
  bool has_tokenizer = false;
  std::function<DecodingRules()> decoding_rules;
  LabelSet labels;  // of a head that has classes

  // `kind` is for the refusal: "an encoder, such as bert".
  template <class Kind>
  const Kind& model_as(std::string_view kind) const {
    if (const auto* found = dynamic_cast<const Kind*>(model.get())) return *found;
    refuse_model(kind);
  }
  [[noreturn]] void refuse_model(std::string_view kind) const;
};

// An example, as a step takes it. Neither key depends on rank or packing.
struct Drawn {
  Example example;
  // Its own, for dropout and a task's choices: fresh whenever training takes it, and always the
  // same in validation.
  uint64_t key = 0;
  uint64_t step_key = 0;  // for what all of a step's examples share
  bool in_training = false;
  int64_t number = 0;  // in its data set
  float baseline = 0;  // see Task::baselines

  // Random bits that dropout does not use.
  uint64_t choice(uint64_t counter) const;
};

// A micro-batch that has been evaluated.
struct Evaluated {
  std::span<const Drawn> examples;
  int64_t targets = 0;
  Totals totals;
};

struct Prompt {
  Record record;
  Example example;   // what read_prompt made of it
  uint64_t key = 0;  // decides its draws
};

struct Prediction {
  std::string text;  // for people
  std::string json;  // an object on one line, for --input
};

// What a model is to learn: from raw records to metrics and predictions. It knows nothing of ranks
// or devices, and its members are safe to use from many threads at once.
class Task {
 public:
  explicit Task(TaskSetup setup) : setup_(std::move(setup)) {}
  virtual ~Task() = default;

  // Data. Only raw files call for `formats`.
  virtual std::vector<Format> formats() const = 0;
  // What decides their examples, besides the tokenizer and data.max_length. By default it is the
  // task's name and its section of the deck.
  virtual std::string recipe() const;
  // Whether the first edition's rows may differ, so that its shards must not serve a new run.
  virtual bool has_new_rows() const { return false; }
  // The model's sizes, the task's columns and `count_targets`.
  virtual RowLimits limits() const;
  // An example that the task cannot take is an InputError with the cause alone.
  virtual int64_t count_targets(const Example& example) const = 0;
  // Data in which no example meets it is refused.
  virtual RowLimits::Need need() const { return {}; }
  // For data.synthetic: an example of the largest size.
  virtual Example synthetic_example(const RandomTokens& random) const {
    return {.tokens = random(setup_.max_length)};
  }

  // Whether each example is two rows.
  virtual bool pairs_rows() const { return false; }

  // Memory. An example costs its tokens, which are at most this many times data.max_length.
  virtual int64_t sequences_per_example() const { return 1; }
  // Sets the capacities of the task's own extents, and amends those of graph/extent.h. `mode` is
  // that of the plan, whose recordings all share them.
  virtual void reserve(Sizes& /*capacity*/, Mode /*mode*/) const {}

  // The model with its head. It adds the loss to Totals or, in Mode::generating, keeps its results.
  virtual void build(Graph& graph) const = 0;
  // A micro-batch for that graph, which may be empty.
  virtual Feed pack(std::span<const Drawn> examples) const = 0;
  // What the loss is the mean over.
  virtual Extent targets() const { return extents::targets; }
  // Puts in any padding that does not belong at a column's end, and may lower the bounds in
  // `padded`. pad_columns does the rest.
  virtual void pad_within(Feed& /*feed*/, Sizes& /*padded*/) const {}

  // A loss may need a number that the starting model gives each example. They are read from an
  // evaluation before training begins, and come back in Drawn.
  virtual bool needs_baselines() const { return false; }
  virtual std::vector<float> baselines(Runner& /*runner*/) const { return {}; }

  // Evaluation. The names are in the order of the report, and one that `conclude` does not give is
  // left out. "perplexity" comes from the loss.
  virtual std::vector<std::string> metrics() const { return {"perplexity", "accuracy"}; }
  // Whether `score` may generate, as well as read what the evaluation kept.
  virtual bool generates_to_score() const { return false; }
  virtual void score(const Evaluated& done, Runner& runner, Tally& tally) const;
  // From all ranks' tallies. By default, each that has counted something is a metric.
  virtual Scores conclude(const Tally& tally) const;

  // Prediction. The record is a text, a JSON object, or the turns of a conversation as a list.
  virtual Example read_prompt(const Record& record) const = 0;
  // One for each. It does not depend on the others, beyond rounding.
  virtual std::vector<Prediction> predict(std::span<const Prompt> prompts,
                                          Runner& runner) const = 0;
  // What the model's generation config asks for, with these end tokens beside its own.
  DecodingRules decoding_rules(const std::vector<int32_t>& end_tokens = {}) const;
  // Whether `predict` without a prompt holds a conversation.
  virtual bool converses() const { return false; }
  // Ends the warning that a trained model meets tokens which it never learnt: "; ...".
  virtual std::string_view added_tokens_advice() const { return ""; }
  // The most tokens of a sequence in `predict`, generated ones included.
  virtual int64_t context_length() const { return setup_.max_length; }

  // Export. These may load the tokenizer, so only a model that has one is asked.
  // The tokens with which the model learns to end a text or a reply, the usual one first.
  virtual std::vector<int32_t> stop_tokens() const { return {}; }
  // The special tokens that lay out its examples, which a base model may never have learnt.
  virtual std::vector<int32_t> marker_tokens() const { return stop_tokens(); }
  // The Jinja that writes what was trained on, if the tokenizer's own does not.
  virtual std::string chat_template() const { return ""; }

 protected:
  const TaskSetup& setup() const { return setup_; }
  const Deck& deck() const { return setup_.deck; }
  const Tokenizer& tokenizer() const { return setup_.tokenizer(); }
  // To go on from each prompt as the deck's section `predict` asks.
  std::vector<GenerationRequest> requests_for(std::span<const Prompt> prompts,
                                              const std::vector<int32_t>& end_tokens = {}) const;
  // Refuses a prompt with an id outside the model's vocabulary, or with over `most` tokens.
  void check_prompt(const Record& record, std::span<const int32_t> tokens, int64_t most) const;

 private:
  TaskSetup setup_;
};

template <class Kind>
std::unique_ptr<Task> make_task(const TaskSetup& setup) {
  return std::make_unique<Kind>(setup);
}

// A key that does nothing while `cause`, another key, has its value.
struct IdleKey {
  std::string_view key;
  std::string_view cause;
  std::string why;
};

// All that the rest of the program knows of a task before it is made.
struct TaskKind {
  TaskSection section;
  std::unique_ptr<Task> (*make)(const TaskSetup&);
  std::string_view usual_model;  // the type of a new model, unless the deck names one
  HeadKind head = HeadKind::words;
  // For a head with labels: all those that the training data has.
  LabelSurvey (*survey_labels)(const Deck&) = nullptr;
  std::optional<double> usual_dropout;  // for model.dropout, if not the model's own
  // Optional. It runs before the model is made, so that the embedding grows with the tokenizer.
  void (*add_tokens)(const Deck&, Tokenizer&) = nullptr;
  // Whether all of model.add_tokens are words, even those in brackets, which are otherwise special.
  bool adds_only_words = false;
  std::vector<Column> columns;  // of its examples, beyond tokens, labels and type ids
  // For check_deck: whether data.pack applies, the general keys that the task never reads, and,
  // optionally, those of its own that a deck leaves idle.
  bool packs_documents = false;
  bool searches_beams = false;
  std::vector<std::string_view> unused_keys;
  std::vector<IdleKey> (*idle_keys)(const Deck&) = nullptr;
  // For `lockstep init`: what it says, and what it sets for a model that a laptop can train.
  std::string_view purpose;
  std::string_view sample;
  std::map<std::string_view, std::string_view> starter;

  std::string_view name() const { return section.name; }
};

// For JSON: with a float's digits, not those of the double that equals it.
double with_own_digits(float value);

// The text of a prompt that is a text itself, or an object with `prompt` or `text`.
const std::string& prompt_text(const Record& record);

}  // namespace lockstep
