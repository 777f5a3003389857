#include "runtime/runner.h"

#include "core/error.h"
#include "runtime/staging.h"

namespace lockstep {

void ReplicaRunner::evaluate(const Feed& feed) {
  sizes_ = feed.sizes;
  replica_.executor().run(replica_.plan().infer, feed);
}

void ReplicaRunner::run(const Feed& feed) {
  any_rank_runs(true);
  sizes_ = feed.sizes;
  replica_.executor().run(replica_.plan().generate, feed);
}

void ReplicaRunner::finish() {
  while (any_rank_runs(false)) replica_.executor().accompany(replica_.plan().generate);
}

bool ReplicaRunner::any_rank_runs(bool this_one) {
  const Plan& plan = replica_.plan();
  if (!plan.strategy.shards_weights() || plan.generate.steps.empty()) return this_one;
  std::array runs{this_one ? 1.0 : 0.0};
  replica_.world().sum(runs);
  return runs[0] > 0;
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
