#include "core/error.h"
#include "graph/backward.h"
#include "ops/ops.h"

namespace lockstep::ops {

DType type_for(const Graph& graph, Magnitude magnitude) {
  const DType dtype = graph.settings().dtype;
  return magnitude == Magnitude::large && dtype == DType::f16 ? DType::f32 : dtype;
}

Value linear(Graph& graph, const std::string& name, Value x, const Linear& layer) {
  const Value weight = layer.weight, bias = layer.bias;
  if (bias && layer.result == Magnitude::large) {
    throw RunError("{}: a layer with large results cannot have a bias", name);
  }
  if (layer.columns != ColumnLayout::partial) require_whole_columns(graph[x], name);
  const bool out_by_in = layer.layout == Linear::Layout::out_by_in;
  const int64_t outputs = out_by_in ? graph.largest(weight).rows : graph[weight].cols;
  const Value y = graph.add_value({.name = name,
                                   .dtype = type_for(graph, layer.result),
                                   .rows = graph[x].rows,
                                   .cols = outputs,
                                   .columns = layer.columns});

  const auto forward = [=](Frame& f) {
    f.run(kernels::Matmul{.a = f.read(x),
                          .b = f.read(weight),
                          .bias = f.read(bias),
                          .out = f.write(y),
                          .transpose_b = out_by_in});
  };
  const auto derivative = [=](Backward& backward) {
    const Value dy = backward.of(y);
    // The parameters go first, so that x can be freed before dx is made.
    if (backward.trains(weight)) {
      backward.add([=](Frame& f) {
        const auto [dw, accumulate] = f.gradient(weight);
        f.run(kernels::Matmul{.a = f.read(out_by_in ? dy : x),
                              .b = f.read(out_by_in ? x : dy),
                              .out = dw,
                              .transpose_a = true,
                              .accumulate = accumulate});
      });
    }
    if (backward.trains(bias) && !backward.bias_is_taken_over(y)) {
      backward.add([=](Frame& f) {
        const auto [db, accumulate] = f.gradient(bias);
        f.run(kernels::ColumnSum{f.read(dy), db, accumulate});
      });
    }
    const Backward::Target dx = backward.onto(x);
    if (!dx.value) return;
    backward.add([=](Frame& f) {
      f.run(kernels::Matmul{.a = f.read(dy),
                            .b = f.read(weight),
                            .out = dx.in(f),
                            .transpose_b = !out_by_in,
                            .accumulate = dx.accumulate});
    });
  };
  graph.add(name, forward, derivative, Projection{x, y, weight, bias, out_by_in});
  return y;
}

Value add_bias(Graph& graph, const std::string& name, Value x, Value bias) {
  const Value y = graph.like(x, name);
  const auto forward = [=](Frame& f) {
    f.run(kernels::AddBias{f.read(x), f.read(bias), f.write(y)});
  };
  const auto derivative = [=](Backward& backward) {
    const Value dy = backward.of(y);
    backward.pass(x, dy);
    if (!backward.trains(bias)) return;
    backward.add([=](Frame& f) {
      const auto [db, accumulate] = f.gradient(bias);
      f.run(kernels::ColumnSum{f.read(dy), db, accumulate});
    });
  };
  graph.add(name, forward, derivative);
  return y;
}

Value scale(Graph& graph, const std::string& name, Value x, float factor) {
  if (factor == 1) return x;
  const Value y = graph.like(x, name);
  const auto apply = [=](Value from, Value to) -> Work {
    return [=](Frame& f) { f.run(kernels::Affine{f.read(from), f.write(to), factor}); };
  };
  graph.add(name, apply(x, y),
            [=](Backward& backward) { backward.add(apply(backward.of(y), backward.to(x))); });
  return y;
}

Value concatenate(Graph& graph, const std::string& name, const std::vector<Value>& parts) {
  ValueInfo info = graph[parts.front()];
  info.name = name;
  info.cols = 0;
  std::vector<std::pair<Value, Range>> places;
  for (const Value part : parts) {
    info.cols = places.emplace_back(part, Range{info.cols, graph[part].cols}).second.end();
  }
  const Value y = graph.add_value(info);
  const auto forward = [=](Frame& f) {
    for (const auto& [part, at] : places) {
      f.run(kernels::Copy{f.read(part), f.write(y).slice_cols(at.first, at.count)});
    }
  };
  graph.add(name, forward, [=](Backward& backward) {
    for (const auto& [part, columns] : places) {
      const Value dx = backward.to(part);
      if (!dx) continue;
      backward.add([dx, at = columns, dy = backward.of(y)](Frame& f) {
        f.run(kernels::Copy{f.read(dy).slice_cols(at.first, at.count), f.write(dx)});
      });
    }
  });
  return y;
}

}  // namespace lockstep::ops
