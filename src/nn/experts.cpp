#include "nn/experts.h"

#include <span>

#include "core/error.h"

namespace lockstep::nn {
namespace {

// Every rank declares all experts' matrices, and joins its own.
Value stack_matrices(Graph& graph, const std::string& name, const Experts& layer,
                     std::span<const char* const> modules, const std::vector<int64_t>& shape,
                     int inner_dim) {
  const Range own = ops::own_experts(graph.mesh(), layer.count);
  std::vector<Value> parts;
  Value first;
  for (int64_t expert = 0; expert < layer.count; ++expert) {
    for (const char* module : modules) {
      const Value weight = graph.parameter(
          fmt::format("{}.{}.{}", name, expert, module), ParameterKind::weight, shape,
          {.deviation = layer.deviation}, 0, {inner_dim, 1, graph.mesh().tensor});
      const bool is_here = expert >= own.first && expert < own.end();
      graph.give_to_expert(weight, is_here);
      if (is_here) parts.push_back(weight);
      if (!first) first = weight;
      if (!graph.gradient_of(weight) == !graph.gradient_of(first)) continue;
      throw InputError("model.freeze: {} and {} can only be frozen together", graph[first].name,
                       graph[weight].name);
    }
  }
  return graph.join(fmt::format("{}.{}", name, modules.front()), parts);
}

}  // namespace

Value Experts::operator()(Graph& graph, const std::string& name, Value x, Value tokens) const {
  const int ranks = graph.mesh().tensor;
  if (inner % ranks != 0) {
    throw MeshRefusal("an expert's width of {} does not divide among {} ranks", inner, ranks);
  }
  const int64_t width = graph[x].cols;
  const Value gate = graph.parameter(name + ".gate", ParameterKind::weight, {count, width},
                                     {.deviation = deviation});
  const std::string all = name + ".experts";
  const Value in =
      stack_matrices(graph, all, *this, std::span(modules).first(2), {inner, width}, 0);
  const Value out =
      stack_matrices(graph, all, *this, std::span(modules).last(1), {width, inner}, 1);

  const auto apply = [&](Value rows, const Grouping& grouping) {
    using enum ColumnLayout;
    const Value wide =
        ops::grouped_linear(graph, all + ".gate_up", rows, in, grouping, ranks > 1 ? split : whole);
    const Value active = ops::activation(graph, all + ".act", function, wide, true);
    return ops::grouped_linear(graph, all + ".down", active, out, grouping,
                               ranks > 1 ? partial : whole);
  };
  return ops::mix_experts(graph, all, ops::route(graph, name + ".gate", x, gate, tokens, router),
                          count, apply);
}

}  // namespace lockstep::nn
