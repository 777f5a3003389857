#include "graph/backward.h"
#include "ops/ops.h"

namespace lockstep::ops {

Dropout::Dropout(Graph& graph, float rate, Value x) {
  if (graph.mode() != Mode::training) return;
  mask_ = {.rate = rate, .site = graph.next_dropout_site()};
  if (active()) row_keys_ = graph.row_keys(x);
}

kernels::DropoutMask Dropout::mask(Frame& frame) const {
  return {mask_.rate, mask_.site, frame.read(row_keys_)};
}

Value drop(Graph& graph, const std::string& name, Value x, float rate) {
  const Dropout dropout(graph, rate, x);
  if (!dropout.active()) return x;
  const Value y = graph.like(x, name);
  const auto apply = [=](Value from, Value to) -> Work {
    return [=](Frame& f) {
      f.run(kernels::Dropout{.x = f.read(from), .mask = dropout.mask(f), .out = f.write(to)});
    };
  };
  graph.add(name, apply(x, y),
            [=](Backward& backward) { backward.add(apply(backward.of(y), backward.to(x))); });
  return y;
}

}  // namespace lockstep::ops
