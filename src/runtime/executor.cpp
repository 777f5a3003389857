#include "runtime/executor.h"

#include <numeric>

#include "core/error.h"
#include "core/progress.h"
#include "plan/schedule.h"
#include "runtime/staging.h"

namespace lockstep {
namespace {

Tensor locate_in(const Graph& graph, Value value, const Sizes& sizes,
                 std::span<std::byte* const> addresses) {
  Tensor tensor = graph.shape(value, sizes);
  tensor.data = addresses[graph.owner(value).id] + graph[value].offset * size_of(tensor.dtype);
  return tensor;
}

}  // namespace

Executor::Executor(const Plan& plan, Device& device, const Groups& groups, Observer of_every_run)
    : plan_(plan), device_(device), groups_(groups), of_every_run_(std::move(of_every_run)) {
  progress::at("preparing the kernels");
  for (const kernels::Kernel& kernel : plan.kernels()) {
    device.prepare(kernel);
    progress::beat();
  }

  progress::at("allocating memory");
  memory_ = device.allocate(plan.lasting_bytes + plan.arena_bytes, "the model and its activations");
  auto* base = static_cast<std::byte*>(memory_.get());
  for (const int64_t offset : plan.lasting_offsets) addresses_.push_back(base + offset);
  arena_ = base + plan.lasting_bytes;
  device.run(kernels::Zero{{base, DType::i32, 1, plan.lasting_bytes / size_of(DType::i32)}});
  if (plan.memory.host > 0) allocate_on_host();
  take_loads();
  for (const auto& [id, numbers] : plan.graph.constants()) {
    device.upload(numbers.data(), lasting({id}));
  }
}

void Executor::allocate_on_host() {
  host_memory_ = device_.allocate_on_host(plan_.memory.host, "what is offloaded");
  const Graph& graph = plan_.graph;
  for (int id = 0; id < graph.value_count(); ++id) {
    const ValueInfo& info = graph[{id}];
    if (info.storage != Storage::offloaded) continue;
    if (info.home) {
      addresses_[id] = addresses_[info.home.id] + info.offset_at_home * size_of(info.dtype);
      continue;
    }
    addresses_[id] = static_cast<std::byte*>(host_memory_.get()) + plan_.lasting_offsets[id];
    in_parts(lasting({id}), [&](const Tensor& part, int64_t) { host_->run(kernels::Zero{part}); });
  }
}

void Executor::run(const Program& program, const Feed& feed, const StepInfo& step_info,
                   const Observer& observer) {
  Run run(*this, program, feed, step_info);
  run.upload();
  play(run, {0, std::ssize(program.steps)}, observer);
}

void Executor::train(std::span<const Feed> feeds, StepInfo step_info,
                     const std::function<void()>& at_turn) {
  const Program& program = plan_.train;
  const int count = static_cast<int>(feeds.size());
  std::map<int, Run> runs;
  for (const auto [leg, i] : schedule_for(plan_.mesh(), count)) {
    if (Range steps = program.steps_of(leg); steps.count > 0) {
      step_info.first_micro_batch = i == 0;
      step_info.last_micro_batch = i == count - 1;
      Run& run =
          runs.try_emplace(i, *this, program, feeds[i], step_info, i % program.slots).first->second;
      if (leg == Leg::forward || leg == Leg::backward) run.upload();
      if (at_turn) {
        const auto is_forward = [](const Node& node) { return node.phase == Phase::forward; };
        const int64_t turn =
            std::ranges::find_if_not(program.steps, is_forward) - program.steps.begin();
        play(run, {0, turn}, {});
        at_turn();
        steps = {turn, steps.end() - turn};
      }
      play(run, steps, {});
    }
    if (leg == Leg::finish) runs.erase(i);
  }
}

void Executor::play(Run& run, Range steps, const Observer& observer) {
  const Program& program = run.program();
  const bool is_watched = observer || of_every_run_ || timeline_.is_recording();
  if (!is_watched) capture_.begin(program, run.sizes(), run.step_info());
  // Evaluation and loading name their own places.
  const bool is_training = &program == &plan_.train || &program == &plan_.update;
  // On the CPU, collectives do their work when they are polled.
  const bool polling_takes_time =
      plan_.request.device == DeviceKind::cpu && plan_.mesh().ranks() > 1;
  for (auto step = static_cast<int>(steps.first); step < steps.end(); ++step) {
    is_training ? progress::at(program.steps[step].place()) : progress::beat();
    run.execute(step);
    const auto poll = [&] { groups_.poll(); };
    polling_takes_time
        ? timeline_.wait_for(Span::Activity::communication, "advance collectives", poll)
        : poll();
    if (observer) observer(run, step);
    if (of_every_run_) of_every_run_(run, step);
  }
  capture_.end();
}

void Executor::accompany(const Program& program) {
  const Feed nothing;
  Run run(*this, program, nothing, {});
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    if (!program.steps[step].meets_replicas() && !program.steps[step].transfers) continue;
    run.execute(step);
    progress::beat();
  }
}

void Executor::settle() {
  for (const auto& [value, ticket] : lasting_tickets_) ticket.wait();
}

Totals Executor::take_totals() {
  const Graph& graph = plan_.graph;
  const Tensor on_device = lasting(graph.all_totals());
  std::vector<double> parts(on_device.cols);
  device_.download(on_device, parts.data());
  device_.run(kernels::Zero{on_device});
  Totals totals;
  for (const auto& [name, total] : graph.totals()) {
    const auto first = parts.begin() + graph[total].offset;
    totals[name] = std::accumulate(first, first + graph[total].cols, 0.0);
  }
  return totals;
}

