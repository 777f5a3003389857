#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "kernels/cuda/runtime/staging.h"

namespace lockstep::cuda {

// Captures runs of kernels as CUDA graphs, which cost the host one call when they come back.
class Graphs {
 public:
  // A graph shows no progress until it ends, so a long run is cut into several.
  static constexpr int kernels_in_graph = 64;

  explicit Graphs(cudaStream_t stream) : stream_(stream) {}

  // The kernels up to `end` are the same whenever the key is.
  void begin(uint64_t key) { key_ = key; }
  // Calls `queue`, which queues one kernel, unless a graph has done so.
  void add(const std::function<void()>& queue);
  void end();

  // The stream takes nothing but kernels while this holds.
  bool is_in_graph() const { return mode_ == Mode::capturing || mode_ == Mode::replaying; }

 private:
  enum class Mode { undecided, direct, capturing, replaying };

  // Bounds the driver's memory on the device. The first keys are likely to be the common ones, so
  // further ones go without a graph, until they are so many that the run must have changed.
  static constexpr int64_t most_kernels = 1 << 15;
  static constexpr int64_t most_misses = 1 << 14;
  static constexpr size_t least_free_bytes = size_t{256} << 20;

  Mode choose_mode();
  void finish_graph();

  cudaStream_t stream_;
  std::unordered_map<uint64_t, Resource<cudaGraphExec_t>> graphs_;
  std::optional<uint64_t> key_;  // of the present graph
  Mode mode_ = Mode::undecided;
  int kernels_ = 0;  // in the present graph
  int64_t captured_kernels_ = 0;
  int64_t misses_ = 0;
};

}  // namespace lockstep::cuda
