#include "plan/units.h"

#include <fmt/format.h>

#include <map>
#include <set>

namespace lockstep {
namespace {

using Rule = Unit::Rule;

constexpr int64_t alignment = Unit::alignment;
static_assert(alignment % kernels::ExactSquares::block == 0);

// Each unit's parameters, by its block, its rule and whether it is tied.
using Members = std::map<std::tuple<int, Rule, bool>, std::vector<int>>;

Members group_parameters(const Graph& graph, const Nodes& forward, const Stages& stages,
                         const PlanRequest& request) {
  std::set<int> hidden;  // the blocks' matrices, but no table that lies among them
  for (const Node& node : forward) {
    if (node.projection && node.block != no_block) hidden.insert(node.projection->weight.id);
  }
  const auto rule_of = [&](const Parameter& p) {
    if (forward.empty() || !p.gradient) return Rule::frozen;
    const bool suits_muon = hidden.contains((p.whole ? p.whole : p.value).id) || p.is_adapter();
    return request.muon_momentum && suits_muon ? Rule::muon : Rule::adamw;
  };
  Rule in_blocks = request.muon_momentum ? Rule::muon : Rule::adamw;
  if (request.lora) in_blocks = Rule::frozen;

  Members members;
  for (int i = 0; i < std::ssize(graph.parameters()); ++i) {
    const Parameter& parameter = graph.parameters()[i];
    const std::vector<int>& holders = stages.holders_of(i);
    if (std::ranges::count(holders, request.mesh.stage()) == 0) continue;
    const Rule rule = rule_of(parameter);
    const bool stays = rule == in_blocks || rule == Rule::frozen;
    members[{stays ? parameter.block : no_block, rule, holders.size() > 1}].push_back(i);
  }
  return members;
}

std::string name_for(int block, Rule rule, const PlanRequest& request) {
  const bool is_frozen = rule == Rule::frozen && request.mode == Mode::training;
  if (block != no_block) {
    return fmt::format("block {}{}", block, is_frozen && !request.lora ? ", frozen" : "");
  }
  if (rule == Rule::muon) return "adapters";
  return is_frozen ? "shared, frozen" : "shared";
}

Unit arrange(const Graph& graph, const Members::value_type& members, const PlanRequest& request,
             const Strategy& strategy) {
  const auto [block, rule, is_tied] = members.first;
  Unit unit{is_tied ? "tied" : name_for(block, rule, request), block, rule, is_tied};
  for (const bool decays : {true, false}) {
    for (const int i : members.second) {
      const Parameter& parameter = graph.parameters()[i];
      if (parameter.flat == decays) continue;
      const int64_t first = parameter.follows ? unit.slots.back().range.end() : unit.count;
      unit.slots.push_back({i, {first, graph.largest(parameter.value).count()}});
      unit.count = round_up(unit.slots.back().range.end(), alignment);
    }
    if (decays) unit.decayed = unit.count;
  }
  const int replicas = request.mesh.replicas();
  unit.count = round_up(unit.count, alignment * replicas);
  unit.slice = {unit.count / replicas * request.mesh.replica(), unit.count / replicas};
  const bool sharded = unit.trains() ? strategy.shards_optimizer() : strategy.shards_weights();
  unit.kept = sharded ? unit.slice : Range{0, unit.count};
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
    unit_.master = unit_.kept_weights;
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

  void add_master() {
    if (graph_.settings().dtype != DType::f32) unit_.master = state("master");
  }

  void add_optimizer() {
    unit_.first_moment = state("first_moment");
    if (unit_.rule == Rule::adamw) unit_.second_moment = state("second_moment");
  }

 private:
  Value lasting(const char* name, DType dtype, int64_t count, Role role) {
    return graph_.add_value({unit_.name + " " + name, dtype, 1, count, Storage::lasting, role});
  }
  Value state(const char* name) {
    return lasting(name, DType::f32, unit_.kept.count, Role::optimizer);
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

std::vector<Unit> lay_out_units(Graph& graph, const Nodes& forward, const Stages& stages,
                                const PlanRequest& request, const Strategy& strategy) {
  std::vector<Unit> units;
  for (const auto& members : group_parameters(graph, forward, stages, request)) {
    Unit& unit = units.emplace_back(arrange(graph, members, request, strategy));
    Buffers buffers(graph, unit);
    buffers.add_weights(strategy);
    if (unit.trains()) buffers.add_gradients(strategy, request.reproducible);
    // What model.freeze names is saved too, and must not come out rounded.
    if (unit.trains() || (!forward.empty() && !request.lora)) buffers.add_master();
    if (unit.trains()) buffers.add_optimizer();
    for (const Unit::Slot& slot : unit.slots) {
      const Parameter& parameter = graph.parameters()[slot.parameter];
      graph.place(parameter.value, unit.weights, slot.range.first);
      if (unit.trains()) graph.place(parameter.gradient, unit.grads, slot.range.first);
    }
  }
  return units;
}

}  // namespace lockstep
