#include "ops/recurrent.h"

#include "graph/backward.h"

namespace lockstep::ops {

Value causal_convolution(Graph& graph, const std::string& name, Value x, Value weight,
                         Value positions) {
  x = spread(graph, x, Spread::whole);
  const Value y = graph.like(x, name);
  const Value all = cached(graph, name + ".cache", x);
  const Value places = all == x ? Value{} : graph.input(CacheLayout::rows_input, graph[x].rows);
  const auto kernel = [=](Frame& f, const Tensor& out) {
    return kernels::CausalConvolution{f.read(all), f.read(weight), f.read(positions),
                                      f.read(places), out};
  };
  const auto derivative = [=](Backward& backward) {
    const Value dx = backward.like(x);
    backward.pass(x, dx);
    backward.add([=, dy = backward.of(y)](Frame& f) {
      f.run(kernels::CausalConvolutionBackward{kernel(f, {}), f.read(dy), f.write(dx),
                                               f.gradient(weight)});
    });
  };
  graph.add(
      name, [=](Frame& f) { f.run(kernel(f, f.write(y))); }, derivative);
  return y;
}

Value delta_rule(Graph& graph, const std::string& name, DeltaInputs in) {
  constexpr int64_t chunk = kernels::DeltaRule::chunk;
  in.qkv = spread(graph, in.qkv, Spread::whole);
  in.gates = spread(graph, in.gates, Spread::whole);
  const Rows rows = graph[in.qkv].rows;
  const int64_t width = graph[in.qkv].cols - 2 * in.key_heads * in.key_size;
  const int64_t remembered = in.key_size * width, heads = graph[in.log_rates].cols;
  const Value y = graph.activation(name, rows, width);
  Value states, memories, slots;
  if (graph.mode() == Mode::training) {
    states = graph.add_value({name + ".states", DType::f32, rows, ceil_div(remembered, chunk)});
  } else if (keeps_cache(graph)) {
    const int64_t sequences = graph.settings().capacity[extents::predictions];
    memories =
        graph.declare({name + ".memories", DType::f32, sequences, remembered, Storage::lasting});
    slots = graph.input(CacheLayout::slots_input, extents::predictions);
  }

  const auto kernel = [=](Frame& f, const Tensor& out, const Tensor& room) {
    return kernels::DeltaRule{
        .qkv = f.read(in.qkv),
        .gates = f.read(in.gates),
        .log_rates = f.read(in.log_rates),
        .step_biases = f.read(in.step_biases),
        .offsets = f.read(in.boundaries),
        .key_heads = in.key_heads,
        .key_size = in.key_size,
        .out = out,
        .states = room ? Tensor{room.data, DType::f32, room.rows / chunk, remembered} : Tensor{},
        .memories = f.update(memories),
        .slots = f.read(slots),
        .positions = f.read(in.positions)};
  };
  const auto derivative = [=, &graph](Backward& backward) {
    const Value dqkv = backward.like(in.qkv), dgates = backward.like(in.gates);
    backward.pass(in.qkv, dqkv);
    backward.pass(in.gates, dgates);
    const Value rate_terms = graph.add_value({name + ".rate_terms", DType::f32, rows, heads});
    const Value bias_terms = graph.like(rate_terms, name + ".bias_terms");
    backward.add([=, dy = backward.of(y)](Frame& f) {
      f.run(kernels::DeltaRuleBackward{kernel(f, f.read(dy), f.read(states)), f.read(dy),
                                       f.write(dqkv), f.write(dgates), f.scratch(rate_terms),
                                       f.scratch(bias_terms)});
      for (const auto& [terms, parameter] :
           {std::pair(rate_terms, in.log_rates), {bias_terms, in.step_biases}}) {
        const auto [grad, accumulate] = f.gradient(parameter);
        if (grad) f.run(kernels::ColumnSum{f.scratch(terms), grad, accumulate});
      }
    });
  };
  // The states are no result, since some of their rows are never written.
  graph.add(
      name, [=](Frame& f) { f.run(kernel(f, f.write(y), f.scratch(states))); }, derivative);
  return y;
}

}  // namespace lockstep::ops
