#include "plan/estimate.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "kernels/cost.h"
#include "plan/flops.h"

namespace lockstep {
namespace {

// Reads and writes of memory, for each byte that arrives.
constexpr int copy_accesses = 2;
constexpr int sum_accesses = 3;
// The shares of a card's peaks that kernels are assumed to reach.
constexpr double share_of_peak_flops = 0.6;
constexpr double share_of_peak_bandwidth = 0.75;

// One group's connections, and when they are next free.
struct Link {
  int ranks = 1;
  double ring_bandwidth = 1;
  double direct_bandwidth = 1;
  double free_at = 0;

  Link(const Plan& plan, const Speeds& speeds, Peers peers) {
    const std::vector<int> members = plan.mesh().members(peers, plan.stages.tied());
    const int node_size = plan.request.links.node_size;
    const auto on_node = std::ranges::count_if(
        members, [&](int rank) { return rank / node_size == plan.mesh().rank / node_size; });
    const double within = speeds.node_bandwidth > 0 ? speeds.node_bandwidth : speeds.link_bandwidth;
    ranks = static_cast<int>(members.size());
    // NCCL's rings leave a node through the links of all its members.
    const auto ways_out = plan.request.device == DeviceKind::cpu ? 1 : on_node;
    direct_bandwidth = on_node == ranks ? within : speeds.link_bandwidth;
    ring_bandwidth = on_node == ranks
                         ? within
                         : std::min(static_cast<double>(ways_out) * speeds.link_bandwidth,
                                    std::max(within, direct_bandwidth));
  }

  // What each rank sends, or receives.
  double bytes_moved(Collective collective, double bytes) const {
    if (ranks == 1) return 0;
    return collective == Collective::broadcast ? bytes : bytes * (ranks - 1) / ranks;
  }

  // An all-reduce is a reduce-scatter and an all-gather.
  double seconds_of(Collective collective, double bytes, double latency) const {
    const bool is_direct =
        collective == Collective::all_to_all || collective == Collective::broadcast;
    const double pass =
        latency * std::ceil(std::log2(ranks)) +
        bytes_moved(collective, bytes) / (is_direct ? direct_bandwidth : ring_bandwidth);
    return collective == Collective::all_reduce ? 2 * pass : pass;
  }
};

// Runs programs, one after another, on two clocks: that of the kernels, and that of each group.
class Simulation final : private Frame {
 public:
  Simulation(const Plan& plan, const Speeds& speeds) : plan_(plan), speeds_(speeds) {
    sizes_ = plan.fullest_micro_batch();
  }

  // `fill` is the share of a micro-batch's capacity that is used.
  StepEstimate play(const Program& program, const StepInfo& step_info, double fill) {
    const StepEstimate before = time_;
    step_info_ = step_info;
    fill_ = fill;
    for (const Node& node : program.steps) {
      counts_for_mfu_ = is_model_work(node.phase);
      node.work(*this);
    }
    return {time_.compute - before.compute, time_.exposed - before.exposed,
            time_.model_flops - before.model_flops};
  }

 private:
  Tensor tensor(Value value, Access /*access*/) override {
    return value ? plan_.graph.shape(value, sizes_) : Tensor{};
  }
  Gradient gradient(Value parameter) override {
    return {update(plan_.graph.gradient_of(parameter)), !step_info_.first_micro_batch};
  }

  void run(const kernels::Kernel& kernel) override {
    const kernels::Cost cost = kernels::cost_of(kernel);
    time_.compute +=
        fill_ * std::max(cost.flops / speeds_.flops, cost.bytes / speeds_.memory_bandwidth);
    if (counts_for_mfu_) time_.model_flops += fill_ * cost.flops;
  }

  // A group carries one collective at a time, beside the kernels. On the CPU the kernels' own
  // thread copies and adds what arrives, which is all that shared memory takes.
  void start(Value value, Peers peers, const Call& call) override {
    Link& link = links_.try_emplace(peers, plan_, speeds_, peers).first->second;
    const double bytes =
        (are_replicas(peers) ? 1 : fill_) * static_cast<double>(call.tensor.bytes());
    const double seconds = link.seconds_of(call.collective, bytes, speeds_.latency);
    ends_[value.id] = link.free_at = std::max(link.free_at, time_.seconds()) + seconds;
    if (plan_.request.device != DeviceKind::cpu) return;
    const int accesses = (call.sums() ? copy_accesses + sum_accesses : 0) +
                         (call.collective != Collective::reduce_scatter ? copy_accesses : 0);
    const double moved = accesses * link.bytes_moved(call.collective, bytes);
    time_.exposed += std::min(seconds, moved / speeds_.memory_bandwidth);
  }

