#pragma once

#include <optional>

#include "plan/plan.h"

namespace lockstep {

// Tells the device which runs launch the same kernels, so that it can replay them as CUDA graphs.
class GraphCapture {
 public:
  GraphCapture(const Plan& plan, Device& device) : plan_(plan), device_(device) {}

  void begin(const Program& program, const Sizes& sizes, const StepInfo& step_info);
  // A collective lies between two graphs.
  void pause_for(const std::function<void()>& collective);
  void end();

 private:
  const Plan& plan_;
  Device& device_;
  std::optional<uint64_t> key_;  // of the kernels since the last collective
  Recurs recurs_ = Recurs::throughout;
  uint64_t last_generated_ = 0;
  bool is_warm_ = false;
};

}  // namespace lockstep
