#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "kernels/cuda/staging.h"

namespace lockstep::cuda {

// Turns stretches of kernels that keep coming back into CUDA graphs, which cost the host one call.
class Graphs {
 public:
  explicit Graphs(cudaStream_t stream) : stream_(stream) {}

  // The kernels up to `end` are the same whenever the key is.
  void begin(uint64_t key) { key_ = key; }
  // For each kernel: whether to queue it. Not if its stretch's graph has done so.
  bool wants_kernel();
  void end();

  // The stream takes nothing but kernels while this holds.
  bool is_in_graph() const { return mode_ == Mode::capturing || mode_ == Mode::replaying; }

 private:
  enum class Mode { undecided, direct, capturing, replaying };

  // Batches of varying shape meet twice by chance, and a capture costs as much as many launches.
  static constexpr int sightings_before_capture = 2;
  // Bound the host's memory, and the driver's on the device. Past either, all is forgotten.
  static constexpr size_t most_sightings = 1 << 14;
  static constexpr int64_t most_kernels = 1 << 13;

  struct Stretch {
    int sightings = 0;
    Resource<cudaGraphExec_t> graph{nullptr, cudaGraphExecDestroy};
  };

  Mode choose_mode();

  cudaStream_t stream_;
  std::unordered_map<uint64_t, Stretch> stretches_;
  std::optional<uint64_t> key_;
  Mode mode_ = Mode::undecided;
  int64_t captured_kernels_ = 0;
};

}  // namespace lockstep::cuda
