#include "kernels/cpu/runtime/team.h"

#include <omp.h>

#include <atomic>
#include <vector>

#include "core/progress.h"

namespace lockstep::cpu {
namespace {

struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end = 0;
};

}  // namespace

// Each thread starts on neighbouring tasks of its own, which it can stream and may still have in
// its cache from the last kernel. Then it helps the others: cores are seldom equally fast.
void Team::share(int64_t tasks, const void* body, void (*call)(const void*, int64_t, int)) const {
  std::vector<Share> shares(threads_);
  for (int thread = 0; thread < threads_; ++thread) {
    shares[thread].next = ceil_div(tasks * thread, threads_);
    shares[thread].end = ceil_div(tasks * (thread + 1), threads_);
  }
#pragma omp parallel num_threads(threads_) if (tasks > 1)
  {
    const int thread = omp_get_thread_num();
    for (int other = 0; other < threads_; ++other) {
      Share& share = shares[(thread + other) % threads_];
      for (int64_t task = 0; share.next < share.end && (task = share.next++) < share.end;) {
        call(body, task, thread);
        if (task % 16 == 0) progress::beat();
      }
    }
  }
}

}  // namespace lockstep::cpu
