#pragma once

#include <string>
#include <vector>

#include "core/stopwatch.h"
#include "graph/node.h"
#include "kernels/cost.h"
#include "kernels/device.h"

namespace lockstep {

// A part of a step in which the device did one thing, or had to wait for one.
struct Span {
  enum class Activity { kernel, data, communication };

  Activity activity = Activity::kernel;
  const Node* node = nullptr;  // null outside the step lists
  kernels::Cost cost;          // its `kind` names a wait too
  std::string variant;
  std::string shape;
  int64_t launches = 0;
  double begin = 0;  // seconds since the timeline's start
  double end = 0;
  double host_seconds = 0;  // that the host took to queue it
};

struct TimedStep {
  int64_t step = 0;
  double begin = 0;
  double end = 0;
  std::vector<Span> spans;
  DeviceCounts counts;
  double model_flops = 0;  // unlike the spans', without padding
};

// Times a step's work on the device's own clock. The host waits only once the step is over.
class Timeline {
 public:
  explicit Timeline(Device& device) : device_(device) {}

  void restart_clock() { clock_ = {}; }
  void begin_step(int64_t step);
  TimedStep end_step();
  bool is_recording() const { return recording_; }

  // Between begin_step and end_step, notes how long `work` occupies the device. Otherwise it only
  // does the work.
  void time(Span span, const std::function<void()>& work);
  void wait_for(Span::Activity activity, std::string_view what, const std::function<void()>& work) {
    time({.activity = activity, .cost = {what}}, work);
  }

 private:
  Device& device_;
  Stopwatch clock_;
  bool recording_ = false;
  TimedStep step_;
};

}  // namespace lockstep
