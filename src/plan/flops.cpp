#include "plan/flops.h"

#include "kernels/cost.h"

namespace lockstep {
namespace {

// Its inputs are the feed's own columns, so attention's cost follows the sequences' lengths.
class FlopCounter final : private Frame {
 public:
  FlopCounter(const Graph& graph, const Feed& feed) : graph_(graph), feed_(feed) {
    sizes_ = feed.sizes;
  }

  double take(std::span<const Node> nodes) {
    for (const Node& node : nodes) {
      if (is_model_work(node.phase)) node.work(*this);
    }
    return std::exchange(flops_, 0);
  }

 private:
  Tensor tensor(Value value, Access /*access*/) override {
    if (!value) return {};
    Tensor shape = graph_.shape(value, sizes_);
    if (graph_[value].storage == Storage::input) {
      shape.data = const_cast<int32_t*>(feed_.column(graph_[value].name).data());
    }
    return shape;
  }
  Gradient gradient(Value parameter) override { return {update(graph_.gradient_of(parameter))}; }
  void run(const kernels::Kernel& kernel) override {
    flops_ += kernels::cost_of(kernel, &Tensor::as<const int32_t>).flops;
  }
  void start(Value /*value*/, Peers /*peers*/, const Call& /*call*/) override {}
  void wait(Value /*value*/) override {}

  const Graph& graph_;
  const Feed& feed_;
  double flops_ = 0;
};

}  // namespace

double model_flops(const Plan& plan, const Feed& feed) {
  return FlopCounter(plan.graph, feed).take(plan.train.steps);
}

std::vector<double> flops_of(const Graph& graph, const Nodes& nodes, const Sizes& sizes) {
  const Feed feed{sizes};
  FlopCounter counter(graph, feed);
  std::vector<double> flops;
  flops.reserve(nodes.size());
  for (const Node& node : nodes) flops.push_back(counter.take({&node, 1}));
  return flops;
}

}  // namespace lockstep
