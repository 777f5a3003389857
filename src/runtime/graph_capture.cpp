#include "runtime/graph_capture.h"

#include <utility>

#include "core/digest.h"

namespace lockstep {

void GraphCapture::begin(const Program& program, const Sizes& sizes, const StepInfo& step_info) {
  // Not the update, whose learning rate and number are new each time. Nor the first micro-batch,
  // in which the libraries load their kernels.
  // Nor evaluation, whose sizes do not come back.
  // A mesh's collectives and transfers would cut a graph every few kernels, and the experts'
  // products have new sizes each time.
  const PlanRequest& request = plan_.request;
  const bool suits =
      !request.mesh.splits_model() && request.offload == Offload::none && request.experts == 0;
  const bool generates = &program == &plan_.generate;
  if (!suits || !(generates || (&program == &plan_.train && std::exchange(is_warm_, true)))) return;

  // Of all that decides the kernels. The binding fails if the state gains a field.
  const auto& [first, last, micro_batches, loss_scale, targets, learning_rate, update] = step_info;
  Digest key;
  key.add(reinterpret_cast<uintptr_t>(this))
      .add(uint64_t{generates})
      .add(uint64_t{first})
      .add(uint64_t{last});
  for (const auto& [extent, size] : sizes) key.add(extent.name).add(size);
  // Only the change to fixed point takes these as arguments.
  if (plan_.request.reproducible) key.add(micro_batches).add_bytes(&loss_scale, sizeof loss_scale);
  // A run that reads prompts has sizes of its own, and one that continues them has the last one's.
  if (generates && std::exchange(last_generated_, key.value()) != key.value()) return;
  key_ = key.value();
  recurs_ = generates ? Recurs::for_a_while : Recurs::throughout;
  device_.begin_capture(*key_, recurs_);
}

void GraphCapture::pause_for(const std::function<void()>& collective) {
  if (!key_ || plan_.mesh().ranks() == 1) return collective();  // a lone rank queues nothing
  device_.end_capture();
  collective();
  device_.begin_capture(++*key_, recurs_);
}

void GraphCapture::end() {
  if (std::exchange(key_, std::nullopt)) device_.end_capture();
}

}  // namespace lockstep
