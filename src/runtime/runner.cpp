#include "runtime/runner.h"

#include <bit>

#include "core/error.h"
#include "runtime/staging.h"

namespace lockstep {

namespace {

// Rounds up what grows with every token, so that many runs in a row share a CUDA graph.
void steady_sizes(Feed& feed, const Plan& plan) {
  constexpr int64_t cache_multiple = 256;
  const auto widen = [&](Extent extent, int64_t size) {
    return feed.sizes[extent] = std::min(size, plan.graph.settings().capacity[extent]);
  };
  if (const int64_t count = feed.sizes[extents::adjustments]; count > 0) {
    const auto room = static_cast<int64_t>(std::bit_ceil<uint64_t>(count));
    feed.columns[ops::Choice::adjusted].resize(widen(extents::adjustments, room));
  }
  const auto spans_cache = [&](Value input) {
    return plan.graph[input].rows.is(Extent::Kind::cache);
  };
  if (std::ranges::any_of(plan.generate.inputs, spans_cache)) return;
  for (const Extent extent : {extents::context, extents::longest_context}) {
    widen(extent, round_up(feed.sizes[extent], cache_multiple));
  }
}

}  // namespace

void ReplicaRunner::evaluate(const Feed& feed) {
  sizes_ = feed.sizes;
  replica_.executor().run(replica_.plan().infer, feed);
}

void ReplicaRunner::run(Feed feed) {
  sizes_ = feed.sizes;
  const int64_t most = most_tokens_of_any_rank(std::max<int64_t>(feed.sizes[extents::tokens], 1));
  const Plan& plan = replica_.plan();
  if (plan.mesh().experts > 1) feed.sizes[extents::peer_tokens] = most;
  if (plan.request.device == DeviceKind::cuda) steady_sizes(feed, plan);
  replica_.executor().run(plan.generate, feed);
}

// A rank's experts serve the others' tokens, so it runs everything, on none of its own.
void ReplicaRunner::finish() {
  const Plan& plan = replica_.plan();
  for (int64_t most = 0; (most = most_tokens_of_any_rank(0)) > 0;) {
    if (plan.mesh().experts == 1) {
      replica_.executor().accompany(plan.generate);
      continue;
    }
    Feed idle;
    idle.sizes[extents::boundaries] = 1;
    idle.sizes[extents::peer_tokens] = most;
    for (const Value input : plan.generate.inputs) {
      idle.columns[plan.graph[input].name].resize(plan.graph.shape(input, idle.sizes).count());
    }
    replica_.executor().run(plan.generate, idle);
  }
}

int64_t ReplicaRunner::most_tokens_of_any_rank(int64_t own) {
  const Plan& plan = replica_.plan();
  const bool ranks_meet = plan.strategy.shards_weights() || plan.mesh().experts > 1;
  if (!ranks_meet || plan.generate.steps.empty()) return own;
  World& world = replica_.world();
  std::vector<double> all(world.size());
  all[world.rank()] = static_cast<double>(own);
  world.sum(all);
  return std::llround(std::ranges::max(all));
}

Tensor ReplicaRunner::result(const std::string& name) const {
  const Graph& graph = replica_.plan().graph;
  const Value value = graph.find(name);
  return replica_.executor().lasting(value).slice_rows(0, graph.shape(value, sizes_).rows);
}

void ReplicaRunner::refuse_scores() const {
  throw NumbersError("the model's scores are not finite in {}; check its weights, or try fp32",
                     name_of(replica_.plan().request.dtype));
}

std::vector<int32_t> ReplicaRunner::chosen_tokens() {
  const Tensor on_device = result(ops::Choice::result);
  std::vector<int32_t> tokens(on_device.count());
  replica_.executor().device().download(on_device, tokens.data());
  if (std::ranges::count(tokens, kernels::ChooseTokens::not_finite) > 0) refuse_scores();
  return tokens;
}

std::vector<float> ReplicaRunner::chosen_scores() {
  const Tensor on_device = result(ops::Choice::scores);
  std::vector<float> scores(on_device.count());
  replica_.executor().device().download(on_device, scores.data());
  return scores;
}

std::vector<float> ReplicaRunner::scores(const std::string& name, int64_t columns) {
  const Tensor padded = result(name);
  std::vector<float> scores(padded.count());
  if (padded.rows > 0) replica_.executor().device().download(padded, scores.data());
  for (int64_t row = 1; row < padded.rows && columns < padded.cols; ++row) {
    const auto from = scores.begin() + row * padded.cols;
    std::copy(from, from + columns, scores.begin() + row * columns);
  }
  scores.resize(padded.rows * columns);
  if (!all_finite(scores)) refuse_scores();
  return scores;
}

}  // namespace lockstep
