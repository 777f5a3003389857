#include "nn/sublayers.h"

namespace lockstep::nn {
namespace {

LinearModule module_of(const std::string& name, const Projections::Module& part, int64_t outputs) {
  return {name + "." + part.name, outputs, part.deviation};
}

Value project_out(Graph& graph, const std::string& name, const Projections& projections,
                  Value inner, Value x) {
  return linear(graph, inner, {module_of(name, projections.out, graph[x].cols)},
                projections.out_options, "", Split::inputs);
}

std::vector<LinearModule> qkv_modules(const Graph& graph, const std::string& name,
                                      const Attention& layer) {
  const ops::AttentionOptions& options = layer.options;
  const std::vector<Projections::Module>& in = layer.projections.in;
  std::vector<LinearModule> modules;
  for (size_t i = 0; i < in.size(); ++i) {
    const int64_t heads = i == 0 ? options.heads : options.key_heads;
    const int segments = in.size() == 1 ? 3 : 1;
    LinearModule& module =
        modules.emplace_back(module_of(name, in[i], segments * heads * options.head_size));
    module.segments = segments;
    module.shards = ops::shards_of_heads(graph.mesh(), options, heads);
  }
  return modules;
}

// One module with fewer keys than queries cannot be cut into equal segments. So each tensor rank
// keeps all of it, for its own rows, and then takes its heads of all rows.
Value project_unequal_parts(Graph& graph, const std::string& name, const Attention& layer,
                            Value x) {
  const ops::AttentionOptions& options = layer.options;
  const int64_t size = options.head_size, outputs = (options.heads + 2 * options.key_heads) * size;
  Value all = linear(graph, x, {module_of(name, layer.projections.in[0], outputs)},
                     layer.projections.in_options);
  const Mesh& mesh = graph.mesh();
  if (mesh.tensor == 1) return all;
  all = ops::spread(graph, all, ops::Spread::over_context);
  std::vector<Value> parts;
  int64_t first = 0;
  for (const int64_t heads : {options.heads, options.key_heads, options.key_heads}) {
    const int64_t own = heads / ops::shards_of_heads(mesh, options, heads);
    const int64_t before = first + mesh.tensor_rank() * heads / mesh.tensor;
    parts.push_back(ops::take_columns(graph, all, {before * size, own * size}));
    first += heads;
  }
  return ops::concatenate(graph, name + ".qkv", parts);
}

struct Projected {
  Value qkv;
  Value gates;  // optional
};

Projected project_in(Graph& graph, const std::string& name, const Attention& layer, Value x) {
  if (layer.projections.in.size() == 1 && layer.options.key_heads < layer.options.heads) {
    return {project_unequal_parts(graph, name, layer, x)};
  }
  std::vector<LinearModule> modules = qkv_modules(graph, name, layer);
  const auto project = [&](const std::vector<LinearModule>& some, const char* suffix) {
    return linear(graph, x, some, layer.projections.in_options, name + suffix, Split::outputs);
  };
  if (!layer.is_gated) return {project(modules, ".qkv")};
  x = ops::spread(graph, x, ops::Spread::over_context);
  modules[0].outputs *= 2;
  const int64_t size = layer.options.head_size;
  const Value both = project({modules[0]}, ""), kv = project({modules[1], modules[2]}, ".kv");
  const Value queries = ops::take_columns(graph, both, {0, size}, 2 * size);
  return {ops::concatenate(graph, name + ".qkv", {queries, kv}),
          ops::take_columns(graph, both, {size, size}, 2 * size)};
}

}  // namespace

Value FeedForward::operator()(Graph& graph, const std::string& name, Value x) const {
  std::vector<LinearModule> modules;
  modules.reserve(projections.in.size());
  for (const auto& part : projections.in) modules.push_back(module_of(name, part, inner));
  if (is_fused) modules[0].outputs *= modules[0].segments = 2;
  const Value wide =
      linear(graph, x, modules, projections.in_options, name + ".gate_up", Split::outputs);
  const Value active =
      ops::activation(graph, name + ".act", function, wide, is_fused || modules.size() == 2,
                      dropout ? ops::Dropout(graph, *dropout, x) : ops::Dropout());
  return project_out(graph, name, projections, active, x);
}

Value Attention::operator()(Graph& graph, const std::string& name, Value x,
                            const ops::Selection& wanted) const {
  const auto [qkv, gates] = project_in(graph, name, *this, x);
  ops::AttentionOptions own = options;
  own.dropout = {graph, dropout, x};
  if (head_norms) {
    own.rotation.query_weight = norm_weight(graph, name + ".q_norm", own.head_size, *head_norms);
    own.rotation.key_weight = norm_weight(graph, name + ".k_norm", own.head_size, *head_norms);
    own.rotation.from_one = head_norms == NormKind::rms_from_one;
  }
  Value mixed = ops::self_attention(graph, name, qkv, own);
  if (gates)
    mixed = ops::gate(graph, name + ".gated", kernels::Nonlinearity::sigmoid, gates, mixed);
  if (wanted.rows) mixed = ops::select_rows(graph, name + ".wanted", mixed, wanted);
  return project_out(graph, name, projections, mixed, x);
}

Value Attention::across(Graph& graph, const std::string& name, Value x, ops::Memory source,
                        Extent known) const {
  const std::vector<LinearModule> qkv = qkv_modules(graph, name, *this);
  const Value queries = linear(graph, x, {qkv.at(0)}, projections.in_options, "", Split::outputs);
  const Value kv = linear(graph, source.keys_and_values, {qkv.at(1), qkv.at(2)},
                          projections.in_options, name + ".kv", Split::outputs);
  source.keys_and_values = ops::remember(graph, name + ".memory", kv, options, known);
  ops::AttentionOptions own = options;
  own.dropout = {graph, dropout, x};
  const Value mixed = ops::cross_attention(graph, name, queries, source, own);
  return project_out(graph, name, projections, mixed, x);
}

Value PostNormBlock::operator()(Graph& graph, const std::string& name, Value x,
                                const ops::Selection& wanted) const {
  const auto add = [&](const Norm& after, Value branch) {
    return x = add_and_norm(graph, name + after.name, x, branch, after.dropout, epsilon);
  };
  const Value attended = attention(graph, name + ".attention", x, wanted);
  if (wanted.rows) x = ops::select_rows(graph, name + ".wanted_input", x, wanted);
  add(after_attention, attended);
  return add(after_feed_forward, feed_forward(graph, name + feed_forward_name, x));
}

}  // namespace lockstep::nn
