#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/feed.h"
#include "graph/node.h"
#include "graph/parameter.h"

namespace lockstep {

enum class Mode { training, evaluating, generating };

inline std::string keys_column(Extent rows) { return std::string(rows.name) + ".keys"; }

// The values of one run, and a recorder of the nodes that compute them. A model is recorded once
// for each mode, and the recordings share whatever is declared by name.
class Graph {
 public:
  struct Settings {
    DType dtype = DType::f32;  // of activations and working weights
    Sizes capacity;
    int64_t chunk_bytes = 0;  // an op that works in chunks keeps its scratch within this
    Mesh mesh;
    // Optional: whether a parameter of that name is to stay as it is.
    std::function<bool(const std::string&)> freezes;
  };

  // Of a model's expert layers, if it has any.
  struct Routers {
    std::set<int> blocks;
    int64_t experts = 0;     // in each
    int64_t choices = 0;     // for each token
    double balancing = 0;    // the balancing loss's coefficient; without one, the rest are absent
    Value probability_sums;  // fp64 [1, experts], over the tokens and layers so far
    Value pressures;         // as in kernels::RouteBackward
  };

  explicit Graph(const Settings& settings) : settings_(settings) {}
  const Settings& settings() const { return settings_; }
  const Mesh& mesh() const { return settings_.mesh; }

  // The nodes that `build` adds.
  Nodes record(Mode mode, const std::function<void()>& build);
  // Goes through the latest recording again. `edit` may change each node, and add others before it.
  Nodes rewrite(Nodes nodes, const std::function<void(Node&)>& edit);
  Mode mode() const { return mode_; }
  // Nodes and parameters that `build` adds belong to the block: the unit of recomputation, of
  // gradient reduction and of gathering weights.
  void in_block(int block, const std::function<void()>& build);
  void add(std::string name, Work work, Derivative derivative = {},
           std::optional<Projection> projection = {});
  // A node for a pass to place.
  Node trace(std::string name, Phase phase, int block, Work work) const;
  uint32_t next_dropout_site() { return dropout_sites_++; }
  int block() const { return block_; }
  Routers& routers() { return routers_; }
  const Routers& routers() const { return routers_; }
  // One that a node sizes as it runs. The same name gives the same one.
  Extent derived_extent(const std::string& name, int64_t capacity);

  Value add_value(ValueInfo info);
  Value activation(std::string name, Rows rows, int64_t cols,
                   ColumnLayout columns = ColumnLayout::whole);
  Value like(Value other, std::string name);
  Value view(Value base, int64_t offset, int64_t count);
  // A view, or of an offloaded value a part that comes to the device by itself.
  Value window(Value base, Range range);
  Value window(Value base) { return window(base, {0, (*this)[base].cols}); }

  // These give the same value for the same name.
  Value declare(const ValueInfo& info);
  Value input(const std::string& name, Rows rows);                         // one int32 a row
  Value real_input(const std::string& name, Rows rows, int64_t cols = 1);  // see Feed::add_real
  // One that each rank works out from the micro-batch's columns.
  using Derivation = std::function<std::vector<int32_t>(const Feed&)>;
  Value derived_input(const std::string& name, Rows rows, const Derivation& derivation);
  const Derivation* derivation_of(Value input) const;  // null for an ordinary one
  // Dropout's key for each of x's rows: the input that keys_column names.
  Value row_keys(Value x);
  // fp64 numbers that a step adds up. All lie side by side, so that the host reads them at once.
  Value total(const std::string& name, int64_t parts = 1);
  Value constant(const std::string& name, int64_t cols, std::vector<float> numbers);
  // A vector is one row, and [a, b, c] is a matrix [a, b * c]. `padded`, if given, lengthens the
  // first dimension with zeros. Where it lies is left to the plan. The shape is the whole's, and
  // the value this rank's shard.
  Value parameter(const std::string& module, ParameterKind kind, std::vector<int64_t> shape,
                  Init init, int64_t padded = 0, Sharding shard = {});
  // A bare one that is one row, whatever its shape in files.
  Value flat_parameter(const std::string& name, const std::vector<int64_t>& shape, Init init);
  // Matrices of one width, or vectors, end to end: so files keep q, k and v apart, and one GEMM
  // serves them. No other parameter of their kind may have been declared between them.
  Value join(const std::string& name, const std::vector<Value>& parts);

  // For the matrix of a linear layer. It counts only inside a block.
  void treat_as_hidden(Value parameter);
  void give_to_expert(Value parameter, bool is_here);
  // Keeps weight decay from a matrix.
  void treat_as_bias(Value parameter);
  // Takes away a parameter's gradient, and that of any whole that it is part of. Call it before
  // differentiating.
  void freeze(Value parameter);
  void place(Value view, Value base, int64_t offset);

  const ValueInfo& operator[](Value value) const { return values_[value.id]; }
  int value_count() const { return static_cast<int>(values_.size()); }
  Value find(const std::string& name) const { return named_.at(name); }
  // The value that owns this one's memory.
  Value owner(Value value) const;
  bool is_offloaded(Value value) const {
    return (*this)[owner(value)].storage == Storage::offloaded;
  }
  // Without its data.
  Tensor shape(Value value, const Sizes& sizes) const;
  Tensor largest(Value value) const { return shape(value, settings_.capacity); }

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const Parameter& parameter_of(Value value) const;
  // Absent unless it is a parameter that trains.
  Value gradient_of(Value value) const;
  const std::map<int, std::vector<float>>& constants() const { return constants_; }  // by id
  const std::map<std::string, Value>& totals() const { return totals_; }
  Value all_totals() const { return all_totals_; }

 private:
  Settings settings_;
  std::vector<ValueInfo> values_;
  std::map<std::string, Value> named_;
  std::vector<Parameter> parameters_;
  std::map<int, size_t> places_;  // in parameters_, by value
  std::map<int, Value> gradients_;
  std::map<int, Value> wholes_;  // by their first parts, with which they are placed
  std::map<int, std::vector<float>> constants_;
  std::map<int, Derivation> derivations_;
  std::map<std::string, Value> totals_;
  Value all_totals_;
  Routers routers_;

  Nodes recording_;
  Mode mode_ = Mode::evaluating;
  int block_ = no_block;
  uint32_t dropout_sites_ = 0;
};

}  // namespace lockstep
