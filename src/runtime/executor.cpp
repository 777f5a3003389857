#include "runtime/executor.h"

#include "core/digest.h"
#include "core/error.h"
#include "core/progress.h"
#include "runtime/staging.h"

namespace lockstep {
namespace {

bool is_finite(Device& device, const Tensor& tensor) {
  bool finite = true;
  in_parts(tensor, [&](const Tensor& part, int64_t) {
    std::vector<float> raw(part.count());
    std::vector<float> values(part.count());
    device.download(part, raw.data());
    widen(raw.data(), part.dtype, values.data(), part.count());
    finite = finite && all_finite(values);
  });
  return finite;
}

// Of all that decides the kernels of a micro-batch. The binding fails if Moment gains a field.
uint64_t key_of(const void* memory, const Sizes& sizes, const Moment& moment, bool reproducible) {
  static_assert(std::has_unique_object_representations_v<Sizes>);
  const auto& [first, last, micro_batches, loss_scale, targets, learning_rate, update] = moment;
  Digest key;
  key.add(reinterpret_cast<uintptr_t>(memory))
      .add_bytes(&sizes, sizeof sizes)
      .add(uint64_t{first})
      .add(uint64_t{last});
  // Only the change to fixed point takes these as arguments.
  if (reproducible) key.add(micro_batches).add_bytes(&loss_scale, sizeof loss_scale);
  return key.value();
}

}  // namespace

Executor::Executor(const Plan& plan, Device& device, Group& group)
    : plan_(plan), device_(device), group_(group), written_at_(plan.graph.value_count()) {
  progress::at("preparing the kernels");
  for (const kernels::Kernel& kernel : plan.kernels()) {
    device.prepare(kernel);
    progress::beat();
  }

  progress::at("allocating memory");
  memory_ = device.allocate(plan.lasting_bytes + plan.arena_bytes, "the model and its activations");
  auto* base = static_cast<std::byte*>(memory_.get());
  for (const int64_t offset : plan.lasting_offsets) addresses_.push_back(base + offset);
  device.run(kernels::Zero{{base, DType::i32, 1, plan.lasting_bytes / size_of(DType::i32)}});
  for (const auto& [id, numbers] : plan.graph.constants()) {
    device.upload(numbers.data(), lasting({id}));
  }
}

void Executor::run(const Program& program, const Feed& feed, const Moment& moment) {
  moment_ = moment;
  upload_inputs(program, feed);
  // Not the update, whose learning rate and number are new each time. Nor the first micro-batch,
  // in which the libraries load their kernels.
  const bool repeats = &program == &plan_.train && std::exchange(is_warm_, true);
  if (repeats && plan_.request.reuse && !timeline_.is_recording()) {
    stretch_ = key_of(memory_.get(), sizes_, moment, plan_.request.reproducible);
    device_.begin_stretch(*stretch_);
  }
  run_steps(program, [](int /*step*/) {});
  if (std::exchange(stretch_, std::nullopt)) device_.end_stretch();
}

void Executor::accompany(const Program& program) {
  const auto is_gathered = [&](Value value) {
    return plan_.graph[value].role == Role::communication;
  };
  std::byte* arena = static_cast<std::byte*>(memory_.get()) + plan_.lasting_bytes;
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    const Node& node = program.steps[step];
    if (std::ranges::none_of(node.reads, is_gathered)) continue;
    for (const ArenaBuffer& buffer : program.buffers) {
      if (buffer.first_step == step) addresses_[buffer.value.id] = arena + buffer.offset;
    }
    node.work(*this);
    progress::beat();
  }
}

std::optional<Executor::Fault> Executor::inspect(const Program& program, const Feed& feed,
                                                 const Moment& moment) {
  moment_ = moment;
  upload_inputs(program, feed);
  std::optional<Fault> fault;
  // It goes on to the end all the same, since other ranks wait in its collectives.
  run_steps(program, [&](int step) {
    for (const Value value : results_) {
      if (!fault && !is_finite(device_, locate(value, sizes_))) fault = {step, value};
    }
  });
  return fault;
}

void Executor::upload_inputs(const Program& program, const Feed& feed) {
  sizes_ = feed.sizes;
  host_copies_.clear();
  for (const Value input : program.inputs) {
    const std::string& name = plan_.graph[input].name;
    const Tensor to = locate(input, sizes_);
    if (name == Moment::grad_scale_input) {
      const float scale = moment_.grad_scale();
      timeline_.wait_for(Span::Activity::data, "upload", [&] { device_.upload(&scale, to); });
      continue;
    }
    const std::span<const int32_t> column = feed.column(name);
    if (std::ssize(column) != to.rows || to.rows > plan_.graph.largest(input).rows) {
      throw RunError("the micro-batch's {} {} do not match the plan", column.size(), name);
    }
    if (to.rows == 0) continue;
    host_copies_[to.data] = column.data();
    timeline_.wait_for(Span::Activity::data, "upload", [&] { device_.upload(column.data(), to); });
  }
}

