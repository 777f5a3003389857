#include "graph/graph.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/error.h"

namespace lockstep {
namespace {

// Far beyond any real tensor, and small enough that no sum of sizes overflows.
constexpr double most_elements = 0x1p42;

class Tracer final : public Frame {
 public:
  Tracer(const Graph& graph, Node& node) : graph_(graph), node_(node) {
    sizes_ = graph.settings().capacity;
  }

  Gradient gradient(Value parameter) override {
    const Value value = graph_.gradient_of(parameter);
    note(node_.results, value);
    return {update(value), false};
  }
  void run(const kernels::Kernel& kernel) override {
    node_.kernels.push_back(kernel);
    if (const auto* grouped = std::get_if<kernels::GroupedMatmul>(&kernel)) {
      std::get<kernels::GroupedMatmul>(node_.kernels.back()).host_offsets = {};  // they do not last
      // A device may take the groups one by one, and must be prepared for that.
      grouped->for_each_group([&](const auto& one) { node_.kernels.emplace_back(one); });
    }
  }
  void start(Value value, Peers peers, const Call& /*call*/) override {
    node_.splits_model |= !are_replicas(peers) && peers != Peers::all;
    wait(value);
  }
  void wait(Value value) override {
    note(node_.collectives, value);
    update(value);
  }

  // The fullest that an expert can be stands for all.
  std::vector<int32_t> offsets(const Grouping& grouping) const override {
    return {0, static_cast<int32_t>(grouping.most_rows)};
  }

 private:
  static void note(std::vector<Value>& list, Value value) {
    if (value && std::ranges::find(list, value) == list.end()) list.push_back(value);
  }

  Tensor tensor(Value value, Access access) override {
    if (!value) return {};
    const bool fresh = access == Access::write || access == Access::scratch;
    note(fresh ? node_.writes : node_.reads, value);
    if (access == Access::update) note(node_.updates, value);
    if (access == Access::write && graph_[value].role == Role::activations &&
        graph_[value].dtype != DType::i32) {
      note(node_.results, value);
    }
    return graph_.largest(value);
  }

