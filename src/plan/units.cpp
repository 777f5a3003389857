#include "plan/units.h"

#include <fmt/format.h>

#include <map>
#include <set>

namespace lockstep {
namespace {

using Rule = Unit::Rule;

constexpr int64_t alignment = Unit::alignment;
static_assert(alignment % kernels::ExactSquares::block == 0);

// What a unit's parameters have in common.
struct UnitKind {
  int block;
  Rule rule;
  bool is_tied;
  bool is_quantized;
  Peers peers;

  auto operator<=>(const UnitKind&) const = default;  // NOLINT(modernize-use-nullptr)
};
using Members = std::map<UnitKind, std::vector<int>>;

Members group_parameters(const Graph& graph, const Nodes& forward, const Stages& stages,
                         const PlanRequest& request) {
  std::set<int> hidden;  // the blocks' matrices, but no table that lies among them
  for (const Node& node : forward) {
    if (node.projection && node.block != no_block) hidden.insert(node.projection->weight.id);
  }
  const auto rule_of = [&](const Parameter& p) {
    if (forward.empty() || !p.gradient) return Rule::frozen;
    const bool suits_muon =
        hidden.contains((p.whole ? p.whole : p.value).id) || p.is_expert || p.is_adapter();
    return request.muon_momentum && suits_muon ? Rule::muon : Rule::adamw;
  };
  Rule in_blocks = request.muon_momentum ? Rule::muon : Rule::adamw;
  if (request.lora) in_blocks = Rule::frozen;

  const std::set<std::string> quantized = quantized_parameters(graph, request.lora);
  Members members;
  for (int i = 0; i < std::ssize(graph.parameters()); ++i) {
    const Parameter& parameter = graph.parameters()[i];
    const std::vector<int>& holders = stages.holders_of(i);
    if (std::ranges::count(holders, request.mesh.stage()) == 0 || parameter.is_elsewhere) continue;
    const Rule rule = rule_of(parameter);
    const bool stays = rule == in_blocks || rule == Rule::frozen;
    const bool is_divided = parameter.is_expert && request.mesh.experts > 1;
    members[{stays ? parameter.block : no_block, rule, holders.size() > 1,
             quantized.contains(parameter.name),
             is_divided ? Peers::expert_replicas : Peers::replicas}]
        .push_back(i);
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

// A rank must have the same blocks of a matrix as its file does.
void require_whole_blocks(const Parameter& matrix) {
  if (matrix.count() % nf4::block != 0) {
    throw InputError("lora.quantize: the {} values of {} are not whole blocks of {}",
                     matrix.count(), matrix.name, nf4::block);
  }
  if (matrix.box().run % nf4::block == 0) return;
  throw MeshRefusal("a rank's part of {} would cut through NF4's blocks of {}", matrix.name,
                    nf4::block);
}

Unit arrange(const Graph& graph, const Members::value_type& members, const PlanRequest& request,
             const Strategy& strategy) {
  const auto [block, rule, is_tied, is_quantized, peers] = members.first;
  const std::vector<int> replicas = request.mesh.members(peers);
  Unit unit{is_tied ? "tied" : name_for(block, rule, request),
            block,
            rule,
            is_tied,
            is_quantized,
            peers,
            static_cast<int>(replicas.size()),
            static_cast<int>(std::ranges::find(replicas, request.mesh.rank) - replicas.begin())};
  if (peers == Peers::expert_replicas) unit.name += ", experts";
  if (is_quantized) unit.name += ", NF4";
  for (const bool decays : {true, false}) {
    for (const int i : members.second) {
      const Parameter& parameter = graph.parameters()[i];
      if (parameter.flat == decays) continue;
      if (is_quantized) require_whole_blocks(parameter);
      const int64_t first = parameter.follows ? unit.slots.back().range.end() : unit.count;
      unit.slots.push_back({i, {first, graph.largest(parameter.value).count()}});
      unit.count = round_up(unit.slots.back().range.end(), alignment);
    }
    if (decays) unit.decayed = unit.count;
  }
  unit.count = round_up(unit.count, alignment * unit.replicas);
  unit.slice = {unit.count / unit.replicas * unit.replica, unit.count / unit.replicas};
  const bool sharded = unit.trains() ? strategy.shards_optimizer() : strategy.shards_weights();
  unit.kept = sharded ? unit.slice : Range{0, unit.count};
  return unit;
}

class Buffers {
 public:
  Buffers(Graph& graph, Unit& unit, Offload offload)
      : graph_(graph), unit_(unit), offload_(offload) {}

  void add_weights(const Strategy& strategy) {
    const DType working = graph_.settings().dtype,
                dtype = unit_.is_quantized ? DType::f32 : working;
    const int64_t count = unit_.as_stored({0, unit_.count}).count;
    const Range kept = unit_.as_stored(unit_.kept);
    if (strategy.shards_weights()) {
      unit_.stored = passing("weights", dtype, count);
      unit_.kept_weights = lasting("weights.slice", dtype, kept.count, Role::weights);
    } else {
      unit_.stored = lasting("weights", dtype, count, Role::weights);
      unit_.kept_weights = graph_.view(unit_.stored, kept.first, kept.count);
    }
    unit_.weights =
        unit_.is_quantized ? passing("dequantized", working, unit_.count) : unit_.stored;
    unit_.master = unit_.kept_weights;
  }

  void add_gradients(const Strategy& strategy, bool reproducible) {
    const DType dtype = reproducible ? DType::f64 : DType::f32;
    if (strategy.shards_gradients()) {
      unit_.kept_sums = unit_.sums = lasting("sums", dtype, unit_.kept.count, Role::gradients);
    } else {
      unit_.sums = lasting("sums", dtype, unit_.count, Role::gradients);
      unit_.kept_sums = graph_.view(unit_.sums, unit_.kept.first, unit_.kept.count);
    }
    const bool adds_in_place = !strategy.shards_gradients() && !reproducible;
    unit_.grads = adds_in_place ? unit_.sums : passing("grads", DType::f32, unit_.count);
  }

  void add_master() {
    if (graph_.settings().dtype != DType::f32) unit_.master = state("master", DType::f32);
  }

  void add_optimizer(DType dtype) {
    unit_.first_moment = state("first_moment", dtype);
    if (unit_.rule == Rule::adamw) unit_.second_moment = state("second_moment", dtype);
  }

 private:
  bool is_offloaded(Role role) const {
    if (role == Role::weights) return offload_ >= Offload::weights && unit_.block != no_block;
    return offload_ >= (role == Role::gradients ? Offload::gradients : Offload::optimizer);
  }
  Value lasting(const char* name, DType dtype, int64_t count, Role role) {
    const Storage storage = is_offloaded(role) ? Storage::offloaded : Storage::lasting;
    return graph_.add_value({unit_.name + " " + name, dtype, 1, count, storage, role});
  }
  Value state(const char* name, DType dtype) {
    return lasting(name, dtype, unit_.kept.count, Role::optimizer);
  }
  // The whole unit, for as long as it is in use.
  Value passing(const char* name, DType dtype, int64_t count) {
    return graph_.add_value(
        {unit_.name + " " + name, dtype, 1, count, Storage::arena, Role::communication});
  }

  Graph& graph_;
  Unit& unit_;
  Offload offload_;
};

}  // namespace

std::vector<Unit> lay_out_units(Graph& graph, const Nodes& forward, const Stages& stages,
                                const PlanRequest& request, const Strategy& strategy) {
  std::vector<Unit> units;
  for (const auto& members : group_parameters(graph, forward, stages, request)) {
    Unit& unit = units.emplace_back(arrange(graph, members, request, strategy));
    Buffers buffers(graph, unit, request.offload);
    buffers.add_weights(strategy);
    if (unit.trains()) buffers.add_gradients(strategy, request.reproducible);
    // What model.freeze names is saved too, and must not come out rounded.
    if (unit.trains() || (!forward.empty() && !request.lora)) buffers.add_master();
    if (unit.trains()) buffers.add_optimizer(request.moments);
    for (const Unit::Slot& slot : unit.slots) {
      const Parameter& parameter = graph.parameters()[slot.parameter];
      graph.place(parameter.value, unit.weights, slot.range.first);
      if (unit.trains()) graph.place(parameter.gradient, unit.grads, slot.range.first);
    }
  }
  return units;
}

}  // namespace lockstep
