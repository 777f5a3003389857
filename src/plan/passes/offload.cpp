#include <algorithm>
#include <map>

#include "plan/passes/passes.h"

namespace lockstep::passes {
namespace {

// A run of nodes for which an offloaded value is on the device.
struct Stay {
  Value value;
  size_t first;
  size_t last;
  int turn;  // of the blocks, at its last node
  bool changes = false;

  // Whether they are partly the same on the host.
  bool overlaps(const Graph& graph, const Stay& other) const {
    const auto home_of = [&](Value one) { return graph[one].home ? graph[one].home : one; };
    const ValueInfo &a = graph[value], &b = graph[other.value];
    return home_of(value) == home_of(other.value) && a.offset_at_home < b.offset_at_home + b.cols &&
           b.offset_at_home < a.offset_at_home + a.cols;
  }
};

// By their first nodes. Weights leave while other blocks run, and come again.
std::vector<Stay> stays_in(const Graph& graph, std::span<const Node> nodes) {
  std::vector<Stay> stays;
  std::map<int, size_t> latest;
  int block = no_block, turn = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = nodes[i];
    if (node.block != no_block && std::exchange(block, node.block) != node.block) ++turn;
    for (const Value read : node.reads) {
      if (!graph.is_offloaded(read)) continue;
      const Value value = graph.owner(read);
      if (!latest.contains(value.id) ||
          (graph[value].role == Role::weights && stays[latest[value.id]].turn != turn)) {
        latest[value.id] = stays.size();
        stays.push_back({value, i});
      }
      Stay& stay = stays[latest[value.id]];
      stay.last = i;
      stay.turn = turn;
      stay.changes |= std::ranges::count(node.updates, read) > 0;
    }
  }
  return stays;
}

// The stays that begin at one node travel together, while those before them are in use. So do those
// that end at one, while the next are.
class Streamer {
 public:
  Streamer(const Graph& graph, std::span<Node> nodes, Nodes& result)
      : graph_(graph), nodes_(nodes), stays_(stays_in(graph, nodes)), result_(result) {}

  void run() {
    std::multimap<size_t, const Stay*> changed;  // by their last nodes
    for (const Stay& stay : stays_) {
      if (stay.changes) changed.emplace(stay.last, &stay);
    }
    for (now_ = 0; now_ < nodes_.size(); ++now_) {
      if (arrived_ < stays_.size() && stays_[arrived_].first == now_) receive();
      result_.push_back(std::move(nodes_[now_]));
      const auto [first, end] = changed.equal_range(now_);
      if (first != end) finish_storing();
      for (auto ended = first; ended != end; ++ended) store(*ended->second);
      if (now_ + 1 == nodes_.size()) finish_storing();
    }
  }

 private:
  void add(const char* verb, Value value, Work work) {
    const Node& place = nodes_[now_];
    result_.push_back(
        graph_.trace(verb + graph_[value].name, place.phase, place.block, std::move(work)));
    result_.back().transfers = true;
  }
  void await(const char* verb, Value value) {
    add(verb, value, [=](Frame& f) { f.await_transfer(value); });
  }

  std::span<const Stay> next_group() const {
    const auto rest = std::span(stays_).subspan(fetched_);
    return {rest.begin(),
            std::ranges::find_if(rest, [&](auto& one) { return one.first > rest[0].first; })};
  }

  void receive() {
    if (fetched_ == arrived_) fetch();
    for (; arrived_ < fetched_; ++arrived_) await("finish fetching ", stays_[arrived_].value);
    const auto is_here = [&](const Stay& next) {
      return std::ranges::any_of(std::span(stays_).first(arrived_), [&](const Stay& earlier) {
        return earlier.last >= now_ && earlier.overlaps(graph_, next);
      });
    };
    if (std::ranges::none_of(next_group(), is_here)) fetch();
  }

  void fetch() {
    for (const Stay& stay : next_group()) {
      const auto is_same = [&](const Stay* other) { return other->overlaps(graph_, stay); };
      if (std::ranges::any_of(storing_, is_same)) finish_storing();
      // A step's first micro-batch overwrites the sums.
      const bool is_sum =
          graph_[stay.value].role == Role::gradients && nodes_[now_].phase != Phase::update;
      add("start fetching ", stay.value, [is_sum, value = stay.value](Frame& f) {
        f.write(value);
        if (!is_sum || !f.step_info().first_micro_batch) f.start_transfer(value, Toward::device);
      });
      ++fetched_;
    }
  }

  void store(const Stay& stay) {
    add("start storing ", stay.value,
        [value = stay.value](Frame& f) { f.start_transfer(value, Toward::host); });
    storing_.push_back(&stay);
  }

  void finish_storing() {
    for (const Stay* stay : std::exchange(storing_, {})) await("finish storing ", stay->value);
  }

  const Graph& graph_;
  std::span<Node> nodes_;
  std::vector<Stay> stays_;
  Nodes& result_;
  size_t now_ = 0;      // among the nodes
  size_t fetched_ = 0;  // among the stays, as is the next
  size_t arrived_ = 0;
  std::vector<const Stay*> storing_;
};

}  // namespace

Nodes stream_offloaded(const Context& context, Nodes nodes) {
  if (context.request.offload == Offload::none) return nodes;
  // In a pipeline, other micro-batches run between the two passes.
  const auto turn = std::ranges::find_if(nodes, [&](const Node& node) {
    return context.request.mesh.pipeline > 1 && node.phase != Phase::forward;
  });
  Nodes result;
  Streamer(context.graph, {nodes.begin(), turn}, result).run();
  Streamer(context.graph, {turn, nodes.end()}, result).run();
  return result;
}

}  // namespace lockstep::passes
