#pragma once

#include "core/mesh.h"
#include "graph/value.h"
#include "kernels/device.h"

namespace lockstep {

// The numbers that change between runs of one step list.
struct StepInfo {
  bool first_micro_batch = true;
  bool last_micro_batch = true;
  int64_t micro_batches = 1;  // in this step, over all ranks
  float loss_scale = 1;
  int64_t targets = 1;  // in this step, over all ranks
  double learning_rate = 0;
  int64_t update = 1;  // counts from 1

  // The loss's gradient. It differs from step to step, so it is an input and no kernel's argument.
  static constexpr const char* grad_scale_input = "grad_scale";
  float grad_scale() const { return loss_scale / static_cast<float>(targets); }
};

// Rows that are sorted by expert. Only the device knows how many each has.
struct Grouping {
  Value offsets;  // as in kernels::SortByExpert
  Extent rows;
  Range experts;          // this rank's
  int64_t most_rows = 0;  // that one of them can have
};

// What a node works with. A node is described once, as code that asks a frame for its tensors and
// hands it kernels. Run on the executor, that computes. Run on a tracer at the largest sizes, it
// tells the passes what the node reads, writes and launches.
//
// An absent value gives an absent tensor.
class Frame {
 public:
  enum class Access { read, write, update, scratch };

  using Gradient = kernels::Gradient;

  virtual ~Frame() = default;

  Tensor read(Value value) { return tensor(value, Access::read); }
  // The old contents are gone.
  Tensor write(Value value) { return tensor(value, Access::write); }
  // Changed in place, or in part.
  Tensor update(Value value) { return tensor(value, Access::update); }
  // Written and read by this node alone.
  Tensor scratch(Value value) { return tensor(value, Access::scratch); }
  // Where to put one contribution to a parameter's gradient. The first overwrites, so that
  // gradients need no pass that clears them. A frozen parameter has none.
  virtual Gradient gradient(Value parameter) = 0;

  virtual void run(const kernels::Kernel& kernel) = 0;
  // A value belongs to its collective from the start to the wait.
  virtual void start(Value value, Peers peers, const Call& call) = 0;
  void start(Collective collective, Value value, Peers peers = Peers::replicas) {
    start(value, peers, {collective, update(value)});
  }
  void complete(Value value, Peers peers, const Call& call) {
    start(value, peers, call);
    wait(value);
  }
  virtual void wait(Value value) = 0;

  // The same for an offloaded value and its transfer.
  virtual void start_transfer(Value value, Toward toward) {
    toward == Toward::device ? write(value) : read(value);
  }
  virtual void await_transfer(Value value) { read(value); }

  // For an extent of Graph::derived_extent. It holds for the rest of the micro-batch.
  void resize(Extent extent, int64_t size) { sizes_[extent] = size; }
  // Waits for the offsets, and resizes the rows. A frame without data deals `expected` rows evenly.
  virtual void count(const Grouping& grouping, int64_t expected) {
    resize(grouping.rows, expected);
  }
  virtual std::vector<int32_t> offsets(const Grouping& grouping) const {
    const int64_t rows = size(grouping.rows), count = grouping.experts.count;
    std::vector<int32_t> even;
    for (int64_t i = 0; i <= count; ++i) even.push_back(static_cast<int32_t>(rows * i / count));
    return even;
  }

  int64_t size(Extent extent) const { return sizes_[extent]; }
  const Sizes& sizes() const { return sizes_; }
  // That share of a tensor which has all of its extent's rows.
  Tensor share_of(const Tensor& all, const Rows& rows) const {
    const Range own = rows.range(sizes_);
    return all && !rows.share.is_whole() ? all.slice_rows(own.first, own.count) : all;
  }
  const StepInfo& step_info() const { return step_info_; }

 protected:
  virtual Tensor tensor(Value value, Access access) = 0;

  Sizes sizes_;
  StepInfo step_info_;
};

}  // namespace lockstep
