#include "train/routing.h"

#include <numeric>

namespace lockstep {
namespace {

// What all ranks have routed since it was made.
class Census {
 public:
  explicit Census(Replica& replica)
      : replica_(replica), executor_(replica.executor()), routers_(replica.plan().graph.routers()) {
    executor_.take_loads();
    if (balances())
      executor_.device().run(kernels::Zero{executor_.lasting(routers_.probability_sums)});
  }

  bool balances() const { return routers_.balancing > 0; }

  Routing close(int64_t targets) {
    std::vector<double> sums = executor_.take_loads();
    const int64_t experts = routers_.experts, loads = std::ssize(sums);
    sums.resize(loads + experts);
    if (balances())
      executor_.device().download(executor_.lasting(routers_.probability_sums), &sums[loads]);
    replica_.world().sum(sums);

    Routing routing;
    routing.loads.resize(loads / experts);
    std::vector<double> choices(experts);
    for (const int block : routers_.blocks) {
      for (int64_t expert = 0; expert < experts; ++expert) {
        routing.loads[block].push_back(std::llround(sums[block * experts + expert]));
        choices[expert] += sums[block * experts + expert];
      }
    }
    if (balances())
      routing.balancing_loss = press(choices, std::span(sums).subspan(loads), targets);
    return routing;
  }

 private:
  // Gives the loss. The step's gradients are divided by its targets, which this one is not.
  double press(const std::vector<double>& choices, std::span<const double> probabilities,
               int64_t targets) {
    const double rows =
        std::reduce(choices.begin(), choices.end()) / static_cast<double>(routers_.choices);
    const double factor =
        routers_.balancing * static_cast<double>(routers_.experts) / (rows * rows);
    std::vector<float> pressures;
    pressures.reserve(choices.size());
    for (const double count : choices)
      pressures.push_back(static_cast<float>(factor * count * static_cast<double>(targets)));
    executor_.device().upload(pressures.data(), executor_.lasting(routers_.pressures));
    return factor * std::inner_product(choices.begin(), choices.end(), probabilities.begin(), 0.0);
  }

  Replica& replica_;
  Executor& executor_;
  const Graph::Routers& routers_;
};

}  // namespace

Routing train_with_experts(Replica& replica, const Batch& batch, const StepInfo& step_info) {
  Executor& executor = replica.executor();
  Census census(replica);
  Routing routing;
  const auto close = [&] { routing = census.close(step_info.targets); };
  if (!census.balances()) {
    executor.train(batch.feeds, step_info);
    close();
  } else if (replica.plan().takes_census(batch.turns)) {
    executor.settle();
    for (const Feed& feed : batch.feeds) executor.run(replica.plan().census, feed);
    close();
    executor.train(batch.feeds, step_info);
  } else {
    executor.train(batch.feeds, step_info, close);
  }
  return routing;
}

}  // namespace lockstep
