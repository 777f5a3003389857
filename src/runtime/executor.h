#pragma once

#include "comm/groups.h"
#include "graph/feed.h"
#include "graph/totals.h"
#include "runtime/graph_capture.h"
#include "runtime/timeline.h"

namespace lockstep {

// Owns a plan's memory on one device, and runs its programs: a loop over their steps.
class Executor {
 public:
  class Run;
  // Looks at a run after each of its steps.
  using Observer = std::function<void(const Run&, int step)>;

  // Lasting values start as zeros. `of_every_run` comes after a run's own observer.
  Executor(const Plan& plan, Device& device, const Groups& groups, Observer of_every_run = {});

  void run(const Program& program, const Feed& feed = {}, const StepInfo& step_info = {},
           const Observer& observer = {});
  // All of a step's micro-batches, by the pipeline's schedule. For a lone one without a pipeline,
  // `at_turn` comes between its two passes.
  void train(std::span<const Feed> feeds, StepInfo step_info,
             const std::function<void()>& at_turn = {});
  // Only its replicas' collectives, for the sake of the ranks that run all of it.
  void accompany(const Program& program);

  // Collective. Waits for the weights that the update has left on their way. Only the next training
  // step may follow an update without it.
  void settle();

  // Waits for the device, and starts the totals again from zero.
  Totals take_totals();
  // The tokens that this rank's experts have got since the last call, by block and then by expert.
  std::vector<double> take_loads();
  // An offloaded value's is on the host. `holder_of` waits until it is there.
  Tensor lasting(Value value) const;
  Device& holder_of(Value value);

  Timeline& timeline() { return timeline_; }
  const Plan& plan() const { return plan_; }
  Device& device() const { return device_; }

 private:
  // Of a collective, if it had peers and anything to move.
  struct Ticket {
    Group* group = nullptr;
    Group::Ticket number = 0;

    void wait() const {
      if (group != nullptr) group->wait(number);
    }
  };

  void allocate_on_host();
  void play(Run& run, Range steps, const Observer& observer);

  const Plan& plan_;
  Device& device_;
  const Groups& groups_;
  Observer of_every_run_;
  Buffer memory_;
  Buffer host_memory_;
  std::unique_ptr<Device> host_ = open_cpu(1);
  std::vector<double> loads_;
  std::vector<std::byte*> addresses_;  // of the lasting values
  std::byte* arena_ = nullptr;
  std::map<int, Ticket> lasting_tickets_;  // their collectives may outlast a run
  Timeline timeline_{device_};
  GraphCapture capture_{plan_, device_};
};

// One program on one micro-batch. Addresses and tickets are its own, so runs in different parts of
// an arena can be in flight together.
class Executor::Run final : private Frame {
 public:
  Run(Executor& executor, const Program& program, const Feed& feed, const StepInfo& step_info,
      int slot = 0);

  // The inputs' memory is shared, so a run fills it again after others have run.
  void upload();
  // In ascending order, though steps may be left out.
  void execute(int step);

  // In the arena, as of its latest write.
  Tensor locate(Value value) const;
  using Frame::sizes;
  using Frame::step_info;
  const Program& program() const { return program_; }
  Device& device() const { return executor_.device_; }

 private:
  Tensor tensor(Value value, Access /*access*/) override {
    return value ? locate(value) : Tensor{};
  }
  Gradient gradient(Value parameter) override;
  void run(const kernels::Kernel& kernel) override;
  void start(Value value, Peers peers, const Call& call) override;
  void wait(Value value) override;
  void start_transfer(Value value, Toward toward) override;
  void await_transfer(Value value) override;
  void count(const Grouping& grouping, int64_t expected) override;
  std::vector<int32_t> offsets(const Grouping& grouping) const override {
    return offsets_.at(grouping.offsets.id);
  }
  Ticket& ticket_of(Value value);
  void communicate(std::string_view what, const std::function<void()>& work);

  Executor& executor_;
  const Graph& graph_;
  const Program& program_;
  const Feed& feed_;
  std::map<int, std::vector<int32_t>> derived_;  // columns, by input
  int slot_;
  std::vector<std::byte*> addresses_;
  size_t next_buffer_ = 0;
  std::map<int, Ticket> tickets_;
  std::map<int, uint64_t> transfers_;
  std::map<int, std::vector<int32_t>> offsets_;  // of each grouping, by their value
  std::vector<bool> has_contribution_;           // by gradient

  const Node* running_ = nullptr;
  std::map<const void*, const int32_t*> host_copies_;  // of the inputs
};

}  // namespace lockstep
