#include "graph/backward.h"
#include "ops/ops.h"

namespace lockstep::ops {

NormWeight::NormWeight(Graph& graph, Value parameter, bool from_one, DType dtype)
    : parameter_(parameter), shift_(from_one ? 1 : 0) {
  if (!parameter || (!from_one && dtype == graph[parameter].dtype)) return;
  copy_ = graph.add_value({graph[parameter].name + ".used", dtype, 1, graph[parameter].cols});
}

Tensor NormWeight::read(Frame& frame) const {
  if (!copy_) return frame.read(parameter_);
  frame.run(kernels::Affine{frame.read(parameter_), frame.scratch(copy_), 1, shift_});
  return frame.scratch(copy_);
}

Normed add_and_norm(Graph& graph, const std::string& name, NormInputs in) {
  require_whole_columns(graph[in.x], name);
  in.x = spread(graph, in.x, Spread::over_all);
  in.residual = spread(graph, in.residual, Spread::over_all);
  in.dropout = in.dropout.on(graph, in.x);

  const bool adds = in.residual || in.dropout.active();
  const Rows rows = graph[in.x].rows;
  const int64_t width = graph[in.x].cols;
  const DType sum_type = graph[in.x].dtype == DType::f32 ? DType::f32 : type_for(graph, in.sum);
  const Value sum = adds ? graph.add_value({name + ".sum", sum_type, rows, width}) : in.x;
  const Value y = graph.add_value({name, type_for(graph, in.out), rows, width});
  const int64_t heads = width / graph[in.weight].cols;
  const Value moments = graph.add_value({name + ".moments", DType::f32, rows, 2 * heads});
  const NormWeight weight(graph, in.weight, in.from_one, graph[y].dtype);
  const NormWeight narrow_weight(graph, in.weight, in.from_one, graph.settings().dtype);
  const auto by_head = [heads](const Tensor& all) {
    return Tensor{all.data, all.dtype, all.rows * heads, all.cols / heads};
  };

  const auto forward = [=](Frame& f) {
    f.run(kernels::Norm{.x = by_head(f.read(in.x)),
                        .residual = f.read(in.residual),
                        .mask = in.dropout.mask(f),
                        .weight = weight.read(f),
                        .bias = f.read(in.bias),
                        .epsilon = in.epsilon,
                        .centred = in.centred,
                        .sum = adds ? f.write(sum) : Tensor{},
                        .out = by_head(f.write(y)),
                        .moments = by_head(f.write(moments))});
  };
  const auto derivative = [=](Backward& backward) {
    const Value dy = backward.of(y);
    // When the sum is x itself, its other readers have added to x's gradient already.
    const Value from_readers = adds ? backward.of(sum) : Value{};
    const bool drops = in.dropout.active();
    const Value dx = backward.like(in.x);
    const Value dsum = drops ? backward.like(sum) : dx;
    backward.pass(in.x, dx);
    if (in.residual) backward.pass(in.residual, dsum);
    const Value x_bias = backward.take_over_bias(in.x);

    backward.add([=](Frame& f) {
      f.run(kernels::NormBackward{.grad_out = by_head(f.read(dy)),
                                  .grad_sum = f.read(from_readers),
                                  .sum = by_head(f.read(sum)),
                                  .moments = by_head(f.read(moments)),
                                  .weight = narrow_weight.read(f),
                                  .centred = in.centred,
                                  .mask = in.dropout.mask(f),
                                  .grad_residual = by_head(f.write(dsum)),
                                  .grad_x = drops ? f.write(dx) : Tensor{},
                                  .grad_weight = f.gradient(in.weight),
                                  .grad_bias = f.gradient(in.bias),
                                  .grad_x_bias = f.gradient(x_bias)});
    });
  };
  graph.add(name, forward, derivative);
  return {sum, y};
}

}  // namespace lockstep::ops
