#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "kernels/cuda/runtime/staging.h"
#include "kernels/device.h"

namespace lockstep::cuda {

// Captures runs of kernels as CUDA graphs, which cost the host one call when they come back.
class Graphs {
 public:
  // A graph shows no progress until it ends, so a long run is cut into several.
  static constexpr int kernels_in_graph = 64;

  explicit Graphs(cudaStream_t stream) : stream_(stream) {}

  // The kernels up to `end` are the same whenever the key is.
  void begin(uint64_t key, Recurs recurs) {
    key_ = key;
    shelf_ = recurs == Recurs::throughout ? &lasting_ : &passing_;
  }
  // Calls `queue`, which queues one kernel, unless a graph has done so.
  void add(const std::function<void()>& queue);
  void end();

  // The stream takes nothing but kernels while this holds.
  bool is_in_graph() const { return mode_ == Mode::capturing || mode_ == Mode::replaying; }

 private:
  enum class Mode { undecided, direct, capturing, replaying };

  // Bounds the driver's memory on the device. Once it is full, further keys go without a graph,
  // until they are so many that the run must have changed.
  struct Shelf {
    int64_t most_kernels;
    int64_t most_misses;
    std::unordered_map<uint64_t, Resource<cudaGraphExec_t>> graphs;
    int64_t kernels = 0;
    int64_t misses = 0;
  };
  static constexpr size_t least_free_bytes = size_t{256} << 20;

  Mode choose_mode();
  void finish_graph();

  cudaStream_t stream_;
  // Training's first keys are likely to be its common ones. Generating never returns to its first.
  Shelf lasting_{1 << 15, 1 << 14};
  Shelf passing_{1 << 12, 64};
  Shelf* shelf_ = &lasting_;
  std::optional<uint64_t> key_;  // of the present graph
  Mode mode_ = Mode::undecided;
  int kernels_ = 0;  // in the present graph
};

}  // namespace lockstep::cuda
