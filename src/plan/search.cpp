#include "plan/search.h"

#include <algorithm>
#include <array>
#include <map>

namespace lockstep {
namespace {

// The estimate is not surer than this, so a smaller gain keeps the simpler mesh.
constexpr double gain_to_split = 0.1;
constexpr double gain_to_move = 0.01;
// Each takes several plans, which are slow to make for a deep model.
constexpr size_t most_meshes = 24;

using Axes = std::array<int, 4>;  // tensor, context, pipeline, experts

class MeshSearch {
 public:
  MeshSearch(const PlanRequest& request, const Pinned& pinned, int64_t supply)
      : request_(request),
        pinned_(pinned),
        supply_(supply),
        ranks_(request.mesh.ranks()),
        fixed_{pinned.tensor, pinned.context, pinned.pipeline,
               request.experts == 0 ? pinned.experts.value_or(1) : pinned.experts} {}

  Axes start() const {
    return {fixed_[0].value_or(1), fixed_[1].value_or(1), fixed_[2].value_or(1),
            fixed_[3].value_or(1)};
  }

  PlanRequest request_on(const Axes& axes) const {
    const auto [tensor, context, pipeline, experts] = axes;
    if (!divides(axes)) {
      throw MeshRefusal("that is {} ranks for each copy of the model, and there {}", product(axes),
                        ranks_ == 1 ? "is only one" : fmt::format("are {}", ranks_));
    }
    return request_.on({tensor, context, ranks_ / (tensor * context * pipeline), pipeline,
                        request_.mesh.rank, experts});
  }

  // Climbs from the first mesh, each way for as long as that helps.
  Candidate best_from(const Candidate& first) {
    Axes at = start();
    best_ = *(tried_[at] = first);
    for (bool moved = true; std::exchange(moved, false);) {
      for (const Axes& way : ways) {
        for (auto next = neighbour(at, way); next && is_better(*tried_[*next]);
             next = neighbour(at, way)) {
          best_ = *tried_[at = *next];
          moved = true;
        }
      }
    }
    return best_;
  }

  // Those that fit, or else all.
  std::vector<Candidate> ranking() const {
    std::vector<Candidate> all;
    for (const auto& [axes, candidate] : tried_) {
      if (candidate && (candidate->fits || !best_.fits)) all.push_back(*candidate);
    }
    std::ranges::stable_sort(all, &Candidate::beats);
    return all;
  }

  // It changes only the pinned axes, and by the least factors.
  Mesh nearest_possible() const {
    const Axes wanted = start();
    std::multimap<std::pair<double, int>, Axes> by_distance;  // and then by the axes changed
    std::vector<Axes> all{{1, 1, 1, 1}};
    for (size_t i = 0; i < wanted.size(); ++i) {
      for (Axes axes : std::exchange(all, {})) {
        for (const int size : wanted[i] > 1 ? divisors() : std::vector{1}) {
          axes[i] = size;
          if (divides(axes)) all.push_back(axes);
        }
      }
    }
    for (const Axes& axes : all) {
      double distance = 0;
      int changed = 0;
      for (size_t i = 0; i < axes.size(); ++i) {
        distance += std::abs(std::log(1.0 * axes[i] / wanted[i]));
        changed += axes[i] != wanted[i] ? 1 : 0;
      }
      by_distance.insert({{std::round(1e6 * distance), changed}, axes});
    }
    for (const auto& [distance, axes] : by_distance) {
      try {
        const PlanRequest request = request_on(axes);
        return Plan(request, fastest_strategy(request, pinned_)).mesh();
      } catch (const MeshRefusal&) {
        continue;
      }
    }
    return request_on({1, 1, 1, 1}).mesh;
  }

 private:
  // The experts' axis; each other one up, then down; and then one for another.
  static constexpr Axes ways[] = {{0, 0, 0, 1}, {0, 0, 0, -1}, {1, 0, 0},  {0, 1, 0},  {0, 0, 1},
                                  {-1, 0, 0},   {0, -1, 0},    {0, 0, -1}, {-1, 1, 0}, {-1, 0, 1},
                                  {0, -1, 1},   {1, -1, 0},    {1, 0, -1}, {0, 1, -1}};

  static int64_t product(const Axes& axes) {
    return int64_t{axes[0]} * axes[1] * axes[2] * axes[3];
  }
  bool divides(const Axes& axes) const { return ranks_ % product(axes) == 0; }

  std::vector<int> divisors() const {
    std::vector<int> all;
    for (int size = 1; size <= ranks_; ++size) {
      if (ranks_ % size == 0) all.push_back(size);
    }
    return all;
  }

  bool is_better(const Candidate& one) const {
    return one.beats(best_) && (!best_.fits || one.time.seconds() < seconds_to_beat());
  }
  double seconds_to_beat() const {
    return best_.fits ? (1 - gain_to_move) * best_.time.seconds() : INFINITY;
  }

