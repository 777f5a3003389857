#include "nn/delta_net.h"

#include "ops/recurrent.h"

namespace lockstep::nn {

Value GatedDeltaNet::operator()(Graph& graph, const std::string& name, Value x, Value boundaries,
                                Value positions) const {
  const int64_t width = heads * value_size, channels = 2 * key_heads * key_size + width;
  const auto module = [&](const char* own, int64_t outputs) {
    return LinearModule{name + own, outputs, deviation};
  };
  const auto for_each_head = [&](const char* own, Init init) {
    return graph.parameter(name + own, ParameterKind::bare, {heads}, init);
  };
  const LinearOptions plain{.bias = false};

  Value qkv = linear(graph, x, {module(".in_proj_qkv", channels)}, plain);
  const Value weight = graph.parameter(name + ".conv1d", ParameterKind::weight, {channels, 1, taps},
                                       {.deviation = deviation});
  qkv = ops::causal_convolution(graph, name + ".conv1d", qkv, weight, positions);
  const Value read = ops::delta_rule(
      graph, name,
      {.qkv = ops::activation(graph, name + ".act", function, qkv),
       .gates = linear(graph, x, {module(".in_proj_b", heads), module(".in_proj_a", heads)}, plain,
                       name + ".gates"),
       // About the logarithms of transformers' rates, which are uniform up to 16.
       .log_rates = for_each_head(".A_log", {.mean = 1.8f, .deviation = 0.7f}),
       .step_biases = for_each_head(".dt_bias", {.mean = 1}),
       .boundaries = boundaries,
       .positions = positions,
       .key_heads = key_heads,
       .key_size = key_size});
  const ops::Normed normed =
      ops::add_and_norm(graph, name + ".norm",
                        {.x = read,
                         .weight = norm_weight(graph, name + ".norm", value_size, NormKind::rms),
                         .epsilon = epsilon,
                         .centred = false});
  const Value gated = ops::gate(graph, name + ".gated", kernels::Nonlinearity::silu,
                                linear(graph, x, {module(".in_proj_z", width)}, plain), normed.out);
  return linear(graph, gated, {module(".out_proj", graph[x].cols)}, plain);
}

}  // namespace lockstep::nn
