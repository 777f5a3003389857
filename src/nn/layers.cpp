#include "nn/layers.h"

#include <utility>

#include "core/error.h"

namespace lockstep::nn {
namespace {

using enum ParameterKind;

ops::Normed norm_layer(Graph& graph, const std::string& name, ops::NormInputs in) {
  const int64_t width = graph[in.x].cols;
  in.weight = graph.parameter(name, weight, {width}, {.mean = 1});
  if (in.centred) in.bias = graph.parameter(name, bias, {width}, {});
  return ops::add_and_norm(graph, name, in);
}

}  // namespace

Value linear(Graph& graph, Value x, const std::vector<LinearModule>& modules,
             const LinearOptions& options, const std::string& joined_name) {
  std::vector<Value> weights, biases;
  for (const auto& [module, outputs, deviation] : modules) {
    std::vector shape{outputs, graph[x].cols};
    if (options.layout == ops::Linear::Layout::in_by_out) std::swap(shape[0], shape[1]);
    weights.push_back(graph.parameter(module, weight, shape, {.deviation = deviation}));
    if (options.bias) biases.push_back(graph.parameter(module, bias, {outputs}, {}));
  }
  const std::string& name = modules.size() > 1 ? joined_name : modules.front().name;
  return ops::linear(graph, name, x,
                     {graph.join(name + ".weights", weights),
                      options.bias ? graph.join(name + ".biases", biases) : Value{}, options.layout,
                      options.result});
}

Value embedding_table(Graph& graph, const std::string& name, int64_t entries, int64_t width,
                      float deviation) {
  return graph.parameter(name, weight, {entries, width}, {.deviation = deviation});
}

ops::Classifier word_table(Graph& graph, const std::string& name, int64_t words, int64_t width,
                           float deviation) {
  const int64_t padded = round_up(words, 128);
  return {graph.parameter(name, weight, {words, width}, {.deviation = deviation}, padded), words};
}

ops::Classifier with_bias(Graph& graph, const std::string& name, ops::Classifier head) {
  head.bias = graph.parameter(name, bias, {head.classes}, {}, graph.largest(head.table).rows);
  return head;
}

Value layer_norm(Graph& graph, const std::string& name, Value x, float epsilon) {
  return norm_layer(graph, name, {.x = x, .epsilon = epsilon}).out;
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

Value ResidualStream::norm(const std::string& name, bool centred) {
  const ops::Normed normed = norm_layer(graph_, name,
                                        {.x = std::exchange(branch_, {}),
                                         .residual = stream_,
                                         .dropout = dropout_,
                                         .epsilon = epsilon_,
                                         .centred = centred,
                                         .sum = magnitude_});
  stream_ = normed.sum;
  return normed.out;
}

}  // namespace lockstep::nn
