#include "tests/simulator/streams.h"

#include <algorithm>
#include <cstdio>
#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "core/stopwatch.h"
#include "tests/simulator/memory.h"
#include "tests/simulator/settings.h"

struct CUstream_st {
  using Work = lockstep::sim::streams::Work;
  std::deque<Work> queue;
  std::optional<std::vector<Work>> captured;
  bool destroyed = false;
};

namespace lockstep::sim {
namespace {

constexpr size_t queue_depth = 1024;  // a further launch blocks the host, as the driver's does
constexpr int queries_that_make_a_wait = 8;

std::mutex mutex;

struct Polling {
  int64_t vain_queries = 0;
  bool about_newest = false;
  bool counted = false;
};

struct Queues {
  std::list<CUstream_st> streams{1};  // the first is the null stream
  cudaError_t failure = cudaSuccess;
  int64_t enqueued = 0;
  Polling polling;  // since work was last queued
  Stopwatch unattended;
};

Queues& queues() {
  static auto* const only = new Queues;
  return *only;
}

CUstream_st& resolve(cudaStream_t stream) {
  if (!streams::exists(stream)) refuse(cudaErrorInvalidResourceHandle, "there is no such stream");
  return stream == nullptr ? queues().streams.front() : *stream;
}

bool run_first(CUstream_st& stream) {
  CUstream_st::Work& work = stream.queue.front();
  try {
    const memory::Access access;
    if (!work.attempt()) return false;
    memory::check_margins();
    stream.queue.pop_front();
    return true;
  } catch (const Violation<cudaError_t>& violation) {
    if (violation.status == cudaErrorNotReady) {
      work.attempt = [] { return false; };
      return false;
    }
    complain(fmt::format("{}: {}", work.name, violation.reason));
    queues().failure = violation.status;
    for (CUstream_st& each : queues().streams) each.queue.clear();
    return false;
  }
}

// Gives one stream a turn. Turns are often long, for a stream that races ahead of the others shows
// a missing wait best.
bool advance() {
  std::vector<CUstream_st*> busy;
  for (CUstream_st& stream : queues().streams) {
    if (!stream.queue.empty()) busy.push_back(&stream);
  }
  if (busy.empty()) return false;
  CUstream_st& stream = *busy[next_random() % busy.size()];
  const int turn = 1 << next_random() % 7;
  int ran = 0;
  while (ran < turn && !stream.queue.empty() && run_first(stream)) ++ran;
  return ran > 0;
}

// A real GPU works on while its host is elsewhere, and other ranks may depend on that.
void work_when_unattended() {
  for (bool advanced = false;;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(advanced ? 0 : 10));
    const std::scoped_lock lock(mutex);
    advanced = queues().unattended.seconds() > settings().patience && advance();
  }
}

}  // namespace

void complain(const std::string& reason) {
  std::fputs(fmt::format("simulator: {}\n", reason).c_str(), stderr);
}

Lock::Lock() { mutex.lock(); }

Lock::~Lock() {
  queues().unattended = {};
  mutex.unlock();
}

namespace streams {

cudaStream_t create() {
  queues().streams.remove_if([](auto& each) { return each.destroyed && each.queue.empty(); });
  return &queues().streams.emplace_back();
}

void destroy(cudaStream_t stream) {
  if (stream == nullptr) refuse(cudaErrorInvalidResourceHandle, "the null stream is permanent");
  resolve(stream).destroyed = true;
}

bool exists(cudaStream_t stream) {
  return stream == nullptr || std::ranges::any_of(queues().streams, [&](const CUstream_st& each) {
           return &each == stream && !each.destroyed;
         });
}

void enqueue(cudaStream_t stream, const char* name, std::function<bool()> attempt) {
  static std::once_flag started;
  std::call_once(started, [] { std::thread(work_when_unattended).detach(); });
  if (auto& captured = resolve(stream).captured) {
    return captured->push_back({name, std::move(attempt)});
  }
  auto& queue = resolve(stream).queue;
  run_until([&] { return queue.size() < queue_depth; });
  if (queues().failure == cudaSuccess) queue.push_back({name, std::move(attempt)});
  ++queues().enqueued;
  queues().polling = {};
}

int64_t enqueued() { return queues().enqueued; }

void begin_capture(cudaStream_t stream) {
  refuse_capture(stream);
  resolve(stream).captured.emplace();
}

std::vector<Work> end_capture(cudaStream_t stream) {
  auto captured = std::exchange(resolve(stream).captured, std::nullopt);
  if (!captured) refuse(cudaErrorIllegalState, "the stream is not being captured");
  return *std::move(captured);
}

void refuse_capture(cudaStream_t stream) {
  if (!resolve(stream).captured) return;
  refuse(cudaErrorStreamCaptureUnsupported, "the stream is being captured");
}

bool drained(cudaStream_t stream) {
  refuse_capture(stream);
  return resolve(stream).queue.empty();
}

bool all_drained() {
  return std::ranges::all_of(queues().streams, [](auto& each) { return each.queue.empty(); });
}

bool query(const std::function<bool()>& done, bool about_newest) {
  if (done()) return true;
  ++counters().vain_queries;
  Polling& polling = queues().polling;
  polling.about_newest |= about_newest;
  if (++polling.vain_queries < queries_that_make_a_wait) return false;
  if (polling.about_newest && !std::exchange(polling.counted, true)) ++counters().host_waits;
  advance();
  return done();
}

void run_until(const std::function<bool()>& done) {
  while (queues().failure == cudaSuccess && !done()) {
    if (advance()) continue;
    mutex.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    mutex.lock();
  }
}

void block_until(const std::function<bool()>& done) {
  if (!done()) ++counters().host_waits;
  run_until(done);
}

cudaError_t failure() { return queues().failure; }

void reset() { queues() = {}; }

}  // namespace streams
}  // namespace lockstep::sim
