#include "comm/collective_log.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "comm/group.h"
#include "core/progress.h"

namespace lockstep::collective_log {
namespace {

constexpr int64_t lines_kept = 6;

struct Entry {
  const char* library = "";
  const char* kind = "";
  int64_t ticket = 0;
  int64_t count = 0;
  DType dtype = DType::f32;
  int64_t step = 0;

  std::string name() const {
    return fmt::format("{} {} {} of {} {} values", library, kind, ticket, count, name_of(dtype));
  }
};

std::mutex mutex;
std::array<Entry, 2 * Group::most_in_flight> entries;  // a ring
int64_t last_started = -1;
int64_t last_reached = -1;
int64_t last_finished = -1;
bool reports_reaching = false;
std::function<void()> hook;

Entry& entry(int64_t ticket) { return entries[ticket % entries.size()]; }

}  // namespace

void started(const char* library, const char* kind, int64_t ticket, const Tensor& tensor) {
  const int64_t step = progress::snapshot().step;
  const std::scoped_lock lock(mutex);
  if (last_started < 0 || ticket <= last_started)
    last_reached = last_finished = ticket - 1;  // a new group
  entry(ticket) = {library, kind, ticket, tensor.count(), tensor.dtype, step};
  last_started = ticket;
}

void reached(int64_t ticket) {
  const std::scoped_lock lock(mutex);
  reports_reaching = true;
  if (ticket > last_reached) progress::beat();
  last_reached = std::max(last_reached, ticket);
}

void finished(int64_t ticket) {
  const std::scoped_lock lock(mutex);
  if (ticket > last_finished) progress::beat();
  last_finished = std::max(last_finished, ticket);
}

void set_abort_hook(std::function<void()> new_hook) {
  const std::scoped_lock lock(mutex);
  hook = std::move(new_hook);
}

std::function<void()> abort_hook() {
  const std::scoped_lock lock(mutex);
  return hook;
}

Summary summary() {
  const std::scoped_lock lock(mutex);
  Summary summary{reports_reaching ? std::max(last_reached, last_finished) : last_started,
                  last_finished};
  if (last_finished < last_started) summary.pending = entry(last_finished + 1).name();
  // The lines surround the point at which the finished ones end.
  const int64_t last = std::min(last_started, last_finished + lines_kept / 2);
  for (int64_t ticket = std::max<int64_t>(last - lines_kept + 1, 0); ticket <= last; ++ticket) {
    if (*entry(ticket).kind == '\0') continue;
    summary.recent += fmt::format("  {} in step {}: {}\n", entry(ticket).name(), entry(ticket).step,
                                  ticket <= last_finished ? "finished" : "unfinished");
  }
  return summary;
}

}  // namespace lockstep::collective_log
