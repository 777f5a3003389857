#pragma once

#include <functional>

#include "graph/graph.h"
#include "kernels/device.h"
#include "plan/frozen.h"
#include "plan/passes/lora.h"

namespace lockstep {

// What is known of the connections. Bandwidths are bytes a second that a rank can send.
struct Links {
  int node_size = 8;
  std::optional<double> within_node;
  std::optional<double> between_nodes;
};

// What waits in the host's memory. Each level adds to the one before, and none changes a bit.
enum class Offload { none, optimizer, gradients, weights };
inline constexpr std::array offload_names{"false", "optimizer", "gradients", "weights"};
constexpr const char* name_of(Offload offload) { return offload_names[static_cast<int>(offload)]; }

// What a run is to compute, and on what.
struct PlanRequest {
  Mode mode = Mode::training;  // a training plan can evaluate too
  bool generates = false;      // whether a plan that evaluates can generate too
  std::function<void(Graph&)> build;
  std::function<void(Sizes&)> reserve;  // amends the usual capacities
  kernels::AdamW optimizer;             // its constants
  DType moments = DType::f32;
  uint64_t rounding_key = 0;           // for moments in bf16
  std::optional<float> muon_momentum;  // with it, Muon takes the hidden matrices
  Lora lora;
  Frozen frozen;
  DType dtype = DType::f32;
  int64_t batch_size = 1;
  int64_t max_length = 1;
  int64_t sequences_per_example = 1;
  int64_t experts = 0;     // in each of the model's expert layers
  int64_t cache_rows = 0;  // when generating, for all the sequences that run together

  DeviceKind device = DeviceKind::cpu;
  int threads = 1;
  Mesh mesh;
  Links links;
  bool reproducible = false;
  DType reduce_in = DType::f32;  // of gradients on the wire
  bool reuse = true;
  Offload offload = Offload::none;

  bool pads() const { return device == DeviceKind::cuda && mode == Mode::training; }
  PlanRequest on(const Mesh& other) const {
    PlanRequest moved = *this;
    moved.mesh = other;
    return moved;
  }
  int64_t largest_example() const { return sequences_per_example * max_length; }
  // The most tokens that one rank can be dealt in a step.
  int64_t largest_share() const {
    const bool is_own = reproducible || mode == Mode::generating;
    return (is_own ? batch_size : ceil_div(batch_size, mesh.data)) * largest_example();
  }
};

// How to compute it. These trade speed for memory, and change results by rounding at most.
struct Strategy {
  int64_t micro_tokens = 0;
  int zero = 0;
  bool recompute = false;

  bool shards_optimizer() const { return zero >= 1; }
  bool shards_gradients() const { return zero >= 2; }
  bool shards_weights() const { return zero >= 3; }
};

}  // namespace lockstep
