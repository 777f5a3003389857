#pragma once

#include <string>
#include <vector>

#include "ops/ops.h"

// Ops with their parameters, which are named as PyTorch names a module's: NAME.weight, NAME.bias.
// A name that is used again shares its parameters.
namespace lockstep::nn {

struct LinearOptions {
  float deviation = 0;  // of new weights
  bool bias = true;
  ops::Linear::Layout layout = ops::Linear::Layout::out_by_in;
  ops::Magnitude result = ops::Magnitude::ordinary;
};
Value linear(Graph& graph, const std::string& name, Value x, int64_t outputs,
             const LinearOptions& options);
// Layers that read the same x, as one product with their results side by side. Their weights are
// [out, in].
struct LinearPart {
  std::string name;
  int64_t outputs = 0;
  float deviation = 0;
};
Value joined_linear(Graph& graph, const std::string& name, Value x,
                    const std::vector<LinearPart>& parts, bool bias);
// With a bias, and the weight stored [in, out].
Value dense(Graph& graph, const std::string& name, Value x, int64_t outputs, float deviation);

Value embedding_table(Graph& graph, const std::string& name, int64_t entries, int64_t width,
                      float deviation);
// The same for a table that also serves as an output head, padded so that its GEMMs are aligned.
ops::Classifier word_table(Graph& graph, const std::string& name, int64_t words, int64_t width,
                           float deviation);
// The head with the parameter NAME.bias added to its scores.
ops::Classifier with_bias(Graph& graph, const std::string& name, ops::Classifier head);

Value layer_norm(Graph& graph, const std::string& name, Value x, float epsilon);
// The end of a post-norm sublayer: layer_norm(residual + dropout(branch)).
Value add_and_norm(Graph& graph, const std::string& name, Value residual, Value branch,
                   const ops::Dropout& dropout, float epsilon);

// Rotary positions that first RMS-normalise each head, with NAME.q_norm and NAME.k_norm.
ops::Rotation normed_rotation(Graph& graph, const std::string& name, Value sinusoids,
                              float epsilon);

// The residual stream of a pre-norm transformer. What is added waits for the next norm, so that
// dropout, sum and norm are one pass over memory.
class ResidualStream {
 public:
  // `row_keys` are for dropout, if the rows are not the tokens.
  ResidualStream(Graph& graph, float epsilon, ops::Magnitude magnitude = ops::Magnitude::ordinary,
                 Value row_keys = {})
      : graph_(graph), epsilon_(epsilon), magnitude_(magnitude), row_keys_(row_keys) {}

  // stream += dropout(branch). A norm must come before the next.
  void add(Value branch, float dropout_rate);
  // Normalised copies of the stream. RMS norm has no bias.
  Value layer_norm(const std::string& name) { return norm(name, true); }
  Value rms_norm(const std::string& name) { return norm(name, false); }
  // A further use of dropout on the stream's rows.
  ops::Dropout dropout(float rate) const { return {graph_, rate, row_keys_}; }

 private:
  Value norm(const std::string& name, bool centred);

  Graph& graph_;
  float epsilon_;
  ops::Magnitude magnitude_;
  Value row_keys_;
  Value stream_;
  Value branch_;
  ops::Dropout dropout_;
};

}  // namespace lockstep::nn
