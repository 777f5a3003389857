#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "ops/layouts.h"

// The operations that models are made of. Each adds one node, with its derivative, and names its
// result `name`. Activations are [tokens, width]: sequences lie end to end, without padding.
namespace lockstep::ops {

// One use of dropout. The default, and any outside training, drops nothing.
class Dropout {
 public:
  Dropout() = default;
  // For a value with the same rows as x. A mask depends on how many uses came before.
  Dropout(Graph& graph, float rate, Value x);

  // For x as this rank holds it, or for all rows of attention's heads from `first` on.
  Dropout on(const Graph& graph, Value x) const;
  Dropout on_heads(int64_t first) const;

  bool active() const { return mask_.active(); }
  kernels::DropoutMask mask(Frame& frame) const;

 private:
  kernels::DropoutMask mask_;
  Value row_keys_;
  Rows rows_ = 0;
};
// For where no other op takes it along. If it drops nothing, this is x itself.
Value drop(Graph& graph, const std::string& name, Value x, float rate);

// How large a result may get. One that may outgrow fp16 is kept in fp32 there, and only a norm can
// read it. Its gradient is as narrow as any other.
enum class Magnitude { ordinary, large };
DType type_for(const Graph& graph, Magnitude magnitude);

struct Linear {
  enum class Layout { out_by_in, in_by_out };

  Value weight;
  Value bias;  // optional
  Layout layout = Layout::out_by_in;
  Magnitude result = Magnitude::ordinary;
  ColumnLayout columns = ColumnLayout::whole;  // of the result, as the weight's shard makes them
};
Value linear(Graph& graph, const std::string& name, Value x, const Linear& layer);

Value add_bias(Graph& graph, const std::string& name, Value x, Value bias);
Value scale(Graph& graph, const std::string& name, Value x, float factor);
// Side by side.
Value concatenate(Graph& graph, const std::string& name, const std::vector<Value>& parts);

// Gated, it is function(x's left half) * x's right half.
Value activation(Graph& graph, const std::string& name, kernels::Nonlinearity function, Value x,
                 bool gated = false, const Dropout& of_whole = {});

// function(gates) * x
Value gate(Graph& graph, const std::string& name, kernels::Nonlinearity function, Value gates,
           Value x);

// Row numbers in a table. A negative one stands for zeros.
struct Ids {
  Value ids;
  Value order;  // the tokens sorted by id, for the derivative
};
std::vector<int32_t> order_of(std::span<const int32_t> ids);

struct Lookup {
  Value table;
  Ids rows;
  int64_t padding_id = -1;  // as PyTorch's padding_idx: this lookup gives that row no gradient
};
// The sum of up to three lookups. The last may have no rows at all, and is then left out.
Value embed(Graph& graph, const std::string& name, std::vector<Lookup> lookups);

// Some rows of an activation, each at most once.
struct Selection {
  Value rows;
  Value slots;  // the inverse, for the derivative: each row's place among the chosen, or -1
};
Value select_rows(Graph& graph, const std::string& name, Value x, Selection selection);

// The mean of each sequence's rows.
Value mean_rows(Graph& graph, const std::string& name, Value x, Value boundaries, Extent sequences);

// A norm's weight as a kernel takes it: in that type and, if it counts `from_one`, with 1 added.
class NormWeight {
 public:
  NormWeight(Graph& graph, Value parameter, bool from_one, DType dtype);
  Tensor read(Frame& frame) const;

