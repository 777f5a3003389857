#include "nn/layers.h"

#include <utility>

#include "core/error.h"

namespace lockstep::nn {
namespace {

using enum ParameterKind;

ops::Normed norm_layer(Graph& graph, const std::string& name, ops::NormInputs in,
                       NormKind kind = NormKind::layer) {
  const int64_t width = graph[in.x].cols;
  in.weight = norm_weight(graph, name, width, kind);
  in.centred = kind == NormKind::layer || kind == NormKind::layer_without_bias;
  in.from_one = kind == NormKind::rms_from_one;
  if (kind == NormKind::layer) in.bias = graph.parameter(name, bias, {width}, {});
  return ops::add_and_norm(graph, name, in);
}

}  // namespace

Value linear(Graph& graph, Value x, const std::vector<LinearModule>& modules,
             const LinearOptions& options, const std::string& joined_name, Split split) {
  const int ranks = graph.mesh().tensor;
  if (ranks == 1) split = Split::none;
  if (split != Split::none) x = ops::spread(graph, x, ops::Spread::over_context);
  const int outputs_dim = options.layout == ops::Linear::Layout::out_by_in ? 0 : 1;
  const int64_t inputs = graph[x].cols * (split == Split::inputs ? ranks : 1);

  std::vector<Value> weights, biases;
  for (const LinearModule& module : modules) {
    Sharding of_outputs, of_weight;
    if (split == Split::inputs) of_weight = {1 - outputs_dim, 1, ranks};
    if (split == Split::outputs) {
      of_outputs = {0, module.segments, module.shards > 0 ? module.shards : ranks};
      of_weight = {outputs_dim, of_outputs.segments, of_outputs.parts};
    }
    if (module.outputs / module.segments % of_outputs.parts != 0) {
      throw MeshRefusal("the {} outputs of {} do not divide among {} ranks", module.outputs,
                        module.name, ranks);
    }
    std::vector shape(2, inputs);
    shape[outputs_dim] = module.outputs;
    weights.push_back(
        graph.parameter(module.name, weight, shape, {.deviation = module.deviation}, 0, of_weight));
    graph.treat_as_hidden(weights.back());
    if (!options.bias) continue;
    biases.push_back(graph.parameter(module.name, bias, {module.outputs}, {}, 0, of_outputs));
  }
  const std::string& name = modules.size() > 1 ? joined_name : modules.front().name;
  const auto is_alike = [&](const std::vector<Value>& parts) {
    return std::ranges::all_of(parts, [&](Value part) {
      return !graph.gradient_of(part) == !graph.gradient_of(parts[0]);
    });
  };
  if (!is_alike(weights) || !is_alike(biases)) {  // frozen ones lie elsewhere
    std::vector<Value> results;
    results.reserve(modules.size());
    for (const LinearModule& module : modules) {
      results.push_back(linear(graph, x, {module}, options, "", split));
    }
    return ops::concatenate(graph, name, results);
  }
  ops::Linear layer{graph.join(name + ".weights", weights),
                    options.bias ? graph.join(name + ".biases", biases) : Value{}, options.layout,
                    options.result,
                    split == Split::outputs ? ColumnLayout::split : ColumnLayout::whole};
  if (split != Split::inputs) return ops::linear(graph, name, x, layer);

  layer.columns = ColumnLayout::partial;
  const Value after_sum = std::exchange(layer.bias, {});
  const Value y = ops::sum_parts(graph, ops::linear(graph, name, x, layer));
  return after_sum ? ops::add_bias(graph, name + ".biased", y, after_sum) : y;
}

Value embedding_table(Graph& graph, const std::string& name, int64_t entries, int64_t width,
                      float deviation) {
  return graph.parameter(name, weight, {entries, width}, {.deviation = deviation});
}

ops::Classifier word_table(Graph& graph, const std::string& name, int64_t words, int64_t width,
                           float deviation) {
  const Sharding shard{.parts = words < graph.mesh().tensor ? 1 : graph.mesh().tensor};
  const int64_t padded = round_up(ceil_div(words, shard.parts), 128);
  return {graph.parameter(name, weight, {words, width}, {.deviation = deviation}, padded, shard),
          words};
}

ops::Classifier class_table(Graph& graph, const std::string& name, int64_t classes, int64_t width,
                            float deviation) {
  const int64_t padded = round_up(classes, 128);
  return {graph.parameter(name, weight, {classes, width}, {.deviation = deviation}, padded),
          classes};
}

ops::Classifier with_bias(Graph& graph, const std::string& name, ops::Classifier head) {
  head.bias = graph.parameter(name, bias, {head.classes}, {}, graph.largest(head.table).rows,
                              graph.parameter_of(head.table).shard);
  return head;
}

Value norm_weight(Graph& graph, const std::string& name, int64_t width, NormKind kind) {
  return graph.parameter(name, weight, {width},
                         {.mean = kind == NormKind::rms_from_one ? 0.0f : 1.0f});
}

Value norm(Graph& graph, const std::string& name, Value x, float epsilon, NormKind kind,
           ops::Magnitude magnitude) {
  return norm_layer(graph, name, {.x = x, .epsilon = epsilon, .out = magnitude}, kind).out;
}

Value add_and_norm(Graph& graph, const std::string& name, Value residual, Value branch,
                   float dropout, float epsilon) {
  return norm_layer(graph, name, {branch, residual, {graph, dropout, branch}, {}, {}, epsilon}).out;
}

void ResidualStream::add(Value branch, float dropout_rate) {
  if (branch_) throw RunError("{} is added before a norm has taken the last", graph_[branch].name);
  branch_ = branch;
  dropout_ = ops::Dropout(graph_, dropout_rate, branch);
}

Value ResidualStream::norm(const std::string& name, NormKind kind) {
  const ops::Normed normed = norm_layer(graph_, name,
                                        {.x = std::exchange(branch_, {}),
                                         .residual = stream_,
                                         .dropout = dropout_,
                                         .epsilon = epsilon_,
                                         .sum = magnitude_},
                                        kind);
  stream_ = normed.sum;
  return normed.out;
}

}  // namespace lockstep::nn
