#include <algorithm>

#include "core/digest.h"
#include "core/random.h"
#include "graph/totals.h"
#include "plan/passes/passes.h"

namespace lockstep::passes {
namespace {

// The others hold the whole, and have not computed this rank's slice.
bool is_shared_after_update(const Unit& unit, const Strategy& strategy) {
  return unit.trains() && strategy.shards_optimizer() && !strategy.shards_weights();
}

// Such weights cannot stay on their way while the program ends.
bool is_shared_at_once(const Graph& graph, const Unit& unit) {
  return graph.is_offloaded(unit.weights);
}

// What a unit keeps passes through the device in these, so that one travels while another is
// updated.
std::vector<Range> windows_of(const Unit& unit, Offload offload) {
  constexpr int64_t most = int64_t{1} << 24;
  const int64_t count = unit.kept.count;
  const int64_t windows =
      offload == Offload::none ? 1 : std::max<int64_t>(ceil_div(count, most), 2);
  const int64_t size = round_up(ceil_div(count, windows), Unit::alignment);
  std::vector<Range> ranges;
  for (int64_t first = 0; first < count; first += size)
    ranges.push_back({first, std::min(size, count - first)});
  return ranges;
}

class Update {
 public:
  explicit Update(const Context& context)
      : context_(context), squares_(grad_squares_in(context.graph)) {}

  // The fp32 gradients of what this rank keeps.
  Value finish_gradients(const Unit& unit) {
    if (!context_.request.reproducible) return unit.kept_sums;
    const Value grads = context_.buffer(unit.name + " grads", DType::f32, unit.kept.count);
    add("leave fixed point: " + unit.name,
        [=, sums = context_.graph.window(unit.kept_sums)](Frame& f) {
          f.run(kernels::Accumulate{.x = f.read(sums), .total = f.write(grads)});
        });
    return grads;
  }

  // Each rank measures its own slice, even if it keeps more.
  void measure(const Unit& unit, Value grads) {
    const Value slice =
        context_.graph.view(grads, unit.slice.first - unit.kept.first, unit.slice.count);
    add("measure " + unit.name, [=, squares = squares_, exact = unscaled()](Frame& f) {
      if (exact) return f.run(kernels::ExactSquares{f.read(slice), f.update(squares)});
      f.run(kernels::Sum{.x = f.read(slice),
                         .scale = 1 / f.step_info().loss_scale,
                         .squares = true,
                         .total = f.update(squares).slice_cols(0, 1)});
    });
  }

  void sum_copies_and_measure(const Unit& unit, Value grads) {
    grads = context_.graph.window(grads);
    sum_copies(context_, {&unit, grads}, std::bind_front(&Update::add, this),
               [&] { measure(unit, grads); });
  }

  // An overflow on any rank makes the norm infinite on all, and then all leave their weights alone.
  void agree_on_norm() {
    add("reduce the norm", [squares = squares_](Frame& f) {
      f.start(Collective::all_reduce, squares, Peers::all);
      f.wait(squares);
    });
  }

  void adamw(const Unit& unit, Value grads, Range range) {
    const auto part = [&](Value value) { return context_.graph.window(value, range); };
    const int64_t first = unit.kept.first + range.first;
    kernels::AdamW constants = context_.request.optimizer;
    constants.decayed = std::clamp<int64_t>(unit.decayed - first, 0, range.count);
    const uint64_t key = draw(context_.request.rounding_key, Digest().add(unit.name).value());
    add("AdamW on " + unit.name,
        [=, weights = part(unit.master), own = part(grads), means = part(unit.first_moment),
         variances = part(unit.second_moment),
         working = unit.master != unit.kept_weights ? part(unit.kept_weights) : Value{},
         squares = squares_, unscaled = unscaled()](Frame& f) {
          kernels::AdamW kernel = constants;
          kernel.weights = f.update(weights);
          kernel.grads = f.read(own);
          kernel.first_moment = f.update(means);
          kernel.second_moment = f.update(variances);
          kernel.working = f.update(working);
          // By the place in the unit, so that it does not matter where ranks or windows cut it.
          kernel.rounding = static_cast<uint32_t>(
              draw(key, f.step_info().update) + static_cast<uint64_t>(first) * dropout::pair_step);
          kernel.grad_squares = f.read(squares);
          kernel.unscale = unscaled ? 1 : 1 / f.step_info().loss_scale;
          kernel.learning_rate = f.step_info().learning_rate;
          kernel.update = f.step_info().update;
          f.run(kernel);
        });
  }

