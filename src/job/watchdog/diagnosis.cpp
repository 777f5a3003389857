#include "job/watchdog/diagnosis.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "comm/naming.h"

namespace lockstep {
namespace {

using Ranks = std::vector<int>;

Ranks ranks_where(const WatchedRanks& ranks, const std::function<bool(const WatchedRank&)>& holds) {
  Ranks found;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (!ranks[rank].has_left && holds(ranks[rank])) found.push_back(rank);
  }
  return found;
}

std::vector<Camp> camps_by(const WatchedRanks& ranks,
                           const std::function<std::string(const Heartbeat&)>& value) {
  std::vector<std::string> values;
  for (const WatchedRank& rank : ranks) values.push_back(value(rank.last));
  return camps_of(values);
}

// "rank 2 (node17, GPU 2)" or "ranks 8-15 (node18)"
std::string name_with_hosts(const WatchedRanks& ranks, const Ranks& named) {
  const WatchedRank& first = ranks[named.front()];
  if (named.size() == 1) return name_rank(named[0], first.host, first.last.progress.device);
  const bool one_host =
      std::ranges::all_of(named, [&](int r) { return ranks[r].host == first.host; });
  return fmt::format("{} ({}{})", name_ranks(named), first.host, one_host ? "" : " and others");
}

// "; 3 ranks wait for it in all-reduce 1882"
std::string name_waiters(const WatchedRanks& ranks, const Ranks& culprits) {
  std::vector<std::string> waits;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const std::string& wait = ranks[rank].last.progress.waiting_in;
    if (!wait.empty() && !std::ranges::binary_search(culprits, rank)) waits.push_back(wait);
  }
  if (waits.empty()) return "";
  const Camp most = camps_of(waits).front();
  return fmt::format("; {} {} for {} in {}", most.ranks.size(),
                     most.ranks.size() == 1 ? "rank waits" : "ranks wait",
                     culprits.size() == 1 ? "it" : "them", most.value);
}

std::string blame(const WatchedRanks& ranks, const Ranks& culprits, double timeout,
                  std::string_view detail) {
  return fmt::format("{} {} made no progress for {:g} s{}; last seen in {}{}",
                     name_with_hosts(ranks, culprits), culprits.size() == 1 ? "has" : "have",
                     timeout, detail, name_position(ranks[culprits.front()].last.progress),
                     name_waiters(ranks, culprits));
}

std::string blame_silence(const WatchedRanks& ranks, const Ranks& silent, int judge,
                          double timeout) {
  // When several nodes fall silent, and all but the judge's, it is the judge's that is cut off.
  const Ranks here = ranks_where(ranks, [&](auto& r) { return r.node == ranks[judge].node; });
  const Ranks elsewhere = ranks_where(ranks, [&](auto& r) { return r.node != ranks[judge].node; });
  const auto is_apart = [&](int r) { return ranks[r].node != ranks[silent.front()].node; };
  if (silent == elsewhere && std::ranges::any_of(silent, is_apart)) {
    return blame(ranks, here, timeout, " (cut off from all other nodes)");
  }
  return blame(ranks, silent, timeout,
               " (no heartbeat: stopped, frozen or cut off from the network)");
}