std::vector<double> Executor::take_loads() {
  const Graph::Routers& routers = plan_.graph.routers();
  const int64_t blocks = routers.blocks.empty() ? 0 : *routers.blocks.rbegin() + 1;
  return std::exchange(loads_, std::vector<double>(blocks * routers.experts));
}

Device& Executor::holder_of(Value value) {
  if (!plan_.graph.is_offloaded(value)) return device_;
  device_.synchronize();
  return *host_;
}

Tensor Executor::lasting(Value value) const {
  return locate_in(plan_.graph, value, plan_.graph.settings().capacity, addresses_);
}

Executor::Run::Run(Executor& executor, const Program& program, const Feed& feed,
                   const StepInfo& step_info, int slot)
    : executor_(executor),
      graph_(executor.plan_.graph),
      program_(program),
      feed_(feed),
      slot_(slot),
      addresses_(executor.addresses_),
      has_contribution_(graph_.value_count()) {
  sizes_ = feed.sizes;
  step_info_ = step_info;
}

void Executor::Run::upload() {
  const auto send = [&](const void* from, const Tensor& to) {
    executor_.timeline_.wait_for(Span::Activity::data, "upload",
                                 [&] { device().upload(from, to); });
  };
  for (const Value input : program_.inputs) {
    const std::string& name = graph_[input].name;
    const Tensor to = locate(input);
    if (name == StepInfo::grad_scale_input) {
      const float scale = step_info_.grad_scale();
      send(&scale, to);
      continue;
    }
    const Graph::Derivation* derive = graph_.derivation_of(input);
    if (derive != nullptr && !derived_.contains(input.id)) derived_[input.id] = (*derive)(feed_);
    const std::span<const int32_t> column =
        derive != nullptr ? derived_[input.id] : feed_.column(name);
    if (std::ssize(column) != to.count() || to.rows > graph_.largest(input).rows) {
      throw RunError("the micro-batch's {} {} do not match the plan", column.size(), name);
    }
    if (to.rows == 0) continue;
    host_copies_[to.data] = column.data();
    send(column.data(), to);
  }
}

void Executor::Run::execute(int step) {
  const std::vector<ArenaBuffer>& buffers = program_.buffers;
  for (; next_buffer_ < buffers.size() && buffers[next_buffer_].first_step <= step;
       ++next_buffer_) {
    const ArenaBuffer& buffer = buffers[next_buffer_];
    addresses_[buffer.value.id] =
        executor_.arena_ + buffer.offset + (buffer.is_in_slot ? slot_ * program_.slot_bytes : 0);
  }
  running_ = &program_.steps[step];
  device().begin_range(running_->name.c_str());
  running_->work(*this);
  device().end_range();
}

Tensor Executor::Run::locate(Value value) const {
  return locate_in(graph_, value, sizes_, addresses_);
}

// With gradient accumulation in place, the earlier micro-batches have contributed too.
Frame::Gradient Executor::Run::gradient(Value parameter) {
  const Value value = graph_.gradient_of(parameter);
  if (!value) return {};
  const bool lasts = graph_[graph_.owner(value)].storage != Storage::arena;
  const bool accumulate = has_contribution_[value.id] || (lasts && !step_info_.first_micro_batch);
  has_contribution_[value.id] = true;
  return {locate(value), accumulate};
}

void Executor::Run::run(const kernels::Kernel& kernel) {
  Timeline& timeline = executor_.timeline_;
  if (!timeline.is_recording()) return device().run(kernel);
  const kernels::Cost cost = kernels::cost_of(kernel, [&](const Tensor& input) {
    const auto copy = host_copies_.find(input.data);
    return copy == host_copies_.end() ? nullptr : copy->second;
  });
  timeline.time({Span::Activity::kernel, running_, cost, variant_of(kernel), shape_of(kernel)},
                [&] { device().run(kernel); });
}

void Executor::Run::communicate(std::string_view what, const std::function<void()>& work) {
  executor_.capture_.pause_for([&] {
    executor_.timeline_.time({Span::Activity::communication, running_, {what}}, work);
  });
}

Executor::Ticket& Executor::Run::ticket_of(Value value) {
  const bool lasts = graph_[graph_.owner(value)].storage == Storage::lasting;
  return (lasts ? executor_.lasting_tickets_ : tickets_)[value.id];
}

void Executor::Run::start(Value value, Peers peers, const Call& call) {
  Ticket& ticket = ticket_of(value);
  ticket.group = call.tensor.count() > 0 ? executor_.groups_.find(peers) : nullptr;
  if (ticket.group == nullptr) return;
  communicate("start a collective", [&] { ticket.number = ticket.group->start(call); });
}

void Executor::Run::wait(Value value) {
  communicate("wait for a collective", [&] { ticket_of(value).wait(); });
}

void Executor::Run::start_transfer(Value value, Toward toward) {
  transfers_[value.id] =
      device().start_transfer(locate(value), executor_.addresses_[value.id], toward);
}

void Executor::Run::await_transfer(Value value) {
  const auto ticket = transfers_.extract(value.id);
  if (ticket) communicate("wait for a transfer", [&] { device().await_transfer(ticket.mapped()); });
}

// Recomputation and the other tensor ranks see the same tokens again.
void Executor::Run::count(const Grouping& grouping, int64_t /*expected*/) {
  std::vector<int32_t>& offsets = offsets_[grouping.offsets.id];
  offsets.resize(grouping.experts.count + 1);
  device().download(locate(grouping.offsets), offsets.data());
  resize(grouping.rows, offsets.back());
  const bool is_new = running_->phase == Phase::forward && graph_.mesh().tensor_rank() == 0;
  const int64_t first = running_->block * graph_.routers().experts + grouping.experts.first;
  for (int64_t i = 0; is_new && i < grouping.experts.count; ++i) {
    executor_.loads_[first + i] += offsets[i + 1] - offsets[i];
  }
}

}  // namespace lockstep
