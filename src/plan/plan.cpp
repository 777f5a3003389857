#include "plan/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "graph/backward.h"
#include "graph/padding.h"
#include "plan/passes/passes.h"
#include "plan/schedule.h"

namespace lockstep {
namespace {

constexpr int64_t mebibyte = int64_t{1} << 20;

// A chunk of logits must be tall enough for its GEMMs to run at full speed; a GPU needs more.
int64_t chunk_bytes(DeviceKind device) {
  return (device == DeviceKind::cpu ? 256 : 896) * mebibyte;
}

// On the CPU: code, libraries, MPI, the tokenizer and file buffers. On a GPU: the context, the
// libraries' kernels and NCCL's buffers, which each further group has of its own.
int64_t reserve_bytes(const Plan& plan) {
  if (plan.request.device == DeviceKind::cpu) return 96 * mebibyte;
  using enum Peers;
  const Mesh& mesh = plan.mesh();
  int64_t groups = mesh.replicas() > 1 && mesh.replicas() < mesh.ranks() ? 1 : 0;
  for (const Peers peers : {tensor, context, experts, previous_stage, next_stage, tied_stages}) {
    groups += mesh.members(peers, plan.stages.tied()).size() > 1 ? 1 : 0;
  }
  if (mesh.experts > 1 && mesh.replicas() > mesh.experts) ++groups;
  return (1024 + 384 * groups) * mebibyte;
}

int64_t most_tokens(const PlanRequest& request, const Strategy& strategy) {
  return std::clamp(strategy.micro_tokens, request.largest_example(), request.largest_share());
}

Graph::Settings settings_for(const PlanRequest& request, const Strategy& strategy) {
  Sizes capacity;
  capacity[extents::tokens] = capacity[extents::typed_tokens] = capacity[extents::targets] =
      most_tokens(request, strategy);
  capacity[extents::boundaries] = request.batch_size * request.sequences_per_example + 1;
  capacity[extents::longest] = capacity[extents::longest_context] = request.max_length;
  capacity[extents::context] = request.cache_rows;
  capacity[extents::predictions] = request.batch_size;
  // Both before the task derives its own extents from these, and after.
  capacity = padded_capacity(capacity, request.pads(), request.mesh.row_parts());
  request.reserve(capacity);
  capacity = padded_capacity(capacity, request.pads(), request.mesh.row_parts());
  if (request.mesh.experts > 1) capacity[extents::peer_tokens] = capacity[extents::tokens];
  return {request.dtype, capacity, chunk_bytes(request.device), request.mesh, request.frozen};
}

void require_experts_for_ranks(const PlanRequest& request) {
  const int ranks = request.mesh.experts;
  if (ranks == 1) return;
  if (request.experts < ranks) {
    throw MeshRefusal("the model has {} experts in a layer, for {} ranks", request.experts, ranks);
  }
  if (!request.reproducible) return;
  throw MeshRefusal(
      "an expert's sums would depend on which micro-batches meet, so it is not reproducible");
}

void place_buffers(Program& program, bool reuse) {
  std::vector<ArenaBuffer>& buffers = program.buffers;
  if (program.slots == 1) {
    program.arena_bytes = assign_offsets(buffers, reuse);
    return;
  }
  const int64_t turn = program.steps_of(Leg::forward).end();
  for (ArenaBuffer& one : buffers) one.is_in_slot = one.first_step < turn && one.last_step >= turn;
  const auto in_slot =
      std::stable_partition(buffers.begin(), buffers.end(), std::not_fn(&ArenaBuffer::is_in_slot));
  const int64_t shared_bytes = assign_offsets({buffers.begin(), in_slot}, reuse);
  for (ArenaBuffer& one : std::span(in_slot, buffers.end())) {
    one.offset = shared_bytes + std::exchange(program.slot_bytes, program.slot_bytes + one.bytes);
  }
  std::ranges::stable_sort(buffers, {}, &ArenaBuffer::first_step);
  program.arena_bytes = shared_bytes + program.slots * program.slot_bytes;
}

Program compile(std::string name, const Graph& graph, Nodes nodes, bool reuse, int slots = 1) {
  Program program{.name = std::move(name), .steps = std::move(nodes), .slots = slots};
  program.buffers = find_buffers(graph, program.steps);
  place_buffers(program, reuse);
  for (const Node& node : program.steps) {
    for (const Value value : node.reads) {
      if (graph[value].storage != Storage::input) continue;
      if (std::ranges::count(program.inputs, value) == 0) program.inputs.push_back(value);
    }
  }
  return program;
}

// The bytes that are for communication, at the step when the most are alive.
int64_t communication_at_peak(const Graph& graph, const Program& program) {
  std::vector<std::pair<int64_t, int64_t>> alive(program.steps.size());  // all; for communication
  for (const ArenaBuffer& buffer : program.buffers) {
    for (int step = buffer.first_step; step <= buffer.last_step; ++step) {
      alive[step].first += buffer.bytes;
      if (graph[buffer.value].role != Role::activations) alive[step].second += buffer.bytes;
    }
  }
  return alive.empty() ? 0 : std::ranges::max(alive).second;
}

int64_t& account_for(MemoryUse& memory, Role role) {
  switch (role) {
    case Role::weights: return memory.weights;
    case Role::gradients: return memory.gradients;
    case Role::optimizer: return memory.optimizer;
    case Role::communication: return memory.communication;
    case Role::activations: break;
  }
  return memory.activations;
}

// Keys and values that last from an evaluation or a generating run to the next such run.
bool is_cache(const ValueInfo& info) {
  return info.storage == Storage::lasting && info.rows.is(Extent::Kind::cache);
}

void place_lasting_values(Plan& plan) {
  for (int id = 0; id < plan.graph.value_count(); ++id) {
    const ValueInfo& info = plan.graph[{id}];
    const bool is_on_host = info.storage == Storage::offloaded && !info.home;
    int64_t& end = is_on_host ? plan.memory.host : plan.lasting_bytes;
    plan.lasting_offsets.push_back(end);
    if (info.storage != Storage::lasting && info.storage != Storage::input && !is_on_host) continue;
    if (is_cache(info)) continue;
    const int64_t bytes = round_up(plan.graph.largest({id}).bytes(), buffer_alignment);
    end += bytes;
    if (!is_on_host || plan.request.device == DeviceKind::cpu)
      account_for(plan.memory, info.role) += bytes;
  }
}

// They follow both programs' buffers in the arena, so training has that memory too.
void place_caches(Plan& plan) {
  int64_t end = std::max(plan.infer.arena_bytes, plan.generate.arena_bytes);
  for (int id = 0; id < plan.graph.value_count(); ++id) {
    if (!is_cache(plan.graph[{id}])) continue;
    plan.lasting_offsets[id] = plan.lasting_bytes + end;
    end += round_up(plan.graph.largest({id}).bytes(), buffer_alignment);
    plan.generate.arena_bytes = end;
  }
}

void count_what_steps_need(Plan& plan) {
  const PlanRequest& request = plan.request;
  MemoryUse& memory = plan.memory;
  const Program& largest = *std::ranges::max(plan.programs(), {}, &Program::arena_bytes);
  plan.arena_bytes = largest.arena_bytes;
  const int64_t passing = communication_at_peak(plan.graph, largest);
  memory.communication += passing;
  memory.activations += plan.arena_bytes - passing;
  memory.reserve = reserve_bytes(plan);

  for (const kernels::Kernel& kernel : plan.kernels()) {
    const int64_t workspace = request.device == DeviceKind::cpu
                                  ? cpu_workspace_bytes(kernel, request.threads)
                                  : gpu_workspace_bytes(kernel);
    memory.workspace = std::max(memory.workspace, workspace);
    if (const auto* loss = std::get_if<kernels::CrossEntropy>(&kernel)) {
      memory.logits = std::max(memory.logits, loss->logits.bytes());
    } else if (const auto* part = std::get_if<kernels::SummariseLogits>(&kernel)) {
      memory.logits = std::max(memory.logits, part->logits.bytes());
    }
  }
}

}  // namespace

Plan::Plan(PlanRequest request_, const Strategy& strategy_)
    : request(std::move(request_)), strategy(strategy_), graph(settings_for(request, strategy)) {
  require_experts_for_ranks(request);
  const auto record = [&](Mode mode) {
    Nodes nodes = graph.record(mode, [&] { request.build(graph); });
    return request.lora ? add_adapters(graph, request.lora, std::move(nodes)) : nodes;
  };
  const bool training = request.mode == Mode::training;
  const bool evaluates = request.mode != Mode::generating;
  Nodes inference = evaluates ? record(Mode::evaluating) : Nodes{};
  Nodes generation = !evaluates || request.generates ? record(Mode::generating) : Nodes{};
  Nodes forward = training ? record(Mode::training) : Nodes{};
  request.frozen.check(graph);
  if (request.lora) {
    freeze_pretrained(graph, request.lora, forward);
    adapts_in_by_out = lockstep::adapts_in_by_out(graph, request.lora, forward);
  }
  stages = Stages(graph, evaluates ? inference : generation, fullest_micro_batch());
  for (Nodes* recording : {&generation, &forward}) stages.assign(*recording);
  units = lay_out_units(graph, forward, stages, request, strategy);

  const passes::Context context{graph, request, strategy, units, stages};
  const auto with_weights = [&](Nodes nodes) {
    if (strategy.shards_weights()) nodes = passes::gather_weights(context, std::move(nodes));
    return passes::dequantize_weights(context, std::move(nodes));
  };
  const auto streamed = std::bind_front(passes::stream_offloaded, std::cref(context));
  // Every stage follows a generation, and so needs to know how its evaluation ended.
  const bool generates = !generation.empty();
  const auto for_inference = [&](const char* name, Nodes nodes, bool has_totals) {
    std::vector<Value> results =
        generates ? passes::results_of(graph, nodes) : std::vector<Value>();
    if (generates && has_totals) results.push_back(graph.all_totals());
    nodes = passes::share_results(context, std::move(nodes), has_totals);
    return compile(name, graph,
                   passes::cut_stage(context, std::move(nodes), results, with_weights, streamed),
                   request.reuse);
  };
  publish = compile("publish", graph, passes::publish_weights(context), request.reuse);
  infer = for_inference("infer", std::move(inference), true);
  generate = for_inference("generate", std::move(generation), false);
  if (training && graph.routers().balancing > 0) {
    Nodes nodes = forward;
    while (nodes.back().block != *graph.routers().blocks.rbegin()) nodes.pop_back();
    census = compile("census", graph,
                     passes::cut_stage(context, std::move(nodes), {}, with_weights, streamed),
                     request.reuse);
  }
  if (training) {
    Nodes nodes = Backward::differentiate(graph, forward);
    if (strategy.recompute) nodes = passes::recompute_blocks(nodes);
    nodes = passes::cut_stage(context, std::move(nodes), {}, with_weights, [&](Nodes own) {
      return streamed(
          passes::await_weights(context, passes::reduce_gradients(context, std::move(own))));
    });
    const auto most_in_flight =
        static_cast<int>(std::min<int64_t>(request.batch_size, mesh().pipeline));
    train = compile("train", graph, std::move(nodes), request.reuse,
                    slots_for(schedule_for(mesh(), most_in_flight)));
    update = compile("update", graph, passes::update_weights(context), request.reuse);
  }
  place_lasting_values(*this);
  place_caches(*this);
  count_what_steps_need(*this);
}

Range Program::steps_of(Leg leg) const {
  const auto first = std::ranges::lower_bound(steps, leg, {}, &Node::leg);
  return {first - steps.begin(), std::ranges::upper_bound(steps, leg, {}, &Node::leg) - first};
}

Plan Plan::at_stage(int stage) const {
  return {request.on(mesh().on(stage * mesh().stage_ranks())), strategy};
}

int64_t Plan::capacity() const { return most_tokens(request, strategy); }

Sizes Plan::fullest_micro_batch() const {
  PlanRequest alone = request;
  alone.batch_size = capacity() / request.largest_example();
  alone.mesh.data = 1;
  return settings_for(alone, strategy).capacity;
}

int64_t Plan::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : graph.parameters()) count += parameter.count();
  return count;
}

