#include "plan/order.h"

#include <algorithm>
#include <map>

#include "plan/estimate.h"
#include "plan/schedule.h"

namespace lockstep {
namespace {

constexpr int most_ranks_planned_singly = 16;

class CallRecorder final : private Frame {
 public:
  explicit CallRecorder(const Plan& plan) : plan_(plan) { sizes_ = plan.fullest_micro_batch(); }

  void play(const Program& program, Range steps, const StepInfo& step_info = {}) {
    step_info_ = step_info;
    for (const Node& node : std::span(program.steps).subspan(steps.first, steps.count)) {
      node_ = &node;
      if (!node.collectives.empty()) node.work(*this);
    }
  }
  void play(const Program& program) { play(program, {0, std::ssize(program.steps)}); }

  PlannedCalls calls;

 private:
  Tensor tensor(Value value, Access /*access*/) override {
    return value ? plan_.graph.shape(value, sizes_) : Tensor{};
  }
  Gradient gradient(Value parameter) override {
    return {update(plan_.graph.gradient_of(parameter))};
  }
  void run(const kernels::Kernel& /*kernel*/) override {}
  void start(Value /*value*/, Peers peers, const Call& call) override {
    calls.push_back(
        {peers, call.collective, call.tensor.dtype, call.tensor.count(), call.root, node_->name});
  }
  void wait(Value /*value*/) override {}

  const Plan& plan_;
  const Node* node_ = nullptr;
};

std::string describe(int rank, const PlannedCall& call) {
  return fmt::format("rank {} is in '{}', at a {} of {} {} values", rank, call.step,
                     name_of(call.collective), call.count, name_of(call.dtype));
}

class Rehearsal {
 public:
  Rehearsal(const Mesh& mesh, const std::vector<int>& tied_stages)
      : mesh_(mesh), tied_stages_(tied_stages) {}

  int64_t play(const std::function<const PlannedCalls&(int)>& calls_of_rank) {
    std::vector<int> free;
    for (int rank = 0; rank < mesh_.ranks(); ++rank) {
      ranks_.push_back({calls_of_rank(rank)});
      free.push_back(rank);
    }
    int64_t ended = 0;
    while (!free.empty()) {
      const int rank = free.back();
      free.pop_back();
      if (ranks_[rank].ahead.empty()) continue;
      Meeting& meeting = meeting_of(rank);
      if (++meeting.arrived < meeting.members.size()) continue;
      require_match(meeting.members);
      for (const int member : meeting.members)
        ranks_[member].ahead = ranks_[member].ahead.subspan(1);
      free.insert(free.end(), meeting.members.begin(), meeting.members.end());
      meeting.arrived = 0;
      ended += meeting.members.size() > 1 ? 1 : 0;
    }
    for (int rank = 0; rank < mesh_.ranks(); ++rank) {
      if (!ranks_[rank].ahead.empty()) refuse_wait(rank);
    }
    return ended;
  }

 private:
  struct Meeting {
    std::vector<int> members;
    size_t arrived = 0;
  };
  struct Rank {
    std::span<const PlannedCall> ahead;
    std::map<Peers, Meeting*> groups;
  };

  // That of the rank's next call.
  Meeting& meeting_of(int rank) {
    const Peers peers = ranks_[rank].ahead.front().peers;
    Meeting*& known = ranks_[rank].groups[peers];
    if (known != nullptr) return *known;
    const std::vector<int> members = mesh_.on(rank).members(peers, tied_stages_);
    // Both ends of a link are in one group.
    known = &meetings_[{peers == Peers::previous_stage ? Peers::next_stage : peers, members}];
    known->members = members;
    return *known;
  }

  void require_match(const std::vector<int>& members) const {
    const PlannedCall& first = ranks_[members.front()].ahead.front();
    for (const int member : members) {
      const PlannedCall& own = ranks_[member].ahead.front();
      if (std::tie(own.collective, own.dtype, own.count, own.root) ==
          std::tie(first.collective, first.dtype, first.count, first.root)) {
        continue;
      }
      throw RunError("the ranks' calls do not match: {}, but {}", describe(members.front(), first),
                     describe(member, own));
    }
  }

  [[noreturn]] void refuse_wait(int rank) {
    const Meeting& meeting = meeting_of(rank);
    const int absent = *std::ranges::find_if(meeting.members, [&](int member) {
      return ranks_[member].ahead.empty() || &meeting_of(member) != &meeting;
    });
    throw RunError("the ranks' calls fit no one order: {}, but {}",
                   describe(rank, ranks_[rank].ahead.front()),
                   ranks_[absent].ahead.empty() ? fmt::format("rank {} has no more", absent)
                                                : describe(absent, ranks_[absent].ahead.front()));
  }

  const Mesh& mesh_;
  const std::vector<int>& tied_stages_;
  std::vector<Rank> ranks_;
  std::map<std::pair<Peers, std::vector<int>>, Meeting> meetings_;
};

}  // namespace

PlannedCalls calls_of(const Plan& plan) {
  CallRecorder recorder(plan);
  recorder.play(plan.publish);
  // Any further micro-batch repeats the steady state.
  const auto most =
      static_cast<int>(std::min<int64_t>(micro_batches_in(plan), plan.mesh().pipeline + 2));
  for (const int count : {most, 1}) {
    if (plan.takes_census(count)) recorder.play(plan.census);
    for (const auto [leg, i] : schedule_for(plan.mesh(), count)) {
      recorder.play(plan.train, plan.train.steps_of(leg), {i == 0, i == count - 1});
    }
    recorder.play(plan.update);
  }
  recorder.play(plan.infer);
  recorder.play(plan.generate);
  return std::move(recorder.calls);
}

int64_t play_calls(const Mesh& mesh, const std::vector<int>& tied_stages,
                   const std::function<const PlannedCalls&(int rank)>& calls_of_rank) {
  return Rehearsal(mesh, tied_stages).play(calls_of_rank);
}

OrderProof prove_order(const Plan& plan) {
  const Mesh& mesh = plan.mesh();
  OrderProof proof;
  int64_t peak = 0;
  std::map<int, PlannedCalls> lists;
  proof.calls = play_calls(mesh, plan.stages.tied(), [&](int rank) -> const PlannedCalls& {
    if (mesh.ranks() > most_ranks_planned_singly) {
      const Mesh place = mesh.on(rank);
      const bool takes_last = mesh.experts == 1 && place.replica() % 2 == 1;
      rank = (place.stage() + (takes_last ? 1 : 0)) * mesh.stage_ranks() - (takes_last ? 1 : 0) +
             place.expert_rank() * mesh.row_parts();
    }
    if (lists.contains(rank)) return lists[rank];
    const Plan own(plan.request.on(mesh.on(rank)), plan.strategy);
    if (own.memory.peak() > peak)
      std::tie(peak, proof.fullest_stage) = std::pair(own.memory.peak(), own.mesh().stage());
    return lists[rank] = calls_of(own);
  });
  return proof;
}

}  // namespace lockstep
