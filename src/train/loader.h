#pragma once

#include <future>

#include "data/batches/sampler.h"
#include "data/dataset.h"
#include "plan/plan.h"
#include "tasks/task.h"

namespace lockstep {

inline Sampler sampler_for(const Deck& deck, const Dataset& data) {
  return {data.size(), deck.batch.size, static_cast<uint64_t>(deck.train.seed), deck.data.shuffle,
          data.summary().mixture};
}

// One data rank's share of a step.
struct Batch {
  std::vector<Feed> feeds;                   // at least one, which may be empty
  std::vector<std::vector<Drawn>> examples;  // of each feed
  int64_t tokens = 0;
  int64_t targets = 0;  // counted only by the rank that speaks for those that share them
  double flops = 0;     // this rank's share of training on them. None of the three counts padding
  int64_t micro_batches = 0;  // over all replicas, not counting empty ones
  int64_t turns = 0;          // the most feeds that any rank has

  // The step's, for one of `feeds`.
  StepInfo info_for(const Feed& feed, StepInfo step_info) const {
    step_info.first_micro_batch = &feed == &feeds.front();
    step_info.last_micro_batch = &feed == &feeds.back();
    return step_info;
  }
};

// Reads and packs this rank's batches, one step ahead on a thread.
class DataLoader {
 public:
  DataLoader(const Dataset& data, const Sampler& sampler, const Task& task, const Plan& plan,
             Mode mode);

  Batch take(int64_t step);
  // The first micro-batch of the first data rank, on any rank.
  Feed first_feed(int64_t step) const { return load(step, 0, 1).feeds.front(); }

 private:
  Batch load(int64_t step, int rank, size_t most_feeds = SIZE_MAX) const;

  const Dataset& data_;
  Sampler sampler_;
  const Task& task_;
  const Plan& plan_;
  Mode mode_;
  std::optional<Plan> unsplit_;  // for counting FLOPs
  int64_t next_step_ = 0;
  std::future<Batch> next_;
};

}  // namespace lockstep