// Every rank answers, and every rank waits.
std::string describe_deadlock(const WatchedRanks& ranks, double timeout) {
  int64_t oldest = INT64_MAX;  // the first collective that some rank has not finished
  for (const WatchedRank& rank : ranks)
    oldest = std::min(oldest, rank.last.collectives.finished + 1);
  const Ranks absent =
      ranks_where(ranks, [&](auto& r) { return r.last.collectives.reached < oldest; });
  const Ranks inside = ranks_where(ranks, [&](auto& r) {
    return r.last.collectives.reached >= oldest && r.last.collectives.finished < oldest;
  });
  if (!absent.empty() && !inside.empty()) {
    return fmt::format(
        "{} {} made no progress for {:g} s; last seen in {}, waiting in {}; {} {} in {}",
        name_with_hosts(ranks, absent), absent.size() == 1 ? "has" : "have", timeout,
        name_position(ranks[absent.front()].last.progress),
        ranks[absent.front()].last.progress.waiting_in, name_ranks(inside),
        inside.size() == 1 ? "waits" : "wait", ranks[inside.front()].last.collectives.pending);
  }

  const std::vector<Camp> camps = camps_by(ranks, [&](const Heartbeat& beat) {
    const bool in_collective = !inside.empty() && !beat.collectives.pending.empty();
    return fmt::format("{} ({})",
                       in_collective ? beat.collectives.pending : beat.progress.waiting_in,
                       name_position(beat.progress));
  });
  const std::string waits = name_camps(camps);
  std::string text =
      fmt::format("no rank has made progress for {:g} s; all wait: {}", timeout, waits);
  if (waits.find("NCCL") != std::string::npos) {
    text +=
        ". If NCCL never gets through on this machine, try NCCL_P2P_DISABLE=1; "
        "NCCL_DEBUG=INFO shows its side";
  }
  return text;
}

}  // namespace

Heartbeat Heartbeat::now() { return {progress::snapshot(), collective_log::summary()}; }

Fields Heartbeat::to_message() const {
  return {"heartbeat",
          std::to_string(progress.beats),
          std::to_string(progress.step),
          progress.device,
          progress.place,
          progress.waiting_in,
          std::to_string(collectives.reached),
          std::to_string(collectives.finished),
          collectives.pending,
          collectives.recent};
}

Heartbeat Heartbeat::from_message(const Fields& m) {
  return {{std::stoull(m.at(1)), std::stoll(m.at(2)), m.at(3), m.at(4), m.at(5)},
          {std::stoll(m.at(6)), std::stoll(m.at(7)), m.at(8), m.at(9)}};
}

std::string diagnose_stall(const WatchedRanks& ranks, int judge, double now, double timeout,
                           double lag) {
  const auto silent_for = [&](double seconds) {
    return ranks_where(ranks, [&](auto& r) { return now - r.heard_at > seconds; });
  };
  const auto idle_for = [&](double seconds) {
    return ranks_where(ranks, [&](auto& r) {
      return r.last.progress.waiting_in.empty() && now - r.advanced_at > seconds;
    });
  };
  const double limit = timeout + lag;
  const Ranks advancing = ranks_where(ranks, [&](auto& r) { return now - r.advanced_at <= limit; });
  const bool anyone_remains = !std::ranges::all_of(ranks, &WatchedRank::has_left);
  const bool deadlocked = anyone_remains && advancing.empty();
  if (!deadlocked && silent_for(limit).empty() && idle_for(limit).empty()) return "";

  // Ranks that fail together pass the limit a moment apart, so half of it earns a mention.
  if (const Ranks silent = silent_for(timeout / 2 + lag); !silent.empty()) {
    return blame_silence(ranks, silent, judge, timeout);
  }
  if (const Ranks idle = idle_for(timeout / 2 + lag); !idle.empty()) {
    return blame(ranks, idle, timeout, "");
  }
  return describe_deadlock(ranks, timeout);
}

std::string describe_death(const WatchedRanks& ranks, int dead) {
  return fmt::format(
      "{} died without a word, as after SIGKILL or from the out-of-memory killer; last seen in {}",
      name_with_hosts(ranks, {dead}), name_position(ranks[dead].last.progress));
}

std::string describe_ranks(const WatchedRanks& ranks, double now) {
  std::string text;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const Heartbeat& last = ranks[rank].last;
    const std::string& wait = last.progress.waiting_in;
    text +=
        fmt::format("{}: {}, {}; last progress {:.1f} s ago, last heartbeat {:.1f} s ago\n{}",
                    name_with_hosts(ranks, {rank}), name_position(last.progress),
                    wait.empty() ? "at work" : "waiting in " + wait, now - ranks[rank].advanced_at,
                    now - ranks[rank].heard_at, last.collectives.recent);
  }
  return text;
}

}  // namespace lockstep