  void wait(Value value) override {
    time_.exposed += std::max(ends_.at(value.id) - time_.seconds(), 0.0);
  }

  void start_transfer(Value value, Toward toward) override {
    double& free_at = transfers_[toward];
    const double seconds = static_cast<double>(read(value).bytes()) / pcie_bandwidth;
    ends_[value.id] = free_at = std::max(free_at, time_.seconds()) + seconds;
  }
  void await_transfer(Value value) override {
    if (ends_.contains(value.id)) wait(value);
  }

  const Plan& plan_;
  const Speeds& speeds_;
  double fill_ = 1;
  bool counts_for_mfu_ = false;
  StepEstimate time_;
  std::map<Peers, Link> links_;
  std::map<Toward, double> transfers_;  // when each way is next free
  std::map<int, double> ends_;          // of the collectives and transfers, by value
};

}  // namespace

Speeds assumed_speeds(const PlanRequest& request, const KnownGpu& gpu) {
  const Links& links = request.links;
  if (request.device == DeviceKind::cpu) {
    return {70e9 * request.threads, 10e9 * request.threads, links.between_nodes.value_or(3e9),
            10e-6, links.within_node.value_or(0)};
  }
  return {share_of_peak_flops * gpu.peak_flops(request.dtype),
          share_of_peak_bandwidth * 1e9 * gpu.gigabytes_a_second,
          links.between_nodes.value_or(45e9), 10e-6,
          links.within_node.value_or(gpu.node_bandwidth())};
}

int64_t micro_batches_in(const Plan& plan) {
  const PlanRequest& request = plan.request;
  return ceil_div(ceil_div(request.batch_size, request.mesh.data),
                  plan.capacity() / request.largest_example());
}

StepEstimate estimate_step(const Plan& plan, const Speeds& speeds) {
  std::vector<int> stages = plan.stages.telling();
  stages.push_back(0);
  StepEstimate slowest;
  for (const int stage : stages) {
    const StepEstimate one = stage == plan.mesh().stage()
                                 ? estimate_stage(plan, speeds)
                                 : estimate_stage(plan.at_stage(stage), speeds);
    if (one.seconds() > slowest.seconds()) slowest = one;
  }
  return slowest;
}

StepEstimate estimate_stage(const Plan& plan, const Speeds& speeds) {
  const PlanRequest& request = plan.request;
  const int64_t examples = ceil_div(request.batch_size, request.mesh.data);
  const int64_t turns = micro_batches_in(plan);
  const double fill = static_cast<double>(examples * request.largest_example()) /
                      static_cast<double>(turns * plan.fullest_micro_batch()[extents::tokens]);

  // The step's two sums on the host.
  StepEstimate total{
      .exposed =
          2 * Link(plan, speeds, Peers::all).seconds_of(Collective::all_reduce, 0, speeds.latency)};
  Simulation simulation(plan, speeds);
  const auto add = [&](const Program& program, int64_t times, const StepInfo& step_info,
                       double share) {
    const StepEstimate one = simulation.play(program, step_info, share);
    total.compute += static_cast<double>(times) * one.compute;
    total.exposed += static_cast<double>(times) * one.exposed;
    total.model_flops += static_cast<double>(times) * one.model_flops;
  };
  add(plan.update, 1, {}, 1);  // the last step's, whose gathers end in this one
  if (plan.takes_census(turns)) {
    add(plan.census, turns * request.mesh.pipeline, {}, fill);
    total.model_flops = 0;
  }
  const Program& turn = request.mode == Mode::training ? plan.train : plan.infer;
  add(turn, 1, {.first_micro_batch = true, .last_micro_batch = turns == 1}, fill);
  if (turns > 2) {
    add(turn, turns - 2, {.first_micro_batch = false, .last_micro_batch = false}, fill);
  }
  if (turns > 1) add(turn, 1, {.first_micro_batch = false, .last_micro_batch = true}, fill);
  if (const int waits = request.mesh.pipeline - 1; waits > 0) {
    total.idle =
        waits * simulation.play(turn, {.first_micro_batch = false, .last_micro_batch = false}, fill)
                    .seconds();
  }
  return total;
}

}  // namespace lockstep
