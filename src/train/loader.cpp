#include "train/loader.h"

#include <algorithm>

#include "core/progress.h"
#include "core/random.h"
#include "data/batches/dealing.h"
#include "graph/padding.h"
#include "plan/flops.h"
#include "tasks/packing.h"

namespace lockstep {

namespace {

int64_t most_tokens_in(const Deal& dealt, size_t turn, const std::vector<int64_t>& lengths) {
  int64_t most = 0;
  for (const std::vector<MicroBatch>& turns : dealt) {
    int64_t tokens = 0;
    for (const int64_t place : turns[turn]) tokens += lengths[place];
    most = std::max(most, tokens);
  }
  return most;
}

}  // namespace

DataLoader::DataLoader(const Dataset& data, const Sampler& sampler, const Task& task,
                       const Plan& plan, Mode mode)
    : data_(data), sampler_(sampler), task_(task), plan_(plan), mode_(mode) {
  if (mode != Mode::training || !plan.mesh().splits_model()) return;
  unsplit_.emplace(plan.request.on({.data = plan.mesh().data}),
                   Strategy{plan.strategy.micro_tokens});
}

Batch DataLoader::take(int64_t step) {
  Batch batch = step == next_step_ ? next_.get() : load(step, plan_.mesh().data_rank());
  next_step_ = step + 1;
  next_ = std::async(std::launch::async,
                     [this, step] { return load(step + 1, plan_.mesh().data_rank()); });
  return batch;
}

Batch DataLoader::load(int64_t step, int rank, size_t most_feeds) const {
  const PlanRequest& request = plan_.request;
  const std::vector<int64_t> examples = sampler_.batch(step);
  std::vector<int64_t> lengths(examples.size());
  std::ranges::transform(examples, lengths.begin(), [&](int64_t i) { return data_.length(i); });
  // An example is never cut, so the longest may raise the size that the deck asked for.
  const int64_t capacity =
      std::min(plan_.capacity(), std::max(plan_.strategy.micro_tokens, data_.summary().longest));
  const Deal dealt =
      (request.reproducible ? deal_reproducibly : deal)(lengths, request.mesh.data, capacity);

  Batch batch{.turns = std::ssize(dealt[rank])};
  for (const std::vector<MicroBatch>& turns : dealt) {
    batch.micro_batches +=
        (std::ssize(turns) - std::ranges::count(turns, MicroBatch{})) * request.mesh.context;
  }
  // Validation draws the same whatever the seed and the batch size, so that runs can be compared.
  const uint64_t step_key =
      mode_ == Mode::training ? draw(random_key(sampler_.seed, Purpose::dropout), step) : 0;
  const bool ranks_meet_each_turn = plan_.strategy.shards_gradients() || request.mesh.experts > 1;
  for (const MicroBatch& places : dealt[rank]) {
    if (batch.feeds.size() == most_feeds) break;
    if (places.empty() && !batch.feeds.empty() && !ranks_meet_each_turn) break;
    std::vector<Drawn>& drawn = batch.examples.emplace_back();
    for (const int64_t place : places) {
      const int64_t number = examples[place];
      drawn.push_back({data_.read(number), draw(step_key, number), step_key,
                       mode_ == Mode::training, number,
                       data_.baselines.empty() ? 0 : data_.baselines[number]});
      progress::beat();
    }
    Feed& feed = batch.feeds.emplace_back(task_.pack(drawn));
    if (request.mesh.experts > 1) {
      feed.sizes[extents::peer_tokens] = most_tokens_in(dealt, batch.feeds.size() - 1, lengths);
    }
    batch.tokens += feed.sizes[extents::tokens];
    if (request.mesh.speaks()) batch.targets += feed.sizes[task_.targets()];
    if (mode_ != Mode::training) continue;
    batch.flops += model_flops(unsplit_ ? *unsplit_ : plan_, feed) / request.mesh.model_ranks();
    if (!request.pads()) continue;
    Sizes padded = padded_sizes(feed.sizes, plan_.graph.settings().capacity);
    task_.pad_within(feed, padded);
    pad_columns(feed, padded, plan_.graph, plan_.train.inputs);
  }
  data_.require_unchanged();
  return batch;
}

}  // namespace lockstep