void Executor::run_steps(const Program& program, const std::function<void(int)>& after_each) {
  std::byte* arena = static_cast<std::byte*>(memory_.get()) + plan_.lasting_bytes;
  auto buffer = program.buffers.begin();
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    for (; buffer != program.buffers.end() && buffer->first_step == step; ++buffer) {
      addresses_[buffer->value.id] = arena + buffer->offset;
    }
    const Node& node = program.steps[step];
    // Evaluation and loading name their own places.
    const bool is_training = &program == &plan_.train || &program == &plan_.update;
    is_training ? progress::at(node.place()) : progress::beat();

    results_.clear();
    running_ = &node;
    device_.begin_range(node.name.c_str());
    node.work(*this);
    device_.end_range();
    // On the CPU, this is where collectives do their work.
    const bool polling_takes_time =
        plan_.request.device == DeviceKind::cpu && plan_.request.ranks > 1;
    if (polling_takes_time) {
      timeline_.wait_for(Span::Activity::communication, "advance collectives",
                         [&] { group_.poll(); });
    } else {
      group_.poll();
    }
    after_each(step);
    if (!plan_.request.reuse) poison_dead_buffers(program, step);
  }
}

// All ones is NaN in every floating-point type, so a read after the last planned one shows.
void Executor::poison_dead_buffers(const Program& program, int step) {
  static const std::vector<int32_t> ones(staging_values, -1);
  for (const ArenaBuffer& buffer : program.buffers) {
    if (buffer.last_step != step) continue;
    in_parts({addresses_[buffer.value.id], DType::i32, 1, buffer.bytes / size_of(DType::i32)},
             [&](const Tensor& part, int64_t) { device_.upload(ones.data(), part); });
  }
}

Totals Executor::take_totals() {
  const Tensor on_device = lasting(plan_.graph.find(Totals::name));
  Totals totals{};
  device_.download(on_device, &totals);
  device_.run(kernels::Zero{on_device});
  return totals;
}

Tensor Executor::locate(Value value, const Sizes& sizes) const {
  Tensor tensor = plan_.graph.shape(value, sizes);
  const int64_t offset = plan_.graph[value].offset * size_of(tensor.dtype);
  tensor.data = addresses_[plan_.graph.owner(value).id] + offset;
  return tensor;
}

Tensor Executor::tensor(Value value, Access access) {
  if (!value) return {};
  if (access == Access::write) {
    written_at_[value.id] = ++clock_;
    if (plan_.graph[value].role == Role::activations) results_.push_back(value);
  }
  return locate(value, sizes_);
}

Frame::Gradient Executor::gradient(Value parameter) {
  const Value value = plan_.graph.gradient_of(parameter);
  if (!value) return {};
  const bool accumulate = written_at_[value.id] > written_at_[plan_.graph.owner(value).id];
  written_at_[value.id] = ++clock_;
  results_.push_back(value);
  return {locate(value, sizes_), accumulate};
}

void Executor::run(const kernels::Kernel& kernel) {
  if (!timeline_.is_recording()) return device_.run(kernel);
  const kernels::Cost cost = kernels::cost_of(kernel, [&](const Tensor& input) {
    const auto copy = host_copies_.find(input.data);
    return copy == host_copies_.end() ? nullptr : copy->second;
  });
  timeline_.time({Span::Activity::kernel, running_, cost, variant_of(kernel), shape_of(kernel)},
                 [&] { device_.run(kernel); });
}

void Executor::communicate(std::string_view what, const std::function<void()>& work) {
  const bool interrupts = stretch_ && plan_.request.ranks > 1;  // a lone rank queues nothing
  if (interrupts) device_.end_stretch();
  timeline_.time({Span::Activity::communication, running_, {what}}, work);
  if (interrupts) device_.begin_stretch(++*stretch_);
}

void Executor::start(Collective collective, Value value) {
  const Tensor tensor = locate(value, sizes_);
  Group::Ticket& ticket = tickets_[value.id];
  communicate("start a collective", [&] {
    switch (collective) {
      case Collective::all_reduce: ticket = group_.start_all_reduce(tensor); break;
      case Collective::reduce_scatter: ticket = group_.start_reduce_scatter(tensor); break;
      case Collective::all_gather: ticket = group_.start_all_gather(tensor); break;
    }
  });
}

void Executor::wait(Value value) {
  communicate("wait for a collective", [&] { group_.wait(tickets_.at(value.id)); });
}

}  // namespace lockstep
