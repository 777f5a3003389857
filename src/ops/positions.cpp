#include "graph/backward.h"
#include "ops/ops.h"

namespace lockstep::ops {

Value sinusoids(Graph& graph, const std::string& name, Value positions,
                const std::vector<float>& frequencies, DType dtype, float scale) {
  const int64_t count = std::ssize(frequencies);
  const Value table = graph.constant(name + ".frequencies", count, frequencies);
  const Value y = graph.add_value({name, dtype, graph[positions].rows, 2 * count});
  graph.add(name, [=](Frame& f) {
    f.run(kernels::Sinusoids{f.read(positions), f.read(table), f.write(y), scale});
  });
  return y;
}

// The lookup is a product with a matrix that has a 1 for each distance, in its bucket's column.
// That also turns the table round, and its derivative needs no kernel of its own.
Value relative_bias(Graph& graph, const std::string& name, Value table,
                    const std::vector<int>& buckets) {
  const int64_t entries = graph.largest(table).rows, heads = graph[table].cols;
  const int64_t distances = std::ssize(buckets);
  std::vector<float> ones(distances * entries);
  for (int64_t i = 0; i < distances; ++i) ones.at(i * entries + buckets[i]) = 1;
  const Value choice = graph.constant(name + ".buckets", entries, std::move(ones));
  const Value widened = graph.add_value({name + ".table", DType::f32, entries, heads});
  const Value y = graph.add_value({name, DType::f32, 1, heads * distances});
  const auto by_head = [=](const Tensor& row) {
    return Tensor{row.data, row.dtype, heads, distances};
  };

  const auto forward = [=](Frame& f) {
    f.run(kernels::Copy{f.read(table), f.scratch(widened)});
    f.run(kernels::Matmul{.a = f.scratch(widened),
                          .b = f.read(choice),
                          .out = by_head(f.write(y)),
                          .transpose_a = true,
                          .transpose_b = true});
  };
  const auto derivative = [=](Backward& backward) {
    backward.add([=, dy = backward.of(y)](Frame& f) {
      const auto [grad_table, accumulate] = f.gradient(table);
      f.run(kernels::Matmul{.a = f.read(choice),
                            .b = by_head(f.read(dy)),
                            .out = grad_table,
                            .transpose_a = true,
                            .transpose_b = true,
                            .accumulate = accumulate});
    });
  };
  graph.add(name, forward, derivative);
  return y;
}

}  // namespace lockstep::ops
