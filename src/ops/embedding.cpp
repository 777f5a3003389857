#include "graph/backward.h"
#include "ops/ops.h"

namespace lockstep::ops {
namespace {

Work gather(Value from, Value rows, Value to) {
  return [=](Frame& f) {
    f.run(kernels::Embedding{.lookups = {{{f.read(from), f.read(rows)}}}, .out = f.write(to)});
  };
}

}  // namespace

Value embed(Graph& graph, const std::string& name, const std::vector<Lookup>& lookups) {
  const Lookup& first = lookups.front();
  const Value y = graph.activation(name, graph[first.rows.ids].rows, graph[first.table].cols);

  const auto forward = [=](Frame& f) {
    kernels::Embedding kernel{.out = f.write(y)};
    for (size_t i = 0; i < lookups.size(); ++i) {
      const Tensor ids = f.read(lookups[i].rows.ids);
      if (ids.rows == kernel.out.rows) kernel.lookups.at(i) = {f.read(lookups[i].table), ids};
    }
    f.run(kernel);
  };
  const auto derivative = [=](Backward& backward) {
    backward.add([=, dy = backward.of(y)](Frame& f) {
      for (const auto& [table, rows, padding_id] : lookups) {
        const Tensor ids = f.read(rows.ids);
        const auto [grad_table, accumulate] = f.gradient(table);
        if (!grad_table) continue;
        f.run(kernels::EmbeddingBackward{f.read(dy).slice_rows(0, ids.rows), ids,
                                         f.read(rows.order), grad_table, accumulate, padding_id});
      }
    });
  };
  graph.add(name, forward, derivative);
  return y;
}

Value select_rows(Graph& graph, const std::string& name, Value x, Selection selection) {
  const Value y = graph.activation(name, graph[selection.rows].rows, graph[x].cols);
  graph.add(name, gather(x, selection.rows, y), [=](Backward& backward) {
    backward.add(gather(backward.of(y), selection.slots, backward.to(x)));
  });
  return y;
}

}  // namespace lockstep::ops
