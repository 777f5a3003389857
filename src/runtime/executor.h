#pragma once

#include <map>
#include <optional>
#include <utility>

#include "comm/group.h"
#include "graph/feed.h"
#include "graph/totals.h"
#include "plan/plan.h"
#include "runtime/timeline.h"

namespace lockstep {

// Owns a plan's memory on one device, and runs its programs: a loop over their steps.
class Executor final : private Frame {
 public:
  // Lasting values start as zeros.
  Executor(const Plan& plan, Device& device, Group& group);

  void run(const Program& program, const Feed& feed = {}, const Moment& moment = {});
  // Only its gathers of weights, for the sake of the ranks that run it.
  void accompany(const Program& program);

  struct Fault {
    int step;
    Value value;
  };
  // Runs it slowly, looking at what every step computes. Gives the first that is not finite.
  std::optional<Fault> inspect(const Program& program, const Feed& feed, const Moment& moment);

  // Waits for the device, and starts the totals again from zero.
  Totals take_totals();
  Tensor lasting(Value value) const { return locate(value, plan_.graph.settings().capacity); }

  Timeline& timeline() { return timeline_; }

  const Plan& plan() const { return plan_; }
  Device& device() const { return device_; }

 private:
  Gradient gradient(Value parameter) override;
  void run(const kernels::Kernel& kernel) override;
  void start(Collective collective, Value value) override;
  void wait(Value value) override;
  Tensor tensor(Value value, Access access) override;

  Tensor locate(Value value, const Sizes& sizes) const;
  void upload_inputs(const Program& program, const Feed& feed);
  void run_steps(const Program& program, const std::function<void(int step)>& after_each);
  void communicate(std::string_view what, const std::function<void()>& work);
  void poison_dead_buffers(const Program& program, int step);

  const Plan& plan_;
  Device& device_;
  Group& group_;
  Buffer memory_;
  std::vector<std::byte*> addresses_;  // by value; in the arena, that of its latest write
  std::map<int, Group::Ticket> tickets_;

  // A gradient holds part of a sum if it was given out since its unit was last written afresh.
  int64_t clock_ = 0;
  std::vector<int64_t> written_at_;
  std::vector<Value> results_;       // of the running step
  std::optional<uint64_t> stretch_;  // the key of the kernels since the last collective
  bool is_warm_ = false;

  Timeline timeline_{device_};
  const Node* running_ = nullptr;
  std::map<const void*, const int32_t*> host_copies_;  // of the running program's inputs
};

}  // namespace lockstep
