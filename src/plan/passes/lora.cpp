#include "plan/passes/lora.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.h"
#include "graph/backward.h"
#include "ops/ops.h"

namespace lockstep {
namespace {

// What PyTorch calls a linear layer. One projection may compute several, side by side.
struct Module {
  std::string name;
  int64_t first_output;
  int64_t outputs;  // on this rank
  Parameter weight;
  int outputs_dim;
  Value b;  // its adapter's

  Tensor in(const Tensor& y) const { return y.slice_cols(first_output, outputs); }
  // A factor is split as the weight is, along the dimension that they share.
  Value factor(Graph& graph, ParameterKind kind, int64_t rank, Init init) const {
    const int dim = kind == ParameterKind::lora_b ? 0 : 1;
    const int weights_dim = dim == 0 ? outputs_dim : 1 - outputs_dim;
    std::vector shape(2, rank);
    shape[dim] = weight.shape[weights_dim];
    const Sharding& of_weight = weight.shard;
    return graph.parameter(name, kind, shape, init, 0,
                           of_weight.dim == weights_dim
                               ? Sharding{dim, of_weight.segments, of_weight.parts}
                               : Sharding{});
  }
  bool matches(const std::string& target) const {
    return target == Lora::every_target || name == target || name.ends_with("." + target);
  }
};

// The pretrained ones.
std::vector<Module> modules_of(const Graph& graph, const Lora& lora, const Node& node) {
  if (!node.projection) return {};
  std::vector<Module> modules;
  int64_t first = 0;
  for (const Parameter& p : graph.parameters()) {
    if (p.value != node.projection->weight && p.whole != node.projection->weight) continue;
    const Tensor shape = graph.largest(p.value);
    const int64_t outputs = node.projection->weight_is_out_by_in ? shape.rows : shape.cols;
    const bool is_pretrained = p.kind == ParameterKind::weight && !lora.is_fresh(p);
    if (is_pretrained)
      modules.push_back(
          {p.module, first, outputs, p, node.projection->weight_is_out_by_in ? 0 : 1});
    first += outputs;
  }
  return modules;
}

std::vector<Module> targets_in(const Graph& graph, const Lora& lora, const Node& node) {
  std::vector<Module> modules = modules_of(graph, lora, node);
  std::erase_if(modules, [&](const Module& module) {
    return std::ranges::none_of(lora.targets,
                                [&](const auto& word) { return module.matches(word); });
  });
  return modules;
}

// x A^T for all the modules at once. It is an ordinary projection, with the ordinary derivative.
Value project_down(Graph& graph, const Lora& lora, const Node& node,
                   const std::vector<Module>& modules) {
  const Value x = node.projection.value().x;
  const int64_t inputs = modules.front().weight.shape[1 - modules.front().outputs_dim];
  // The variance of PEFT's uniform numbers.
  const Init init{.deviation = 1 / std::sqrt(3 * static_cast<float>(inputs))};
  std::vector<Value> parts;
  parts.reserve(modules.size());
  for (const Module& module : modules) {
    parts.push_back(module.factor(graph, ParameterKind::lora_a, lora.rank, init));
  }
  const Value a = graph.join(modules.front().name + ".lora_A.joined", parts);
  const Value kept =
      ops::drop(graph, node.name + ".lora_dropout", x, static_cast<float>(lora.dropout));
  return ops::linear(graph, node.name + ".lora_A", kept,
                     {.weight = a,
                      .columns = graph[x].columns == ColumnLayout::split ? ColumnLayout::partial
                                                                         : ColumnLayout::whole});
}

// y += scale * down B^T, in each module's columns. It joins the projection's own node, so that y
// keeps one writer.
void project_up(Graph& graph, const Lora& lora, Node& node, std::vector<Module> modules,
                Value down) {
  for (Module& module : modules) {
    module.b = module.factor(graph, ParameterKind::lora_b, lora.rank, {});
  }
  const Value y = node.projection.value().y;
  const auto scale = static_cast<float>(lora.scale());
  const auto part = [rank = lora.rank](const Tensor& narrow, size_t module) {
    return narrow.slice_cols(static_cast<int64_t>(module) * rank, rank);
  };

  const auto forward = [=, frozen = node.work](Frame& f) {
    frozen(f);
    for (size_t i = 0; i < modules.size(); ++i) {
      f.run(kernels::Matmul{.a = part(f.read(down), i),
                            .b = f.read(modules[i].b),
                            .out = modules[i].in(f.write(y)),
                            .transpose_b = true,
                            .accumulate = true,
                            .scale = scale});
    }
  };
  const auto derivative = [=, frozen = node.derivative](Backward& backward) {
    backward.add([=, dy = backward.of(y), ddown = backward.to(down)](Frame& f) {
      for (size_t i = 0; i < modules.size(); ++i) {
        const Tensor grad = modules[i].in(f.read(dy));
        const auto [db, accumulate] = f.gradient(modules[i].b);
        f.run(kernels::Matmul{.a = grad,
                              .b = part(f.read(down), i),
                              .out = db,
                              .transpose_a = true,
                              .accumulate = accumulate,
                              .scale = scale});
        f.run(kernels::Matmul{
            .a = grad, .b = f.read(modules[i].b), .out = part(f.write(ddown), i), .scale = scale});
      }
    });
    frozen(backward);
  };
  const std::optional<Projection> projection = node.projection;
  node = graph.trace(node.name, node.phase, node.block, forward);
  node.derivative = derivative;
  node.projection = projection;
}

void require_matches(const Graph& graph, const Lora& lora, const Nodes& forward) {
  std::set<std::string> unmatched(lora.targets.begin(), lora.targets.end());
  std::set<std::string> known;
  for (const Node& node : forward) {
    for (const Module& module : modules_of(graph, lora, node)) {
      std::erase_if(unmatched, [&](const auto& word) { return module.matches(word); });
      known.insert(module.name.substr(module.name.rfind('.') + 1));
    }
  }
  if (unmatched.empty()) return;
  throw InputError("{}: the model has no linear layer {}; it has {}, and {} takes them all",
                   lora.where, *unmatched.begin(), fmt::join(known, ", "), Lora::every_target);
}

}  // namespace

bool is_adapter(std::string_view parameter) {
  return parameter.ends_with(Lora::a_suffix) || parameter.ends_with(Lora::b_suffix);
}

Nodes add_adapters(Graph& graph, const Lora& lora, Nodes nodes) {
  return graph.rewrite(std::move(nodes), [&](Node& node) {
    const std::vector<Module> modules = targets_in(graph, lora, node);
    if (modules.empty()) return;
    project_up(graph, lora, node, modules, project_down(graph, lora, node, modules));
  });
}

void freeze_pretrained(Graph& graph, const Lora& lora, const Nodes& forward) {
  require_matches(graph, lora, forward);
  for (const Parameter& parameter : graph.parameters()) {
    if (!parameter.is_adapter() && !lora.is_fresh(parameter)) graph.freeze(parameter.value);
  }
}

// Matrices that one product joins must lie side by side, so they are spared together.
std::set<std::string> quantized_parameters(const Graph& graph, const Lora& lora) {
  if (!lora.quantizes) return {};
  const auto is_spared = [&](const Parameter& one) {
    return lora.is_spared && lora.is_spared(one);
  };
  std::set<int> spared;
  for (const Parameter& one : graph.parameters()) {
    if (one.whole && is_spared(one)) spared.insert(one.whole.id);
  }
  std::set<std::string> names;
  for (const Parameter& one : graph.parameters()) {
    if (one.is_hidden && !one.gradient && !is_spared(one) && !spared.contains(one.whole.id))
      names.insert(one.name);
  }
  return names;
}

bool adapts_in_by_out(const Graph& graph, const Lora& lora, const Nodes& nodes) {
  return std::ranges::any_of(nodes, [&](const Node& node) {
    return !targets_in(graph, lora, node).empty() && !node.projection.value().weight_is_out_by_in;
  });
}

}  // namespace lockstep
