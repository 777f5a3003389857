#include "nn/layers.h"

#include <utility>

#include "core/error.h"

namespace lockstep::nn {
namespace {

ops::Normed norm_layer(Graph& graph, const std::string& name, ops::NormInputs in) {
  const int64_t width = graph[in.x].cols;
  in.weight = graph.parameter(name + ".weight", {width}, {.mean = 1});
  if (in.centred) in.bias = graph.parameter(name + ".bias", {width}, {});
  return ops::add_and_norm(graph, name, in);
}

}  // namespace

Value linear(Graph& graph, const std::string& name, Value x, int64_t outputs,
             const LinearOptions& options) {
  std::vector shape{outputs, graph[x].cols};
  if (options.layout == ops::Linear::Layout::in_by_out) std::swap(shape[0], shape[1]);
  const Value weight = graph.parameter(name + ".weight", shape, {.deviation = options.deviation});
  const Value bias = options.bias ? graph.parameter(name + ".bias", {outputs}, {}) : Value{};
  return ops::linear(graph, name, x, {weight, bias, options.layout, options.result});
}

Value joined_linear(Graph& graph, const std::string& name, Value x,
                    const std::vector<LinearPart>& parts, bool bias) {
  std::vector<Value> weights, biases;
  for (const auto& [part, outputs, deviation] : parts) {
    weights.push_back(
        graph.parameter(part + ".weight", {outputs, graph[x].cols}, {.deviation = deviation}));
    if (bias) biases.push_back(graph.parameter(part + ".bias", {outputs}, {}));
  }
  return ops::linear(graph, name, x,
                     {graph.join(name + ".weights", weights),
                      bias ? graph.join(name + ".biases", biases) : Value{}});
}

Value dense(Graph& graph, const std::string& name, Value x, int64_t outputs, float deviation) {
  return linear(graph, name, x, outputs,
                {.deviation = deviation, .layout = ops::Linear::Layout::in_by_out});
}

Value embedding_table(Graph& graph, const std::string& name, int64_t entries, int64_t width,
                      float deviation) {
  return graph.parameter(name + ".weight", {entries, width}, {.deviation = deviation});
}

ops::Classifier word_table(Graph& graph, const std::string& name, int64_t words, int64_t width,
                           float deviation) {
  const int64_t padded = round_up(words, 128);
  return {graph.parameter(name + ".weight", {words, width}, {.deviation = deviation}, padded),
          words};
}

ops::Classifier with_bias(Graph& graph, const std::string& name, ops::Classifier head) {
  head.bias = graph.parameter(name + ".bias", {head.classes}, {}, graph.largest(head.table).rows);
  return head;
}

Value layer_norm(Graph& graph, const std::string& name, Value x, float epsilon) {
  return norm_layer(graph, name, {.x = x, .epsilon = epsilon}).out;
}

Value add_and_norm(Graph& graph, const std::string& name, Value residual, Value branch,
                   const ops::Dropout& dropout, float epsilon) {
  return norm_layer(graph, name, {branch, residual, dropout, {}, {}, epsilon}).out;
}

ops::Rotation normed_rotation(Graph& graph, const std::string& name, Value sinusoids,
                              float epsilon) {
  const int64_t head_size = graph[sinusoids].cols;
  return {sinusoids, graph.parameter(name + ".q_norm.weight", {head_size}, {.mean = 1}),
          graph.parameter(name + ".k_norm.weight", {head_size}, {.mean = 1}), epsilon};
}

void ResidualStream::add(Value branch, float dropout_rate) {
  if (branch_) throw RunError("{} is added before a norm has taken the last", graph_[branch].name);
  branch_ = branch;
  dropout_ = ops::Dropout(graph_, dropout_rate, row_keys_);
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
