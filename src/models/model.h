#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/config_reader.h"
#include "ops/ops.h"

namespace lockstep {

// Sequences of tokens, end to end.
struct Text {
  ops::Ids tokens;
  ops::Ids positions;
  ops::Ids types;  // without rows if the data has none
  Value boundaries;
};

// logits = classifier(features)
struct Head {
  Value features;
  ops::Classifier classifier;
};

struct ModelSizes {
  int64_t vocabulary = 0;
  int64_t types = 0;
  int64_t positions = 0;  // the most tokens in a sequence
  int64_t width = 0;
  int64_t usual_length = positions;  // the default of data.max_length
  int64_t experts = 0;               // in each expert layer
};

// The parameters that have a row for each token, by their modules in transformers.
struct WordTables {
  std::string embedding;
  std::string head;  // empty if the task's head scores no words
  bool tied = false;
  bool can_untie = true;
  std::string bias;                // the head's, as a parameter; optional
  std::vector<std::string> twins;  // further modules that hold the embedding

  bool is_table(const std::string& parameter) const;
  bool has(const std::string& parameter) const { return is_table(parameter) || parameter == bias; }
  // For a head that scores no words.
  static WordTables of_input(std::string embedding) {
    return {.embedding = std::move(embedding), .can_untie = false};
  }
  // All the modules that hold the embedding, its own first.
  std::vector<std::string> sharers() const;
};

// A family of transformers. It knows nothing of ranks, devices, precision or derivatives. What it
// reads depends on its kind, below, and a task asks for the kind that it needs.
class Model {
 public:
  virtual ~Model() = default;

  virtual ModelSizes sizes() const = 0;
  // Turns final states back into tokens. It gets only the rows that are scored.
  virtual Head word_head(Graph& graph, Value states) const = 0;

  virtual WordTables word_tables() const = 0;
  // Whether its blocks' weights are [in, out], and not as PyTorch's linear layers have them.
  virtual bool stores_in_by_out() const { return false; }

  // The names that published files give a parameter, its own first.
  virtual std::vector<std::string> names_in_files(const std::string& parameter) const {
    return {parameter};
  }
  // Whether a parameter belongs to a head, which starts afresh if the files lack it.
  virtual bool is_head(const std::string& /*parameter*/) const { return false; }
  // Whether a tensor that no parameter takes may be left out: a constant that the model makes for
  // itself, or a head that only this family has.
  virtual bool passes_over(const std::string& /*tensor*/) const { return false; }
};

// One stack of blocks, on which a head can score classes.
class Backbone : public Model {
 public:
  // The final states, [wanted rows, width].
  virtual Value states(Graph& graph, const Text& text, const ops::Selection& wanted) const = 0;
  // The config's classes for each row. For a whole sequence it gets the row of `summary_token`.
  virtual Head label_head(Graph& graph, Value states) const = 0;
  virtual int64_t summary_token(std::span<const int32_t> tokens) const = 0;
  // RoBERTa's padding token has its own id as its position, and the others count on from there.
  virtual std::optional<int32_t> positions_after() const { return {}; }
  // Whether every token has a type, which is 0 unless the data says otherwise.
  virtual bool needs_types() const { return false; }
};

// Each token sees those before it.
class Decoder : public Backbone {
 public:
  Head label_head(Graph& graph, Value states) const override;
  // As in transformers, the last that is no padding.
  int64_t summary_token(std::span<const int32_t> tokens) const override;
  bool is_head(const std::string& parameter) const override;
  bool passes_over(const std::string& tensor) const override;

 protected:
  explicit Decoder(ConfigReader& config);
  // For word_tables.
  WordTables tables_for_head(std::string embedding, bool tied) const;

 private:
  int64_t classes_;  // 0 for a head that scores words
  int64_t padding_;
  float deviation_;
};

// Whether it is the last layer of a head with classes, in any family.
bool scores_classes(const std::string& parameter);

// Whether a tensor belongs to a part that Lockstep does not run, such as a vision tower, and that
// exports carry along unchanged.
bool is_carried(std::string_view tensor);

// By the config's model_type. What Lockstep cannot honour is an InputError.
std::unique_ptr<Model> make_model(ConfigReader& config);

}  // namespace lockstep
