#include "runtime/timeline.h"

#include <algorithm>
#include <utility>

namespace lockstep {

// The first stamp finds the device idle, which ties its clock to the host's.
void Timeline::begin_step(int64_t step) {
  device_.synchronize();
  device_.stamp();
  step_ = {.step = step, .begin = clock_.seconds(), .counts = device_.counts()};
  recording_ = true;
}

void Timeline::time(Span span, const std::function<void()>& work) {
  if (!recording_) return work();
  const int64_t launches_before = device_.counts().launches;
  span.begin = clock_.seconds();
  work();
  span.end = clock_.seconds();
  device_.stamp();
  span.host_seconds = span.end - span.begin;
  span.launches = device_.counts().launches - launches_before;
  step_.spans.push_back(std::move(span));
}

TimedStep Timeline::end_step() {
  recording_ = false;
  step_.end = clock_.seconds();
  const DeviceCounts now = device_.counts();
  step_.counts = {now.launches - step_.counts.launches,
                  now.uploaded_bytes - step_.counts.uploaded_bytes,
                  now.downloaded_bytes - step_.counts.downloaded_bytes,
                  now.host_waits - step_.counts.host_waits};

  // Queued work begins when the host has reached it and the work before it has ended.
  const std::vector<double> stamps = device_.take_stamps();
  for (size_t i = 1; i < stamps.size(); ++i) {
    Span& span = step_.spans[i - 1];
    span.end = step_.begin + stamps[i];
    span.begin = std::clamp(span.begin, step_.begin + stamps[i - 1], span.end);
    step_.end = std::max(step_.end, span.end);
  }
  return std::exchange(step_, {});
}

}  // namespace lockstep