int64_t Plan::trained_count() const {
  int64_t count = 0;
  for (const Parameter& one : graph.parameters()) count += one.gradient ? one.count() : 0;
  return count;
}

int64_t Plan::saved_bytes() const {
  int64_t values = 0;
  for (const Unit& unit : units) {
    const int kinds = unit.second_moment ? 3 : unit.trains() ? 2 : request.lora ? 0 : 1;
    values += unit.slice.count * kinds;
  }
  return values * size_of(DType::f32);
}

std::vector<kernels::Kernel> Plan::kernels() const {
  std::vector<kernels::Kernel> all;
  for (const Program* program : programs()) {
    for (const Node& node : program->steps) {
      all.insert(all.end(), node.kernels.begin(), node.kernels.end());
    }
  }
  return all;
}

std::string Plan::listing() const {
  std::string text;
  for (const Program* program : programs()) {
    auto buffer = program->buffers.begin();
    for (int step = 0; step < std::ssize(program->steps); ++step) {
      const Node& node = program->steps[step];
      text +=
          fmt::format("{} {:<4} {:<13} {}\n", program->name, step, name_of(node.phase), node.name);
      for (; buffer != program->buffers.end() && buffer->first_step == step; ++buffer) {
        const Tensor shape = graph.largest(buffer->value);
        text += fmt::format("    {} {} [{}, {}] at {}, until step {}\n", graph[buffer->value].name,
                            name_of(shape.dtype), shape.rows, shape.cols, buffer->offset,
                            buffer->last_step);
      }
    }
  }
  return text;
}

}  // namespace lockstep
