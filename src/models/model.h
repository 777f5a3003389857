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
};

// A family of transformers. It knows nothing of ranks, devices, precision or derivatives. What it
// reads depends on its kind, below, and a task asks for the kind that it needs.
class Model {
 public:
  virtual ~Model() = default;

  virtual ModelSizes sizes() const = 0;
  // Turns final states back into tokens. It gets only the rows that are scored.
  virtual Head word_head(Graph& graph, Value states) const = 0;

  // The names that published files give a parameter, its own first.
  virtual std::vector<std::string> names_in_files(const std::string& parameter) const {
    return {parameter};
  }
  // Whether a parameter belongs to a head, which starts afresh if the files lack it.
  virtual bool is_head(const std::string& /*parameter*/) const { return false; }
  // Whether a tensor that no parameter takes is no cause for a warning: a constant that the model
  // makes for itself, or the head of another task.
  virtual bool passes_over(const std::string& /*tensor*/) const { return false; }
};

// Each token sees those before it.
class Decoder : public Model {
 public:
  // The final states, [tokens, width].
  virtual Value states(Graph& graph, const Text& text) const = 0;
};

// By the config's model_type. What Lockstep cannot honour is an InputError.
std::unique_ptr<Model> make_model(ConfigReader& config);

}  // namespace lockstep
