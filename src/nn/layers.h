#pragma once

#include <string>
#include <vector>

#include "ops/ops.h"

// Ops with their parameters, which are named as PyTorch names a module's: NAME.weight, NAME.bias.
// A name that is used again shares its parameters.
namespace lockstep::nn {

struct LinearOptions {
  bool bias = true;
  ops::Linear::Layout layout = ops::Linear::Layout::out_by_in;
  ops::Magnitude result = ops::Magnitude::ordinary;
};
// What the tensor ranks divide: Shoeybi et al., "Megatron-LM", 2019. A layer that is split by its
// inputs follows one that is split by its outputs, and adds the ranks' results up.
enum class Split { none, outputs, inputs };

struct LinearModule {
  std::string name;
  int64_t outputs = 0;
  float deviation = 0;  // of new weights
  int segments = 1;     // of its outputs, each of which is split by itself
  int shards = 0;       // 0 for one on each tensor rank
};
// Modules that read the same x, as one product with their results side by side. Several must be
// [out, in], and only then does the product need a name of its own.
Value linear(Graph& graph, Value x, const std::vector<LinearModule>& modules,
             const LinearOptions& options = {}, const std::string& joined_name = "",
             Split split = Split::none);

Value embedding_table(Graph& graph, const std::string& name, int64_t entries, int64_t width,
                      float deviation);
// The same for a table that also serves as an output head, padded so that its GEMMs are aligned.
// The tensor ranks divide its words.
ops::Classifier word_table(Graph& graph, const std::string& name, int64_t words, int64_t width,
                           float deviation);
// A head's last layer, of which every rank has all.
ops::Classifier class_table(Graph& graph, const std::string& name, int64_t classes, int64_t width,
                            float deviation);
// The head with the parameter NAME.bias added to its scores.
ops::Classifier with_bias(Graph& graph, const std::string& name, ops::Classifier head);

// Half of a direction's buckets take one distance each, and the others widen logarithmically.
struct DistanceBuckets {
  int count = 0;
  int farthest = 0;     // greater distances share the last bucket
  bool causal = false;  // all are for earlier keys; otherwise half are for later ones
};

// A learned bias of attention's scores for each head and bucket, from the table NAME.weight.
Value distance_bias(Graph& graph, const std::string& name, const DistanceBuckets& buckets,
                    int64_t heads, float deviation);

// RMS norm has no bias. Gemma's weights count from one, so that new ones are zeros.
enum class NormKind { layer, layer_without_bias, rms, rms_from_one };
Value norm_weight(Graph& graph, const std::string& name, int64_t width, NormKind kind);
Value norm(Graph& graph, const std::string& name, Value x, float epsilon,
           NormKind kind = NormKind::layer, ops::Magnitude magnitude = ops::Magnitude::ordinary);
// The end of a post-norm sublayer: layer_norm(residual + dropout(branch)).
Value add_and_norm(Graph& graph, const std::string& name, Value residual, Value branch,
                   float dropout, float epsilon);

// The residual stream of a pre-norm transformer. What is added waits for the next norm, so that
// dropout, sum and norm are one pass over memory.
class ResidualStream {
 public:
  ResidualStream(Graph& graph, float epsilon, ops::Magnitude magnitude = ops::Magnitude::ordinary)
      : graph_(graph), epsilon_(epsilon), magnitude_(magnitude) {}

  // In place of a first `add`, for a value that needs no norm.
  void start(Value first) { stream_ = first; }
  // stream += dropout(branch). A norm must come before the next.
  void add(Value branch, float dropout_rate);
  // Normalised copies of the stream.
  Value norm(const std::string& name, NormKind kind);
  Value layer_norm(const std::string& name) { return norm(name, NormKind::layer); }
  Value rms_norm(const std::string& name) { return norm(name, NormKind::rms); }

 private:
  Graph& graph_;
  float epsilon_;
  ops::Magnitude magnitude_;
  Value stream_;
  Value branch_;
  ops::Dropout dropout_;
};

}  // namespace lockstep::nn
