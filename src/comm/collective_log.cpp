#include "comm/collective_log.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "comm/group.h"
#include "comm/naming.h"
#include "core/progress.h"

namespace lockstep {
namespace {

constexpr int64_t lines_kept = 6;

using Logs = std::map<std::string, std::shared_ptr<CollectiveLog>>;
std::mutex logs_mutex;
Logs& open_logs = *new Logs;  // never destroyed: the watchdog reads on while a library calls exit()

Logs copy_of_logs() {
  const std::scoped_lock lock(logs_mutex);
  return open_logs;
}

}  // namespace

std::shared_ptr<CollectiveLog> CollectiveLog::open(const std::string& name,
                                                   const std::vector<int>& ranks) {
  const auto log = std::make_shared<CollectiveLog>();
  log->group_ = name + ' ' + list_ranks(ranks);
  if (name != world) log->suffix_ = " for group " + name;
  log->entries_.resize(2 * size_t{Group::most_in_flight});
  const std::scoped_lock lock(logs_mutex);
  return open_logs[name] = log;
}

std::vector<CollectiveLog::Summary> CollectiveLog::summaries() {
  std::vector<Summary> all;
  for (const auto& [name, log] : copy_of_logs()) all.push_back(log->summary());
  return all;
}

void CollectiveLog::abort_all() {
  for (const auto& [name, log] : copy_of_logs()) {
    std::unique_lock lock(log->mutex_);
    const std::function<void()> hook = log->abort_hook_;
    lock.unlock();
    if (hook) hook();
  }
}

void CollectiveLog::started(const char* library, const char* kind, int64_t ticket,
                            const Tensor& tensor) {
  const int64_t step = progress::snapshot().step;
  const std::scoped_lock lock(mutex_);
  entries_[ticket % entries_.size()] = {library, kind, tensor.count(), tensor.dtype, step};
  started_ = ticket;
}

void CollectiveLog::reached(int64_t ticket) {
  const std::scoped_lock lock(mutex_);
  reports_reaching_ = true;
  if (ticket > reached_) progress::beat();
  reached_ = std::max(reached_, ticket);
}

void CollectiveLog::finished(int64_t ticket) {
  const std::scoped_lock lock(mutex_);
  if (ticket > finished_) progress::beat();
  finished_ = std::max(finished_, ticket);
}

void CollectiveLog::set_abort_hook(std::function<void()> hook) {
  const std::scoped_lock lock(mutex_);
  abort_hook_ = std::move(hook);
}

CollectiveLog::Summary CollectiveLog::summary() const {
  const std::scoped_lock lock(mutex_);
  Summary summary{group_, reports_reaching_ ? std::max(reached_, finished_) : started_, finished_};
  // The lines surround the point at which the finished ones end.
  const int64_t last = std::min(started_, finished_ + lines_kept / 2);
  for (int64_t ticket = std::max<int64_t>(last - lines_kept + 1, 1); ticket <= last; ++ticket) {
    const Entry& entry = entries_[ticket % entries_.size()];
    const std::string name = fmt::format("{} {} {} of {} {} values{}", entry.library, entry.kind,
                                         ticket, entry.count, name_of(entry.dtype), suffix_);
    if (ticket == finished_ + 1) summary.pending = name;
    summary.recent += fmt::format("  {} in step {}: {}\n", name, entry.step,
                                  ticket <= finished_ ? "finished" : "unfinished");
  }
  return summary;
}

}  // namespace lockstep