  void muon(const std::vector<Gradients>& units) {
    for (const Peers peers : {Peers::replicas, Peers::expert_replicas}) {
      std::vector<Gradients> alike = units;
      std::erase_if(alike, [&](const Gradients& one) { return one.unit->peers != peers; });
      update_by_muon(context_, alike, std::bind_front(&Update::add, this));
    }
  }

  void cast(const Unit& unit) {
    if (unit.master == unit.kept_weights) return;
    for (const Range range : windows_of(unit, context_.request.offload)) {
      add("cast " + unit.name,
          [master = context_.graph.window(unit.master, range),
           working = context_.graph.window(unit.kept_weights, range)](Frame& f) {
            f.run(kernels::Copy{f.read(master), f.update(working)});
          });
    }
  }

  void share(const Unit& unit) {
    if (!is_shared_after_update(unit, context_.strategy)) return;
    add("start gathering " + unit.name,
        [whole = unit.weights, peers = unit.peers,
         at_once = is_shared_at_once(context_.graph, unit)](Frame& f) {
          f.start(Collective::all_gather, whole, peers);
          if (at_once) f.wait(whole);
        });
  }

  void finish_sharing(const Unit& unit) {
    if (!is_shared_after_update(unit, context_.strategy) || is_shared_at_once(context_.graph, unit))
      return;
    add("finish gathering " + unit.name, [whole = unit.weights](Frame& f) { f.wait(whole); });
  }

  Nodes finish() { return stream_offloaded(context_, std::move(nodes_)); }

 private:
  // Fixed-point sums are unscaled as they are made.
  bool unscaled() const { return context_.request.reproducible; }
  void add(std::string name, Work work) {
    nodes_.push_back(
        context_.graph.trace(std::move(name), Phase::update, no_block, std::move(work)));
  }

  const Context& context_;
  Value squares_;
  Nodes nodes_;
};

}  // namespace

Nodes update_weights(const Context& context) {
  Update update(context);
  std::vector<Gradients> for_adamw, for_muon;
  for (const Unit& unit : context.units) {
    if (!unit.trains()) continue;
    const Value grads = update.finish_gradients(unit);
    update.sum_copies_and_measure(unit, grads);
    (unit.rule == Unit::Rule::muon ? for_muon : for_adamw).push_back({&unit, grads});
  }
  update.agree_on_norm();
  for (const auto& [unit, grads] : for_adamw) {
    for (const Range range : windows_of(*unit, context.request.offload))
      update.adamw(*unit, grads, range);
    update.share(*unit);
  }
  update.muon(for_muon);
  for (const auto& [unit, grads] : for_muon) update.share(*unit);
  return update.finish();
}

Nodes publish_weights(const Context& context) {
  Update update(context);
  for (const Unit& unit : context.units) {
    update.cast(unit);
    update.share(unit);
  }
  for (const Unit& unit : context.units) update.finish_sharing(unit);
  return update.finish();
}

Nodes await_weights(const Context& context, Nodes nodes) {
  const Graph& graph = context.graph;
  for (const Unit& unit : context.units) {
    if (!is_shared_after_update(unit, context.strategy) || is_shared_at_once(graph, unit)) continue;
    const auto reader = std::ranges::find_if(nodes, [&](const Node& node) {
      return std::ranges::any_of(node.reads,
                                 [&](Value read) { return graph.owner(read) == unit.weights; });
    });
    // Even weights that no node reads must have arrived before the next update.
    const auto place = reader == nodes.end() ? nodes.end() - 1 : reader;
    nodes.insert(place, graph.trace("finish gathering " + unit.name, place->phase, place->block,
                                    [whole = unit.weights](Frame& f) {
                                      if (f.step_info().first_micro_batch) f.wait(whole);
                                    }));
  }
  return nodes;
}

}  // namespace lockstep::passes
