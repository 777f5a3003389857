#include <algorithm>
#include <numeric>
#include "graph/backward.h"
#include "ops/ops.h"

namespace lockstep::ops {
namespace {

Work gather(Value from, Value rows, Value to, const Rows& share = 0) {
  return [=](Frame& f) {
    f.run(kernels::Embedding{.lookups = {{{f.read(from), f.share_of(f.read(rows), share)}}},
                             .out = f.write(to)});
  };
}

// For this rank's rows and its shard of the table. Of a table's copies, the first serves.
Lookup own_part(Graph& graph, Lookup lookup) {
  const Parameter& table = graph.parameter_of(lookup.table);
  const bool serves = table.shard.parts > 1 || graph.mesh().tensor_rank() == 0;
  const Range entries = serves ? table.range_of(table.part) : Range{};
  const ValueInfo ids = graph[lookup.rows.ids];
  const std::string name = ids.name + " in " + table.name;
  const Rows rows = spread_rows(graph, ids.rows, Spread::over_context);
  const Graph::Derivation own = ids_within(ids.name, rows, [=](const Sizes&) { return entries; });
  lookup.rows = {graph.derived_input(name, rows, own),
                 graph.derived_input(name + ".order", rows,
                                     [=](const Feed& feed) { return order_of(own(feed)); })};
  lookup.padding_id = lookup.padding_id < entries.first ? -1 : lookup.padding_id - entries.first;
  return lookup;
}

// For each token, of_token(its sequence's number, that one's length). Padding gets `other`.
template <class OfToken>
Graph::Derivation by_sequence(std::string boundaries, int32_t other, OfToken of_token) {
  return [=, boundaries = std::move(boundaries)](const Feed& feed) {
    const std::span<const int32_t> offsets = feed.column(boundaries);
    std::vector<int32_t> column(feed.sizes[extents::tokens], other);
    for (int32_t s = 0; s + 1 < std::ssize(offsets); ++s) {
      for (int32_t token = offsets[s]; token < offsets[s + 1]; ++token) {
        column[token] = of_token(s, offsets[s + 1] - offsets[s]);
      }
    }
    return column;
  };
}

}  // namespace

std::vector<int32_t> order_of(std::span<const int32_t> ids) {
  std::vector<int32_t> order(ids.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t row) { return ids[row]; });
  return order;
}

Value embed(Graph& graph, const std::string& name, std::vector<Lookup> lookups) {
  for (Lookup& lookup : lookups) {
    if (graph.mesh().row_parts() > 1) lookup = own_part(graph, lookup);
  }
  const Lookup& first = lookups.front();
  const Value y =
      graph.activation(name, graph[first.rows.ids].rows, graph[first.table].cols,
                       graph.mesh().tensor > 1 ? ColumnLayout::partial : ColumnLayout::whole);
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
  return sum_parts(graph, y);
}

// A mean is a lookup's derivative, with each row weighted by its sequence's length.
Value mean_rows(Graph& graph, const std::string& name, Value x, Value boundaries,
                Extent sequences) {
  x = spread(graph, x, Spread::whole);
  const Rows rows = graph[x].rows;
  const std::string offsets = graph[boundaries].name;
  const Graph::Derivation owner_of = by_sequence(offsets, -1, [](int32_t s, int32_t) { return s; });
  const Value owners = graph.derived_input("owners", rows, owner_of);
  const Value order = graph.derived_input(
      "owners.sorted", rows, [=](const Feed& feed) { return order_of(owner_of(feed)); });
  const Value shares =
      graph.derived_input("shares", rows, by_sequence(offsets, 0, [](int32_t, int32_t length) {
                            return std::bit_cast<int32_t>(1 / static_cast<float>(length));
                          }));
  const Value numbers = graph.derived_input("row numbers", rows, [](const Feed& feed) {
    return order_of(std::vector<int32_t>(feed.sizes[extents::tokens]));
  });
  const auto weigh = [=](Frame& f, const Tensor& from, Value places, const Tensor& to) {
    f.run(
        kernels::Combine{from, f.read(places), {f.read(shares).data, DType::f32, to.rows, 1}, to});
  };
  const Value terms = graph.like(x, name + ".terms");
  const Value sums = graph.add_value({name + ".sums", DType::f32, sequences, graph[x].cols});
  const Value y = graph.activation(name, sequences, graph[x].cols);
  const auto forward = [=](Frame& f) {
    weigh(f, f.read(x), numbers, f.scratch(terms));
    f.run(kernels::EmbeddingBackward{f.scratch(terms), f.read(owners), f.read(order),
                                     f.scratch(sums)});
    f.run(kernels::Copy{f.scratch(sums), f.write(y)});
  };
  graph.add(name, forward, [=](Backward& backward) {
    backward.add([=, dy = backward.of(y), dx = backward.to(x)](Frame& f) {
      weigh(f, f.read(dy), owners, f.write(dx));
    });
  });
  return y;
}

Value select_rows(Graph& graph, const std::string& name, Value x, Selection selection) {
  // A chosen row may lie on any rank. The result is shared as finely as x was.
  const Share held = graph[x].rows.share;
  const Rows rows = spread_rows(graph, graph[selection.rows].rows,
                                held.is_whole()   ? Spread::whole
                                : held.count == 1 ? Spread::over_all
                                                  : Spread::over_context);
  x = spread(graph, x, Spread::whole);
  if (selection.slots && !rows.share.is_whole()) {
    const ValueInfo slots = graph[selection.slots];
    selection.slots = graph.derived_input(
        fmt::format("{} in {} parts", slots.name, rows.share.count), slots.rows,
        ids_within(slots.name, slots.rows, [=](const Sizes& sizes) { return rows.range(sizes); }));
  }
  const Value y = graph.activation(name, rows, graph[x].cols, graph[x].columns);
  graph.add(name, gather(x, selection.rows, y, rows), [=](Backward& backward) {
    backward.add(gather(backward.of(y), selection.slots, backward.to(x)));
  });
  return y;
}

}  // namespace lockstep::ops
