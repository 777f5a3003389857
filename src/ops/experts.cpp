#include "ops/experts.h"

#include "graph/backward.h"

namespace lockstep::ops {
namespace {

// Between a rank's own tokens and those of all its expert peers, where each has a slice as long as
// the fullest's. Going one way is the derivative of going the other.
class PeerTokens {
 public:
  PeerTokens(Graph& graph, const Rows& own)
      : graph_(graph),
        own_(own),
        fullest_(extents::peer_tokens, own.share),
        members_(graph.mesh().experts),
        place_(graph.mesh().expert_rank()),
        all_(graph.derived_extent("the expert peers' tokens",
                                  members_ * fullest_.room(graph.settings().capacity))) {}

  Value gather(Value x) const {
    const Value y = with_rows(x, ".all", all_);
    graph_.add(graph_[y].name, gathering(x, y), [*this, x, y](Backward& backward) {
      backward.add(summing(backward.take(y), backward.to(x)));
    });
    return y;
  }

  Value sum(Value x) const {
    const Value y = with_rows(x, ".own", own_);
    graph_.add(graph_[y].name, summing(x, y), [*this, x, y](Backward& backward) {
      backward.add(gathering(backward.of(y), backward.to(x)));
    });
    return y;
  }

 private:
  Value with_rows(Value x, const char* suffix, const Rows& rows) const {
    ValueInfo info = graph_[x];
    info.name += suffix;
    info.rows = rows;
    return graph_.add_value(info);
  }

  // A copy of fp32 keeps any bits.
  static Tensor as_floats(Tensor tensor) {
    if (tensor.dtype == DType::i32) tensor.dtype = DType::f32;
    return tensor;
  }

  // Zeros fill the slice. As choices, they stand for nobody.
  Work gathering(Value from, Value to) const {
    static_assert(kernels::Route::nobody == 0);
    return [*this, from, to](Frame& f) {
      const int64_t room = fullest_.room(f.sizes());
      f.resize(all_, members_ * room);
      const Tensor own = as_floats(f.read(from)), all = as_floats(f.write(to));
      f.run(kernels::Zero{all.slice_rows(place_ * room, room)});
      f.run(kernels::Copy{own, all.slice_rows(place_ * room, own.rows)});
      f.complete(to, Peers::experts, {Collective::all_gather, all});
    };
  }

  // It uses `from` up.
  Work summing(Value from, Value to) const {
    return [*this, from, to](Frame& f) {
      const Tensor all = f.update(from), own = f.write(to);
      f.complete(from, Peers::experts, {Collective::reduce_scatter, all});
      f.run(kernels::Copy{all.slice_rows(place_ * (all.rows / members_), own.rows), own});
    };
  }