 private:
  Value parameter_;
  float shift_;
  Value copy_;
};

struct NormInputs {
  Value x;
  Value residual;  // optional
  Dropout dropout;
  Value weight;  // if it is narrower than x, each head of that size is normalised by itself
  Value bias;    // optional
  float epsilon = 0;
  bool centred = true;  // layer norm, or else RMS norm
  Magnitude sum = Magnitude::ordinary;
  Magnitude out = Magnitude::ordinary;  // large only if x is
  bool from_one = false;                // as in NormWeight
};
struct Normed {
  Value sum;  // residual + dropout(x)
  Value out;  // its norm
};
Normed add_and_norm(Graph& graph, const std::string& name, NormInputs in);

// For each position, the sines of position * frequencies and then their cosines.
Value sinusoids(Graph& graph, const std::string& name, Value positions,
                const std::vector<float>& frequencies, DType dtype = DType::f32, float scale = 1);

// Attention's bias for each head and distance, from a table [buckets, heads]. `buckets` has the
// table's row for each of key - query = -reach ... reach.
Value relative_bias(Graph& graph, const std::string& name, Value table,
                    const std::vector<int>& buckets);

// Rotary positions for queries and keys.
struct Rotation {
  Value sinusoids;     // fp32 [tokens, the part of a head that turns]; absent for no rotation
  Value query_weight;  // optional, [head size]: RMS-normalises each head first
  Value key_weight;
  float epsilon = 0;
  bool from_one = false;  // as in NormWeight
};
struct AttentionOptions {
  Value boundaries;                   // where each sequence of queries starts, and the last ends
  Extent longest = extents::longest;  // of those sequences
  int64_t heads = 0;                  // on all ranks together
  int64_t key_heads = heads;
  int64_t head_size = 0;
  float scale = 1;
  bool causal = false;
  Value prefix;       // optional: for each sequence, the leading keys that every query sees
  Value bias;         // optional, as in kernels::Attention: one row, or one for each query
  Rotation rotation;  // in self-attention only
  Dropout dropout;
  int64_t window = 0;  // as in kernels::Attention
};
// Into how many shards the tensor ranks cut so many heads. A MeshRefusal if the mesh does not suit.
int shards_of_heads(const Mesh& mesh, const AttentionOptions& options, int64_t heads);
// Refuses a slice of the columns, where dividing them by the heads would go wrong in silence.
void require_heads(const ValueInfo& x, int64_t heads, int64_t head_size);
// qkv has the queries' heads, the keys' and the values' side by side. A rotation uses it up.
// When generating, a causal one keeps its keys and values in the cache.
Value self_attention(Graph& graph, const std::string& name, Value qkv, AttentionOptions options);

// What queries of other rows attend to. It has as many sequences as they do.
struct Memory {
  Value keys_and_values;  // side by side
  Value boundaries;
  Extent longest = extents::longest;
};
Value cross_attention(Graph& graph, const std::string& name, Value queries, const Memory& memory,
                      AttentionOptions options);
// Makes keys and values such a memory. Outside training it lasts, as the rows of `known`, through
// later generating runs that feed none. So answers can be generated right after an evaluation.
Value remember(Graph& graph, const std::string& name, Value keys_and_values,
               const AttentionOptions& options, Extent known);

// The inputs that say where a generating run's sequences lie among the rows of extents::context.
struct CacheLayout {
  static constexpr const char* rows_input = "cache_rows";
  static constexpr const char* offsets_input = "cache_offsets";
  static constexpr const char* counts_input = "cache_counts";
  // For each sequence a number of its own, below the capacity of extents::predictions.
  static constexpr const char* slots_input = "cache_slots";
  // For extents::inherited: the rows that are copied before a run, and where they go.
  static constexpr const char* parents_input = "cache_parents";
  static constexpr const char* heirs_input = "cache_heirs";

  Value offsets;  // as in kernels::Attention
  Value counts;   // with a spare one, to be as many

  CacheLayout() = default;
  CacheLayout(Graph& graph, Value boundaries);
};
// Whether the run generates, for a task that has reserved a cache.
bool keeps_cache(const Graph& graph);
// When generating, the cache, with x's rows put in their places. Else x.
Value cached(Graph& graph, const std::string& name, Value x);

// scores = scale * x * table^T + bias, for `classes` rows of the table. Further ones are padding.
struct Classifier {
  Value table;
  int64_t classes = 0;
  Value bias;  // optional, padded like the table
  float scale = 1;
};
// Adds the sum of the rows' cross-entropies to `total`, an fp64 scalar, and the number of rows
// whose label scores highest to `hits`, if given. Backward starts here, from the total divided by
// the step's targets.
void cross_entropy(Graph& graph, const std::string& name, Value x, const Classifier& classifier,
                   Value labels, Value total, Value hits = {});
// -log p(label) for each row, fp32 [rows, 1]: PyTorch's reduction="none". Going back, each row has
// a weight of its own, and the scores are computed again.
Value negative_log_likelihoods(Graph& graph, const std::string& name, Value x,
                               const Classifier& classifier, Value labels);
// cross_entropy with a kernels::PointwiseLoss in place of the softmax. `targets` is optional.
void pointwise_loss(Graph& graph, const std::string& name, kernels::PointwiseLoss::Kind kind,
                    Value x, const Classifier& classifier, Value labels, Value targets,
                    Value total);
// As in kernels::PairwiseLoss. An evaluation keeps its results for the host to read under `name`.
struct Pairs {
  Value offsets;
  Value labels;
  Value baselines;
  float beta = 0;
};
void pairwise_loss(Graph& graph, const std::string& name, Value token_losses, const Pairs& pairs,
                   Value total);
// The scores themselves, in fp32, kept for the host to read under `name`.
void logits(Graph& graph, const std::string& name, Value x, const Classifier& classifier);

// The inputs of kernels::ChooseTokens, and its result, which is kept for the host to read.
struct Choice {
  static constexpr const char* adjusted = "adjusted";
  static constexpr const char* adjusted_ends = "adjusted_ends";
  static constexpr const char* penalties = "penalties";
  static constexpr const char* draws = "draws";
  static constexpr const char* result = "the chosen tokens";
  static constexpr const char* scores = "the chosen tokens' scores";
};
// With `ranked`, each row gets that many tokens and their scores, for a beam search.
void choose_tokens(Graph& graph, Value x, const Classifier& classifier,
                   const kernels::Sampling& sampling, int64_t ranked = 0);

}  // namespace lockstep::ops
