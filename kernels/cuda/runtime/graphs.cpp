#include "kernels/cuda/runtime/graphs.h"

#include <utility>

#include "core/random.h"
#include "kernels/cuda/runtime/gpu.h"
#include "kernels/cuda/runtime/stamps.h"

namespace lockstep::cuda {

void Graphs::add(const std::function<void()>& queue) {
  if (!key_) return queue();
  if (mode_ == Mode::undecided) mode_ = choose_mode();
  if (mode_ != Mode::replaying) queue();
  if (++kernels_ < kernels_in_graph) return;
  finish_graph();
  key_ = draw(*key_, 0);
}

void Graphs::end() {
  finish_graph();
  key_.reset();
}

Graphs::Mode Graphs::choose_mode() {
  if (const auto known = shelf_->graphs.find(*key_); known != shelf_->graphs.end()) {
    ++launch_count();
    check(cudaGraphLaunch(known->second.get(), stream_), "launching a graph");
    return Mode::replaying;
  }
  if (shelf_->kernels >= shelf_->most_kernels) {
    if (++shelf_->misses < shelf_->most_misses) return Mode::direct;
    shelf_->graphs.clear();  // CUDA keeps a graph that is still running
    shelf_->kernels = shelf_->misses = 0;
  }
  // Before CUDA 12.4 a graph could take 64 KB of the device's memory for each kernel.
  size_t free = 0, total = 0;
  check(cudaMemGetInfo(&free, &total), "asking for the free memory");
  if (free < least_free_bytes) {
    shelf_->kernels = shelf_->most_kernels;
    return Mode::direct;
  }
  // Relaxed, since collectives on other streams are polled meanwhile.
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "capturing a graph");
  return Mode::capturing;
}

void Graphs::finish_graph() {
  const int kernels = std::exchange(kernels_, 0);
  if (std::exchange(mode_, Mode::undecided) != Mode::capturing) return;
  cudaGraph_t captured = nullptr;
  check(cudaStreamEndCapture(stream_, &captured), "capturing a graph");
  const Resource<cudaGraph_t> owner{captured, cudaGraphDestroy};
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, captured, 0), "instantiating a graph");
  shelf_->graphs.emplace(*key_, Resource<cudaGraphExec_t>{graph, cudaGraphExecDestroy});
  shelf_->kernels += kernels;
  check(cudaGraphLaunch(graph, stream_), "launching a graph");
}

}  // namespace lockstep::cuda