  Graph& graph_;
  Rows own_;
  Rows fullest_;
  int members_;
  int place_;
  Extent all_;
};

void note_router(Graph& graph, int64_t experts, const RouterOptions& options) {
  Graph::Routers& routers = graph.routers();
  routers.blocks.insert(graph.block());
  routers.experts = experts;
  routers.choices = options.choices;
  routers.balancing = options.balancing;
  if (options.balancing == 0) return;
  routers.pressures = graph.declare({"pressures", DType::f32, 1, experts, Storage::lasting});
  routers.probability_sums =
      graph.declare({"probability sums", DType::f64, 1, experts, Storage::lasting});
}

// A node of its own, so that recomputation passes over it.
void add_up_probabilities(Graph& graph, const std::string& name, Value probabilities) {
  const Value own = graph.add_value({name, DType::f32, 1, graph[probabilities].cols});
  graph.add(name, [=, total = graph.routers().probability_sums](Frame& f) {
    f.run(kernels::ColumnSum{f.read(probabilities), f.scratch(own)});
    f.run(kernels::Accumulate{.x = f.scratch(own), .total = f.update(total), .accumulate = true});
  });
}

struct SortedRows {
  Value x;
  Value places;  // as in kernels::SortByExpert
  Grouping grouping;
};

SortedRows sort_by_expert(Graph& graph, const std::string& name, const Routed& routed, Range own) {
  const int64_t tokens = graph.largest(routed.x).rows, choices = graph[routed.choices].cols;
  const int64_t most_choices = std::min(choices, own.count);
  const Grouping grouping{graph.add_value({name + ".offsets", DType::i32, own.count + 1, 1}),
                          graph.derived_extent("the rows of " + name, tokens * most_choices), own,
                          tokens};
  const Value sources = graph.add_value({name + ".sources", DType::i32, grouping.rows, 1});
  const Value places = graph.like(routed.choices, name + ".places");
  const Value y = graph.activation(name + ".sorted", grouping.rows, graph[routed.x].cols);
  const auto forward = [=, experts = graph.routers().experts](Frame& f) {
    const Tensor chosen = f.read(routed.choices);
    f.resize(grouping.rows, chosen.rows * most_choices);
    f.run(kernels::SortByExpert{chosen, own.first, f.write(grouping.offsets), f.scratch(sources),
                                f.write(places)});
    f.count(grouping, chosen.count() * own.count / experts);
    f.run(kernels::Embedding{.lookups = {{{f.read(routed.x), f.scratch(sources)}}},
                             .out = f.write(y)});
  };
  graph.add(graph[y].name, forward, [=](Backward& backward) {
    const Value dx = backward.to(routed.x);
    if (!dx) return;
    backward.add([=, dy = backward.of(y)](Frame& f) {
      f.run(kernels::Combine{.x = f.read(dy), .places = f.read(places), .out = f.write(dx)});
    });
  });
  return {y, places, grouping};
}

Value combine(Graph& graph, const std::string& name, Value x, Value places, Value weights) {
  const Value y = graph.activation(name, graph[places].rows, graph[x].cols, graph[x].columns);
  const auto kernel = [=](Frame& f, const Tensor& out) {
    return kernels::Combine{f.read(x), f.read(places), f.read(weights), out};
  };
  const auto derivative = [=](Backward& backward) {
    const Value dx = backward.like(x), dweights = backward.like(weights, DType::f32);
    backward.pass(x, dx);
    backward.pass(weights, dweights);
    backward.add([=, dy = backward.of(y)](Frame& f) {
      f.run(kernels::CombineBackward{kernel(f, {}), f.read(dy), f.write(dx), f.write(dweights)});
    });
  };
  graph.add(
      name, [=](Frame& f) { f.run(kernel(f, f.write(y))); }, derivative);
  return y;
}

}  // namespace

Routed route(Graph& graph, const std::string& name, Value x, Value router, Value tokens,
             const RouterOptions& options) {
  x = spread(graph, x, Spread::over_context);
  const Rows rows = graph[x].rows;
  const int64_t experts = graph.largest(router).rows;
  note_router(graph, experts, options);
  // Every tensor rank routes the same tokens, so only the first counts them.
  const bool balances =
      options.balancing > 0 && graph.mode() == Mode::training && graph.mesh().tensor_rank() == 0;
  const Value pressures = balances ? graph.routers().pressures : Value{};
  const Value grad_scale = balances ? graph.real_input(StepInfo::grad_scale_input, 1) : Value{};
  const Value logits = graph.add_value({name + ".logits", DType::f32, rows, experts});
  const Value probabilities = graph.like(logits, name + ".probabilities");
  const Routed routed{x, graph.add_value({name + ".choices", DType::i32, rows, options.choices}),
                      graph.add_value({name + ".weights", DType::f32, rows, options.choices})};

  const auto forward = [=](Frame& f) {
    f.run(kernels::Matmul{
        .a = f.read(x), .b = f.read(router), .out = f.write(logits), .transpose_b = true});
    f.run(kernels::Route{f.write(logits), f.share_of(f.read(tokens), rows), options.normalises,
                         f.write(probabilities), f.write(routed.choices), f.write(routed.weights)});
  };
  const auto derivative = [=](Backward& backward) {
    const Value dlogits = backward.like(logits);
    backward.add([=, dweights = backward.of(routed.weights), dx = backward.onto(x)](Frame& f) {
      const kernels::Route ran{{},
                               {},
                               options.normalises,
                               f.read(probabilities),
                               f.read(routed.choices),
                               f.read(routed.weights)};
      const Tensor grads = f.write(dlogits);
      f.run(kernels::RouteBackward{ran, f.read(dweights), f.read(pressures), f.read(grad_scale),
                                   grads});
      if (const auto [dw, accumulate] = f.gradient(router); dw) {
        f.run(kernels::Matmul{
            .a = grads, .b = f.read(x), .out = dw, .transpose_a = true, .accumulate = accumulate});
      }
      if (!dx.value) return;
      f.run(kernels::Matmul{
          .a = grads, .b = f.read(router), .out = dx.in(f), .accumulate = dx.accumulate});
    });
  };
  graph.add(name, forward, derivative);
  if (balances) add_up_probabilities(graph, name + ".sums", probabilities);
  return routed;
}

// The first rank has the most, so its plan bounds the others'.
Range own_experts(const Mesh& mesh, int64_t experts) {
  const int64_t first = ceil_div(experts * mesh.expert_rank(), mesh.experts);
  return {first, ceil_div(experts * (mesh.expert_rank() + 1), mesh.experts) - first};
}

Value mix_experts(Graph& graph, const std::string& name, Routed routed, int64_t experts,
                  const std::function<Value(Value x, const Grouping&)>& apply) {
  const auto mix = [&] {
    const SortedRows sorted =
        sort_by_expert(graph, name, routed, own_experts(graph.mesh(), experts));
    return combine(graph, name, apply(sorted.x, sorted.grouping), sorted.places, routed.weights);
  };
  if (graph.mesh().experts == 1) return sum_parts(graph, mix());
  const PeerTokens peers(graph, graph[routed.x].rows);
  routed = {peers.gather(routed.x), peers.gather(routed.choices), peers.gather(routed.weights)};
  return sum_parts(graph, peers.sum(mix()));
}

Value grouped_linear(Graph& graph, const std::string& name, Value x, Value weight,
                     const Grouping& grouping, ColumnLayout columns) {
  const int64_t outputs = graph.largest(weight).rows / grouping.experts.count;
  const Value y = graph.activation(name, grouping.rows, outputs, columns);
  const auto run_grouped = [=](Frame& f, const kernels::Matmul& all) {
    f.run(kernels::GroupedMatmul{all, f.read(grouping.offsets), f.offsets(grouping)});
  };
  const auto multiply = [=](Value from, Value to, bool transpose) -> Work {
    return [=](Frame& f) {
      run_grouped(
          f,
          {.a = f.read(from), .b = f.read(weight), .out = f.write(to), .transpose_b = transpose});
    };
  };
  const auto derivative = [=](Backward& backward) {
    const Value dy = backward.of(y);
    if (backward.trains(weight)) {
      backward.add([=](Frame& f) {
        const auto [dw, accumulate] = f.gradient(weight);
        run_grouped(f, {.a = f.read(dy),
                        .b = f.read(x),
                        .out = dw,
                        .transpose_a = true,
                        .accumulate = accumulate});
      });
    }
    if (const Value dx = backward.to(x)) backward.add(multiply(dy, dx, false));
  };
  graph.add(name, multiply(x, y, true), derivative);
  return y;
}

}  // namespace lockstep::ops
