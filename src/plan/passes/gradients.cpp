#include <map>
#include <set>

#include "core/error.h"
#include "plan/passes/passes.h"

namespace lockstep::passes {
namespace {

// Starts a unit's gradients afresh. Their first writers overwrite them, so only the gaps between
// parameters need zeros.
Work clear(const Graph& graph, const Unit& unit) {
  std::vector<Range> gaps;
  for (size_t i = 0; i < unit.slots.size(); ++i) {
    const int64_t end = unit.slots[i].range.end();
    const int64_t next = i + 1 < unit.slots.size() ? unit.slots[i + 1].range.first : unit.count;
    const int64_t aligned = end / 4 * 4;
    if (end < next) gaps.push_back({aligned, next - aligned});
  }
  return [gaps, grads = unit.grads, adds_in_place = unit.grads == unit.sums,
          is_fetched = graph.is_offloaded(unit.grads)](Frame& f) {
    if (adds_in_place && !f.step_info().first_micro_batch) return;
    const Tensor all = is_fetched ? f.update(grads) : f.write(grads);
    for (const Range& gap : gaps) f.run(kernels::Zero{all.slice_cols(gap.first, gap.count)});
  };
}

// Unscales one micro-batch's gradients and puts them in fixed point, with room for all the others.
kernels::Accumulate to_fixed_point(const StepInfo& step_info, const Tensor& grads,
                                   const Tensor& total, bool accumulate) {
  const auto terms = static_cast<double>(step_info.micro_batches);
  return {.x = grads,
          .total = total,
          .scale = 1.0 / step_info.loss_scale,
          .exact_below = kernels::Accumulate::exact_range / terms,
          .accumulate = accumulate};
}

struct Reduction {
  Work start;
  Work finish;
};

bool narrows(const Context& context) { return context.request.reduce_in != DType::f32; }

// Every rank keeps sums for the whole unit, and they meet once, in the last micro-batch.
Reduction reduce_once(const Context& context, const Unit& unit) {
  const Value grads = unit.grads;
  const Value sums = unit.sums;
  const Value sent =
      narrows(context) ? context.buffer(unit.name + " sent", context.request.reduce_in, unit.count)
                       : sums;
  const Collective collective =
      context.strategy.shards_optimizer() ? Collective::reduce_scatter : Collective::all_reduce;
  const auto start = [=, peers = unit.peers](Frame& f) {
    const StepInfo& now = f.step_info();
    if (grads != sums) {
      f.run(to_fixed_point(now, f.read(grads), f.update(sums), !now.first_micro_batch));
    }
    if (!now.last_micro_batch) return;
    if (sent != sums) f.run(kernels::Copy{f.read(sums), f.write(sent)});
    f.start(collective, sent, peers);
  };
  const auto finish = [=, kept = unit.kept, kept_sums = unit.kept_sums](Frame& f) {
    if (!f.step_info().last_micro_batch) return;
    f.wait(sent);
    if (sent == sums) return;
    f.run(kernels::Copy{f.read(sent).slice_cols(kept.first, kept.count), f.update(kept_sums)});
  };
  return {start, finish};
}

// Every rank keeps sums for its slice alone, so the ranks meet in every micro-batch.
Reduction reduce_each_time(const Context& context, const Unit& unit) {
  const Value grads = unit.grads;
  const bool exact = context.request.reproducible;
  Value sent = grads;
  Value widened;
  if (exact) sent = context.buffer(unit.name + " terms", DType::f64, unit.count);
  if (narrows(context)) {
    sent = context.buffer(unit.name + " sent", context.request.reduce_in, unit.count);
    widened = context.buffer(unit.name + " received", DType::f32, unit.slice.count);
  }
  const auto start = [=, peers = unit.peers](Frame& f) {
    if (exact) f.run(to_fixed_point(f.step_info(), f.read(grads), f.write(sent), false));
    if (widened) f.run(kernels::Copy{f.read(grads), f.write(sent)});
    f.start(Collective::reduce_scatter, sent, peers);
  };
  const auto finish = [=, sums = unit.sums, slice = unit.slice](Frame& f) {
    f.wait(sent);
    const Tensor received = f.read(sent).slice_cols(slice.first, slice.count);
    if (widened) f.run(kernels::Copy{received, f.scratch(widened)});
    f.run(kernels::Accumulate{.x = widened ? f.scratch(widened) : received,
                              .total = f.update(sums),
                              .accumulate = !f.step_info().first_micro_batch});
  };
  return {start, finish};
}

// Otherwise its gradient would be whatever the memory held.
void require_writers(const Graph& graph, const Nodes& nodes) {
  std::set<int> touched;
  for (const Node& node : nodes) {
    for (const Value value : node.updates) touched.insert(value.id);
  }
  for (const Parameter& parameter : graph.parameters()) {
    const Value used = parameter.whole ? parameter.whole : parameter.value;
    const bool is_here = static_cast<bool>(graph[used].base);
    if (is_here && parameter.gradient && !touched.contains(graph.gradient_of(used).id)) {
      throw RunError("the loss does not depend on {}", parameter.name);
    }
  }
}

}  // namespace

Nodes reduce_gradients(const Context& context, Nodes nodes) {
  const Graph& graph = context.graph;
  require_writers(graph, nodes);
  std::map<int, const Node*> first_writer;
  std::map<int, const Node*> last_writer;
  for (const Node& node : nodes) {
    for (const Value value : node.updates) {
      first_writer.try_emplace(graph.owner(value).id, &node);
      last_writer[graph.owner(value).id] = &node;
    }
  }

  std::map<const Node*, std::vector<const Unit*>> begun_by;
  std::map<const Node*, std::vector<const Unit*>> finished_by;
  for (const Unit& unit : context.units) {
    if (!unit.trains()) continue;
    begun_by[first_writer[unit.grads.id]].push_back(&unit);
    finished_by[last_writer[unit.grads.id]].push_back(&unit);
  }

  const bool each_time = context.strategy.shards_gradients();
  Nodes result;
  Nodes unfinished;
  const auto finish_all = [&] {
    for (Node& finish : unfinished) result.push_back(std::move(finish));
    unfinished.clear();
  };
  const auto make = [&](const char* verb, const Unit& unit, Work work) {
    return graph.trace(verb + unit.name, Phase::backward, unit.block, std::move(work));
  };
  for (Node& node : nodes) {
    for (const Unit* unit : begun_by[&node])
      result.push_back(make("clear ", *unit, clear(graph, *unit)));
    const std::vector<const Unit*>& done = finished_by[&node];
    result.push_back(std::move(node));
    for (const Unit* finished : done) {
      const Unit& unit = *finished;
      // A passing buffer is held until its reduction ends, so only one is left in flight.
      if (each_time || narrows(context) || graph.is_offloaded(unit.sums)) finish_all();
      Reduction work = each_time ? reduce_each_time(context, unit) : reduce_once(context, unit);
      result.push_back(make("start reducing ", unit, std::move(work.start)));
      unfinished.push_back(make("finish reducing ", unit, std::move(work.finish)));
    }
  }
  finish_all();
  return result;
}

}  // namespace lockstep::passes