  // The next mesh that way on which the model can run. It has been tried by then.
  std::optional<Axes> neighbour(Axes axes, const Axes& way) {
    const std::vector<int> sizes = divisors();
    for (Axes step = way; true;) {
      for (size_t i = 0; i < axes.size(); ++i) {
        if (step[i] == 0) continue;
        const auto next = std::ranges::find(sizes, axes[i]) - sizes.begin() + step[i];
        if (fixed_[i] || next < 0 || next >= std::ssize(sizes)) return {};
        axes[i] = sizes[next];
      }
      // A tensor group's collectives are too many for the links between nodes.
      if (!fixed_[0] && axes[0] > request_.links.node_size) return {};
      if (divides(axes) && try_mesh(axes)) return axes;
      if (std::ranges::max(way) > 0) std::ranges::replace(step, -1, 0);
    }
  }

  bool try_mesh(const Axes& axes) {
    const auto [entry, is_new] = tried_.try_emplace(axes);
    if (!is_new || (planned_ >= most_meshes && best_.fits)) return entry->second.has_value();
    try {
      entry->second = choose_strategy(request_on(axes), pinned_, supply_, seconds_to_beat());
      ++planned_;
      return true;
    } catch (const MeshRefusal&) {
      return false;
    }
  }

  const PlanRequest& request_;
  const Pinned& pinned_;
  int64_t supply_;
  int ranks_;
  std::array<std::optional<int>, 4> fixed_;
  std::map<Axes, std::optional<Candidate>> tried_;
  size_t planned_ = 0;
  Candidate best_;
};

struct Found {
  Plan plan;
  bool fits;  // on all ranks
};

Found best_plan(MeshSearch& search, const Pinned& pinned, int64_t supply,
                std::vector<Candidate>* ranking) {
  const PlanRequest request = search.request_on(search.start());
  // Without Muon, stages or divided experts, every rank needs the same memory.
  const Strategy fastest = fastest_strategy(request, pinned);
  const bool are_alike = !request.muon_momentum && request.mesh.experts == 1;
  if (request.mesh.pipeline == 1 && (are_alike || request.mesh.rank == 0)) {
    if (Plan plan(request, fastest); plan.memory.peak() <= supply) return {std::move(plan), true};
  }
  Candidate chosen = choose_strategy(request, pinned, supply);
  const bool saves = describe(chosen.strategy) != describe(fastest);
  if (!chosen.fits || (saves && request.device == DeviceKind::cuda)) {
    const Candidate best = search.best_from(chosen);
    if (best.fits &&
        (!chosen.fits || best.time.seconds() < (1 - gain_to_split) * chosen.time.seconds())) {
      chosen = best;
    }
    if (ranking != nullptr) *ranking = search.ranking();
  }
  if (chosen.fits && chosen.mesh.pipeline > 2) {
    const auto among = [&](const Pinned& fixed) {
      return choose_strategy(request.on(chosen.mesh), fixed, supply, INFINITY,
                             Scrutiny::all_stages);
    };
    const auto [micro_tokens, zero, recompute] = chosen.strategy;
    if (!among({micro_tokens, zero, recompute}).fits) chosen = among(pinned);
  }
  return {{request.on(chosen.mesh.on(request.mesh.rank)), chosen.strategy}, chosen.fits};
}

Found plan_with(Offload offload, PlanRequest request, const Pinned& pinned, int64_t supply,
                std::vector<Candidate>* ranking) {
  request.offload = offload;
  MeshSearch search(request, pinned, supply);
  try {
    return best_plan(search, pinned, supply, ranking);
  } catch (const MeshRefusal& refusal) {
    const Mesh nearest = search.nearest_possible();
    const bool drops_experts = pinned.experts > 1 && nearest.experts == 1;
    MeshRefusal told("{}; the nearest mesh that works is {}{}", refusal.what(), nearest.keys(),
                     drops_experts ? " parallel.experts=1" : "");
    told.key = pinned.tensor.value_or(1) != nearest.tensor     ? "parallel.tensor"
               : pinned.context.value_or(1) != nearest.context ? "parallel.context"
               : pinned.experts.value_or(1) != nearest.experts ? "parallel.experts"
                                                               : "parallel.pipeline";
    throw std::move(told);
  }
}

}  // namespace

// Offloading is the last resort, and goes only as far as it must.
Plan choose_plan(const PlanRequest& request, const Pinned& pinned, int64_t supply,
                 std::vector<Candidate>* ranking) {
  Found least = plan_with(pinned.least_offload, request, pinned, supply, ranking);
  if (least.fits || pinned.most_offload == pinned.least_offload) return std::move(least.plan);
  Found most = plan_with(pinned.most_offload, request, pinned, supply, nullptr);
  if (!most.fits) return std::move(least.plan);
  if (ranking != nullptr) ranking->clear();
  for (const Offload offload : {Offload::optimizer, Offload::gradients}) {
    if (offload <= pinned.least_offload || request.mode != Mode::training) continue;
    Found between = plan_with(offload, request, pinned, supply, nullptr);
    if (between.fits) return std::move(between.plan);
  }
  return std::move(most.plan);
}

}  // namespace lockstep
