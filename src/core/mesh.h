#pragma once

#include <string>
#include <vector>

#include "core/error.h"
#include "core/tensor.h"

namespace lockstep {

// Whom a rank shares a collective with.
enum class Peers {
  all,
  replicas,  // those with the same part of the model: the context and data axes together
  tensor,
  context,
  experts,          // data ranks that divide each layer's experts
  expert_replicas,  // the replicas that have the same experts
  previous_stage,   // a pair, as is the next
  next_stage,
  tied_stages,  // those that hold a copy of a tied table
};

constexpr bool are_replicas(Peers peers) {
  return peers == Peers::replicas || peers == Peers::expert_replicas;
}

// How the ranks divide a run, innermost axis first, and one rank's place among them.
struct Mesh {
  int tensor = 1;
  int context = 1;
  int data = 1;
  int pipeline = 1;
  int rank = 0;
  int experts = 1;  // it divides the data axis into groups of neighbours

  int ranks() const { return tensor * context * data * pipeline; }
  int replicas() const { return context * data; }
  int row_parts() const { return tensor * context; }
  int stage_ranks() const { return tensor * replicas(); }
  int model_ranks() const { return row_parts() * pipeline; }
  bool splits_model() const { return model_ranks() * experts > 1; }

  int tensor_rank() const { return rank % tensor; }
  int context_rank() const { return rank / tensor % context; }
  int data_rank() const { return rank / row_parts() % data; }
  int expert_rank() const { return data_rank() % experts; }
  int replica() const { return rank / tensor % replicas(); }
  int stage() const { return rank / stage_ranks(); }
  bool is_last_stage() const { return stage() == pipeline - 1; }

  // Of the ranks that share a data rank's micro-batches, the one that counts and reports them.
  int speaker_of(int data_rank) const {
    return (pipeline - 1) * stage_ranks() + data_rank * row_parts();
  }
  bool speaks() const { return rank == speaker_of(data_rank()); }

  Mesh on(int other_rank) const { return {tensor, context, data, pipeline, other_rank, experts}; }
  // In rising order. A rank that has no such peers is alone.
  std::vector<int> members(Peers peers, const std::vector<int>& tied_stages = {}) const;
  // As deck keys: "parallel.tensor=2 parallel.context=1 parallel.pipeline=4".
  std::string keys() const;
};

// The model cannot be split that way.
struct MeshRefusal : InputError {
  using InputError::InputError;

  const char* key = "";  // of the deck, to change first. The search finds it
};

enum class Collective { all_reduce, reduce_scatter, all_gather, all_to_all, broadcast };
const char* name_of(Collective collective);

// One collective, on a contiguous tensor. Where it has slices, the r-th of them is member r's.
//
//   all_reduce      sums it in place
//   reduce_scatter  sums only into each member's own slice, and leaves the others undefined
//   all_gather      fills every slice from its owner
//   all_to_all      sends each member its slice, and puts the one from member r at r in `received`
//   broadcast       fills it from `root`. Between two stages, that is a send and its receive
struct Call {
  Collective collective{};
  Tensor tensor;
  Tensor received;
  int root = 0;

  bool sums() const {
    return collective == Collective::all_reduce || collective == Collective::reduce_scatter;
  }
  // A RunError if so many members cannot make it.
  void require_possible(int members) const;
};

}  // namespace lockstep
