#include "graph/backward.h"
#include "ops/ops.h"

namespace lockstep::ops {

Value activation(Graph& graph, const std::string& name, kernels::Nonlinearity function, Value x,
                 bool gated, const Dropout& of_whole) {
  const Value y =
      graph.activation(name, graph[x].rows, graph[x].cols / (gated ? 2 : 1), graph[x].columns);
  const Dropout dropout = of_whole.on(graph, y);

  const auto forward = [=](Frame& f) {
    f.run(kernels::Activation{function, f.read(x), f.write(y), dropout.mask(f)});
  };
  const auto derivative = [=](Backward& backward) {
    const Value dy = backward.of(y), dx = backward.to(x);
    backward.add([=, x_bias = backward.take_over_bias(x)](Frame& f) {
      f.run(kernels::ActivationBackward{function, f.read(x), f.read(dy), f.write(dx),
                                        dropout.mask(f), f.gradient(x_bias)});
    });
  };
  graph.add(name, forward, derivative);
  return y;
}

Value gate(Graph& graph, const std::string& name, kernels::Nonlinearity function, Value gates,
           Value x) {
  return activation(graph, name, function, concatenate(graph, name + ".both", {gates, x}), true);
}

}  // namespace lockstep::ops
