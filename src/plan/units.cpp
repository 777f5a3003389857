#include "plan/units.h"

#include <fmt/core.h>

#include <set>

namespace lockstep {
namespace {

// Keeps parameters and slices on 256 bytes, as cuBLASLt likes them.
constexpr int64_t alignment = 128;
static_assert(alignment % kernels::ExactSquares::block == 0);

Unit arrange(const Graph& graph, int block, const PlanRequest& request, const Strategy& strategy) {
  Unit unit{.name = block == no_block ? "shared" : fmt::format("block {}", block), .block = block};
  for (const bool decays : {true, false}) {
    for (int i = 0; i < std::ssize(graph.parameters()); ++i) {
      const Parameter& parameter = graph.parameters()[i];
      if (parameter.block != block || parameter.is_matrix() != decays) continue;
      const int64_t first = parameter.follows ? unit.slots.back().range.end() : unit.count;
      unit.slots.push_back({i, {first, graph.largest(parameter.value).count()}});
      unit.count = round_up(unit.slots.back().range.end(), alignment);
    }
    if (decays) unit.decayed = unit.count;
  }
  unit.count = round_up(unit.count, alignment * request.ranks);
  unit.slice = {unit.count / request.ranks * request.rank, unit.count / request.ranks};
  unit.kept = strategy.shards_optimizer() ? unit.slice : Range{0, unit.count};
  return unit;
}

class Buffers {
 public:
  Buffers(Graph& graph, Unit& unit) : graph_(graph), unit_(unit) {}

  void add_weights(const Strategy& strategy) {
    const DType dtype = graph_.settings().dtype;
    if (strategy.shards_weights()) {
      unit_.weights = passing("weights", dtype);
      unit_.kept_weights = lasting("weights.slice", dtype, unit_.kept.count, Role::weights);
    } else {
      unit_.weights = lasting("weights", dtype, unit_.count, Role::weights);
      unit_.kept_weights = kept_part(unit_.weights);
    }
  }

  void add_gradients(const Strategy& strategy, bool reproducible) {
    const DType dtype = reproducible ? DType::f64 : DType::f32;
    if (strategy.shards_gradients()) {
      unit_.kept_sums = unit_.sums = lasting("sums", dtype, unit_.kept.count, Role::gradients);
    } else {
      unit_.sums = lasting("sums", dtype, unit_.count, Role::gradients);
      unit_.kept_sums = kept_part(unit_.sums);
    }
    const bool adds_in_place = !strategy.shards_gradients() && !reproducible;
    unit_.grads = adds_in_place ? unit_.sums : passing("grads", DType::f32);
  }

  void add_optimizer() {
    const auto state = [&](const char* name) {
      return lasting(name, DType::f32, unit_.kept.count, Role::optimizer);
    };
    unit_.master = graph_.settings().dtype == DType::f32 ? unit_.kept_weights : state("master");
    unit_.first_moment = state("first_moment");
    unit_.second_moment = state("second_moment");
  }

 private:
  Value lasting(const char* name, DType dtype, int64_t count, Role role) {
    return graph_.add_value({unit_.name + " " + name, dtype, 1, count, Storage::lasting, role});
  }
  // The whole unit, for as long as it is in use.
  Value passing(const char* name, DType dtype) {
    return graph_.add_value(
        {unit_.name + " " + name, dtype, 1, unit_.count, Storage::arena, Role::communication});
  }
  Value kept_part(Value whole) { return graph_.view(whole, unit_.kept.first, unit_.kept.count); }

  Graph& graph_;
  Unit& unit_;
};

}  // namespace

std::vector<Unit> lay_out_units(Graph& graph, const PlanRequest& request,
                                const Strategy& strategy) {
  std::set<int> blocks;
  for (const Parameter& parameter : graph.parameters()) blocks.insert(parameter.block);

  const bool training = request.mode == Mode::training;
  std::vector<Unit> units;
  for (const int block : blocks) {
    Unit& unit = units.emplace_back(arrange(graph, block, request, strategy));
    Buffers buffers(graph, unit);
    buffers.add_weights(strategy);
    if (training) {
      buffers.add_gradients(strategy, request.reproducible);
      buffers.add_optimizer();
    }
    for (const Unit::Slot& slot : unit.slots) {
      const Parameter& parameter = graph.parameters()[slot.parameter];
      graph.place(parameter.value, unit.weights, slot.range.first);
      if (training) graph.place(parameter.gradient, unit.grads, slot.range.first);
    }
  }
  return units;
}

}  // namespace lockstep
