#include "core/mesh.h"

#include <algorithm>

namespace lockstep {

std::vector<int> Mesh::members(Peers peers, const std::vector<int>& tied_stages) const {
  const auto axis = [&](int place, int size, int stride) {
    std::vector<int> ranks(size);
    for (int i = 0; i < size; ++i) ranks[i] = rank + (i - place) * stride;
    return ranks;
  };
  switch (peers) {
    case Peers::all: return axis(rank, ranks(), 1);
    case Peers::replicas: return axis(replica(), replicas(), tensor);
    case Peers::tensor: return axis(tensor_rank(), tensor, 1);
    case Peers::context: return axis(context_rank(), context, tensor);
    case Peers::experts: return axis(expert_rank(), experts, row_parts());
    case Peers::expert_replicas: {
      std::vector<int> ranks = members(Peers::replicas);
      std::erase_if(ranks, [&](int other) { return on(other).expert_rank() != expert_rank(); });
      return ranks;
    }
    case Peers::previous_stage: return stage() > 0 ? axis(1, 2, stage_ranks()) : std::vector{rank};
    case Peers::next_stage: return axis(0, is_last_stage() ? 1 : 2, stage_ranks());
    case Peers::tied_stages: break;
  }
  if (std::ranges::count(tied_stages, stage()) == 0) return {rank};
  std::vector<int> holders = tied_stages;
  for (int& holder : holders) holder = rank + (holder - stage()) * stage_ranks();
  return holders;
}

std::string Mesh::keys() const {
  return fmt::format("parallel.tensor={} parallel.context={} parallel.pipeline={}{}", tensor,
                     context, pipeline,
                     experts > 1 ? fmt::format(" parallel.experts={}", experts) : "");
}

const char* name_of(Collective collective) {
  switch (collective) {
    case Collective::all_reduce: return "all-reduce";
    case Collective::reduce_scatter: return "reduce-scatter";
    case Collective::all_gather: return "all-gather";
    case Collective::all_to_all: return "all-to-all";
    case Collective::broadcast: break;
  }
  return "broadcast";
}

void Call::require_possible(int members) const {
  const bool has_slices =
      collective != Collective::all_reduce && collective != Collective::broadcast;
  if (tensor.contiguous() && !(sums() && tensor.dtype == DType::i32) &&
      !(has_slices && tensor.count() % members != 0)) {
    return;
  }
  throw RunError("{} over {} ranks cannot take a{} [{}, {}] {} tensor", name_of(collective),
                 members, tensor.contiguous() ? "" : " strided", tensor.rows, tensor.cols,
                 name_of(tensor.dtype));
}

}  // namespace lockstep