  const Graph& graph_;
  Node& node_;
};

}  // namespace

Nodes Graph::record(Mode mode, const std::function<void()>& build) {
  mode_ = mode;
  dropout_sites_ = 0;
  build();
  return std::exchange(recording_, {});
}

Nodes Graph::rewrite(Nodes nodes, const std::function<void(Node&)>& edit) {
  for (Node& node : nodes) {
    in_block(node.block, [&] { edit(node); });
    recording_.push_back(std::move(node));
  }
  return std::exchange(recording_, {});
}

void Graph::in_block(int block, const std::function<void()>& build) {
  block_ = block;
  build();
  block_ = no_block;
}

void Graph::add(std::string name, Work work, Derivative derivative,
                std::optional<Projection> projection) {
  recording_.push_back(trace(std::move(name), Phase::forward, block_, std::move(work)));
  recording_.back().derivative = std::move(derivative);
  recording_.back().projection = projection;
}

Node Graph::trace(std::string name, Phase phase, int block, Work work) const {
  Node node{.name = std::move(name), .phase = phase, .block = block, .work = std::move(work)};
  if (Tracer tracer(*this, node); node.work) node.work(tracer);
  return node;
}

Value Graph::add_value(ValueInfo info) {
  const auto rows = static_cast<double>(info.rows.in(settings_.capacity));
  if (rows * static_cast<double>(info.cols) > most_elements) {
    throw InputError("{} would hold {} x {} numbers, which no device has room for", info.name, rows,
                     info.cols);
  }
  values_.push_back(std::move(info));
  return {value_count() - 1};
}

Value Graph::activation(std::string name, Rows rows, int64_t cols, ColumnLayout columns) {
  return add_value({.name = std::move(name),
                    .dtype = settings_.dtype,
                    .rows = rows,
                    .cols = cols,
                    .columns = columns});
}

Value Graph::like(Value other, std::string name) {
  const ValueInfo& info = (*this)[other];
  return add_value({.name = std::move(name),
                    .dtype = info.dtype,
                    .rows = info.rows,
                    .cols = info.cols,
                    .columns = info.columns});
}

Value Graph::view(Value base, int64_t offset, int64_t count) {
  const ValueInfo& info = (*this)[base];
  const Value part = add_value({info.name, info.dtype, 1, count, Storage::view});
  place(part, base, offset);
  return part;
}

Value Graph::window(Value base, Range range) {
  if (!is_offloaded(base)) {
    return range.count == (*this)[base].cols ? base : view(base, range.first, range.count);
  }
  ValueInfo info = (*this)[owner(base)];
  info.home = info.home ? info.home : owner(base);
  info.offset_at_home += (*this)[base].offset + range.first;
  info.cols = range.count;
  return add_value(info);
}

// An extent only points at its name, which must outlast any copy of a plan.
Extent Graph::derived_extent(const std::string& name, int64_t capacity) {
  static std::mutex mutex;
  static std::set<std::string> names;
  const std::scoped_lock lock(mutex);
  const Extent extent{*names.insert(name).first};
  settings_.capacity[extent] = capacity;
  return extent;
}

Value Graph::declare(const ValueInfo& info) {
  Value& value = named_[info.name];
  if (!value) value = add_value(info);
  return value;
}

Value Graph::input(const std::string& name, Rows rows) {
  return declare({name, DType::i32, rows, 1, Storage::input});
}

Value Graph::real_input(const std::string& name, Rows rows, int64_t cols) {
  return declare({name, DType::f32, rows, cols, Storage::input});
}

Value Graph::derived_input(const std::string& name, Rows rows, const Derivation& derivation) {
  const Value value = input(name, rows);
  derivations_.try_emplace(value.id, derivation);
  return value;
}

const Graph::Derivation* Graph::derivation_of(Value input) const {
  const auto found = derivations_.find(input.id);
  return found == derivations_.end() ? nullptr : &found->second;
}

Value Graph::row_keys(Value x) {
  const Extent rows = (*this)[x].rows.extent.value();
  return input(keys_column(rows), rows);
}

Value Graph::total(const std::string& name, int64_t parts) {
  if (totals_.contains(name)) return totals_[name];
  all_totals_ = declare({"totals", DType::f64, 1, 0, Storage::lasting});
  const int64_t first = (*this)[all_totals_].cols;
  values_[all_totals_.id].cols += parts;
  return totals_[name] = view(all_totals_, first, parts);
}

Value Graph::constant(const std::string& name, int64_t cols, std::vector<float> numbers) {
  const Value value =
      declare({name, DType::f32, std::ssize(numbers) / cols, cols, Storage::lasting});
  constants_[value.id] = std::move(numbers);
  return value;
}

Value Graph::parameter(const std::string& module, ParameterKind kind, std::vector<int64_t> shape,
                       Init init, int64_t padded, Sharding shard) {
  const std::string name = module + std::string(suffix_of(kind));
  if (named_.contains(name)) return find(name);
  const bool flat = shape.size() == 1;
  Parameter parameter{name, module, kind, std::move(shape), init, block_};
  parameter.shard = shard;
  parameter.part = mesh().tensor_rank() * shard.parts / mesh().tensor;
  std::vector<int64_t> own = parameter.shape;
  own[shard.dim] = parameter.range_of(parameter.part).count * shard.segments;
  const int64_t length = std::max(own.front(), padded);
  const int64_t rows = flat ? 1 : length;
  const int64_t cols =
      flat ? length : std::reduce(own.begin() + 1, own.end(), 1L, std::multiplies{});
  parameter.flat = flat;
  parameter.value = declare({name, settings_.dtype, rows, cols, Storage::view});
  if (!settings_.freezes || !settings_.freezes(name)) {
    parameter.gradient = add_value({name + ".grad", DType::f32, rows, cols, Storage::view});
    gradients_[parameter.value.id] = parameter.gradient;
  }
  places_[parameter.value.id] = parameters_.size();
  return parameters_.emplace_back(std::move(parameter)).value;
}

Value Graph::flat_parameter(const std::string& name, const std::vector<int64_t>& shape, Init init) {
  if (named_.contains(name)) return find(name);
  const Value value =
      parameter(name, ParameterKind::bare, {Parameter{.shape = shape}.count()}, init);
  parameters_.back().shape = shape;
  return value;
}

Value Graph::join(const std::string& name, const std::vector<Value>& parts) {
  if (parts.size() == 1) return parts.front();
  if (named_.contains(name)) return find(name);
  const auto parameter_of = [&](Value part) -> Parameter& {
    return parameters_[places_.at(part.id)];
  };
  int64_t count = 0;
  for (const Value part : parts) count += largest(part).count();
  const int64_t cols = parameter_of(parts.front()).flat ? count : (*this)[parts.front()].cols;
  const Value whole = declare({name, settings_.dtype, count / cols, cols, Storage::view});
  for (const Value part : parts) {
    parameter_of(part).whole = whole;
    parameter_of(part).follows = part != parts.front();
  }
  wholes_[parts.front().id] = whole;
  if (const Value first = gradient_of(parts.front())) {
    wholes_[first.id] = gradients_[whole.id] =
        add_value({name + ".grad", DType::f32, count / cols, cols, Storage::view});
  }
  return whole;
}

void Graph::treat_as_hidden(Value parameter) {
  parameters_[places_.at(parameter.id)].is_hidden = block_ != no_block;
}

void Graph::give_to_expert(Value parameter, bool is_here) {
  Parameter& one = parameters_[places_.at(parameter.id)];
  one.is_hidden = one.is_expert = true;
  one.is_elsewhere = !is_here;
}

void Graph::treat_as_bias(Value parameter) { parameters_[places_.at(parameter.id)].flat = true; }

void Graph::freeze(Value parameter) {
  gradients_.erase(parameter.id);
  Parameter& one = parameters_[places_.at(parameter.id)];
  one.gradient = {};
  gradients_.erase(one.whole.id);
}

const Parameter& Graph::parameter_of(Value value) const {
  return parameters_[places_.at(value.id)];
}

Value Graph::gradient_of(Value value) const {
  const auto found = gradients_.find(value.id);
  return found == gradients_.end() ? Value{} : found->second;
}

void Graph::place(Value view, Value base, int64_t offset) {
  for (const Value value : {view, wholes_.contains(view.id) ? wholes_[view.id] : view}) {
    values_[value.id].base = owner(base);
    values_[value.id].offset = (*this)[base].offset + offset;
  }
}

Value Graph::owner(Value value) const {
  const Value base = (*this)[value].base;
  return base ? base : value;
}

Tensor Graph::shape(Value value, const Sizes& sizes) const {
  const ValueInfo& info = (*this)[value];
  return {nullptr, info.dtype, info.rows.in(sizes), info.cols};
}

}  // namespace lockstep
