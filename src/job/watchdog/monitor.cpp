#include "job/watchdog/monitor.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <set>

#include "job/watchdog/watchdog.h"

namespace lockstep {
namespace {

constexpr double seconds_between_watches = 0.1;
// A rank's error may only be the echo of another's death, or one of many alike.
constexpr double seconds_for_more_news = 0.2;
// The deputy speaks when rank 0 has been silent, or has let a verdict lie, for this long.
constexpr double deputy_patience = 2;

// A thousand ranks need more descriptors than the usual soft limit gives.
void allow_descriptors(size_t more) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_cur + more, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Appended, so that a requeued job's failures all stay.
void append_record(const std::string& path, const std::string& text) {
  std::FILE* file = std::fopen(path.c_str(), "a");
  if (file == nullptr) return;  // the cause has been printed, and may well be this disk
  const std::time_t now = std::time(nullptr);
  std::tm utc{};
  std::array<char, 32> date{};
  std::strftime(date.data(), date.size(), "%F %T UTC", gmtime_r(&now, &utc));
  std::fprintf(file, "%s: %s\n", date.data(), text.c_str());
  std::fclose(file);
}

}  // namespace

double heartbeat_seconds(int ranks) { return std::clamp(ranks / 1000.0, 0.1, 1.0); }

Judge::Judge(int own_rank, WatchedRanks ranks, Listener listener, std::string token)
    : own_rank_(own_rank),
      ranks_(std::move(ranks)),
      listener_(std::move(listener)),
      token_(std::move(token)) {
  allow_descriptors(4 * ranks_.size());  // a rank knocks on all addresses at once
  thread_ = quiet_thread([this] { run(); });
}

Judge::Judge(WatchedRanks ranks, Link link) : own_rank_(0), ranks_(std::move(ranks)) {
  callers_.push_back({.link = std::move(link), .rank = 0});
  thread_ = quiet_thread([this] { run(); });
}

Judge::~Judge() {
  dismissed_ = true;
  shutdown(listener_.descriptor(), SHUT_RDWR);  // wakes the thread
  thread_.join();
}

void Judge::run() {
  while (!dismissed_) {
    listen();
    if (now_ >= next_watch_) watch();
    if (verdict_ && is_due(*verdict_)) return pronounce(*verdict_);
    // Each round looks at all links, so a large job lets heartbeats gather.
    const int64_t reporting = std::ranges::count_if(callers_, &Caller::reports);
    usleep(std::min<int64_t>(100 * reporting, 200'000));
  }
}

void Judge::listen() {
  std::vector<pollfd> polled;
  polled.reserve(callers_.size() + 1);
  for (const Caller& caller : callers_) polled.push_back({caller.link.descriptor(), POLLIN});
  polled.push_back({listener_.descriptor(), POLLIN});
  poll(polled.data(), polled.size(), static_cast<int>(1000 * seconds_between_watches));
  now_ = clock_.now();

  int dead = -1;
  for (size_t i = 0; i < callers_.size(); ++i) {
    Caller& caller = callers_[i];
    if (polled[i].revents == 0) continue;
    for (const Fields& message : caller.link.receive()) hear(caller, message);
    if (caller.link.is_open() || !caller.reports || ranks_[caller.rank].has_left) continue;
    if (dead < 0) dead = caller.rank;
    if (caller.rank == 0) first_rank_is_gone_ = true;
  }
  // A death outranks the errors that it causes, and the launcher will soon kill the judge too.
  if (dead >= 0 && (!verdict_ || (verdict_->rank >= 0 && verdict_->rank != dead))) {
    verdict_ = {.message = describe_death(ranks_, dead), .due_at = now_};
  }
  std::erase_if(callers_, [](const Caller& caller) { return !caller.link.is_open(); });
  while (std::optional<Link> link = listener_.accept()) callers_.push_back({std::move(*link)});
}

void Judge::hear(Caller& caller, const Fields& message) {
  const std::string& kind = message[0];
  if (caller.rank < 0) {
    if (kind != "hello" || message.size() != 3 || message[1] != token_) {
      caller.link = {};
      return;
    }
    caller.rank = std::stoi(message[2]);
    caller.link.send({"alive"});
    return;
  }
  caller.reports = true;  // of the links that it dialled, this is the one that the rank kept
  WatchedRank& rank = ranks_.at(caller.rank);
  rank.heard_at = now_;
  if (kind == "heartbeat") {
    Heartbeat beat = Heartbeat::from_message(message);
    if (beat.progress.beats != rank.last.progress.beats) rank.advanced_at = now_;
    rank.last = std::move(beat);
  } else if (kind == "done") {
    rank.has_left = true;
  } else if (kind == "ending") {
    verdict_ = {.code = static_cast<ExitCode>(std::stoi(message.at(1)))};
  } else if (kind == "failure" && (!verdict_ || caller.rank < verdict_->rank)) {
    const double due_at = verdict_ ? verdict_->due_at : now_ + seconds_for_more_news;
    verdict_ = {static_cast<ExitCode>(std::stoi(message.at(1))), message.at(2), due_at,
                caller.rank};
  }
}

void Judge::watch() {
  next_watch_ = now_ + seconds_between_watches;
  const double timeout = watchdog::timeout();
  if (now_ >= last_greeting_ + timeout / 8) {
    last_greeting_ = now_;
    for (Caller& caller : callers_) {
      if (caller.reports) caller.link.send({"alive"});
    }
  }
  if (verdict_ && !verdict_->is_stall) return;
  std::string stall = diagnose_stall(ranks_, own_rank_, now_, timeout, lag());
  // A stall may clear while the deputy waits for rank 0's word.
  if (stall.empty()) return verdict_.reset();
  const double due_at = verdict_ ? verdict_->due_at : now_;
  verdict_ = {.message = std::move(stall), .due_at = due_at, .is_stall = true};
}

bool Judge::is_due(const Verdict& verdict) const {
  if (verdict.message.empty()) return true;
  const bool presides =
      own_rank_ == 0 || first_rank_is_gone_ || now_ - ranks_[0].heard_at > deputy_patience;
  return now_ >= verdict.due_at + (presides ? 0 : deputy_patience);
}

Deaf Judge::who_is_deaf() const {
  std::set<int> silent_nodes;
  std::set<int> heard_nodes;
  const double limit = std::min(watchdog::timeout(), 2 * deputy_patience) / 2 + lag();
  for (const WatchedRank& rank : ranks_) {
    const bool silent = !rank.has_left && now_ - rank.heard_at > limit;
    (silent ? silent_nodes : heard_nodes).insert(rank.node);
  }
  if (silent_nodes.empty()) return Deaf::nobody;
  return std::ranges::includes(heard_nodes, silent_nodes) ? Deaf::a_rank : Deaf::a_node;
}

void Judge::pronounce(const Verdict& verdict) {
  if (!verdict.message.empty()) {
    print_error(verdict.message);
    if (const std::string folder = watchdog::folder(); !folder.empty()) {
      attempt([path = folder + "/failures.log",
               text = verdict.message + "\n" + describe_ranks(ranks_, now_)] {
        append_record(path, text);
      });
    }
  }
  // Its own rank comes last, because that ends this thread.
  const Fields order = {"end", std::to_string(static_cast<int>(verdict.code)),
                        std::to_string(static_cast<int>(who_is_deaf()))};
  for (const bool own : {false, true}) {
    for (Caller& caller : callers_) {
      if (caller.rank >= 0 && (caller.rank == own_rank_) == own) caller.link.send(order);
    }
  }
}

}  // namespace lockstep
