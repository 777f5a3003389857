#include "kernels/cuda/graphs.h"

#include <utility>

#include "kernels/cuda/gpu.h"
#include "kernels/cuda/stamps.h"

namespace lockstep::cuda {

bool Graphs::wants_kernel() {
  if (!key_) return true;
  if (mode_ == Mode::undecided) mode_ = choose_mode();
  if (mode_ == Mode::capturing) ++captured_kernels_;
  return mode_ != Mode::replaying;
}

Graphs::Mode Graphs::choose_mode() {
  const bool is_full = stretches_.size() > most_sightings || captured_kernels_ > most_kernels;
  if (is_full && !stretches_.contains(*key_)) {
    stretches_.clear();  // CUDA keeps a graph that is still running
    captured_kernels_ = 0;
  }
  Stretch& stretch = stretches_[*key_];
  if (stretch.graph) {
    ++launch_count();
    check(cudaGraphLaunch(stretch.graph.get(), stream_), "launching a graph");
    return Mode::replaying;
  }
  if (++stretch.sightings <= sightings_before_capture || is_full) return Mode::direct;
  // Relaxed, since collectives on other streams are polled meanwhile.
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "capturing a graph");
  return Mode::capturing;
}

void Graphs::end() {
  const std::optional<uint64_t> key = std::exchange(key_, std::nullopt);
  if (std::exchange(mode_, Mode::undecided) != Mode::capturing) return;
  cudaGraph_t captured = nullptr;
  check(cudaStreamEndCapture(stream_, &captured), "capturing a graph");
  const Resource<cudaGraph_t> owner{captured, cudaGraphDestroy};
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, captured, 0), "instantiating a graph");
  stretches_.at(*key).graph.reset(graph);
  check(cudaGraphLaunch(graph, stream_), "launching a graph");
}

}  // namespace lockstep::cuda
