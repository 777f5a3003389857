#include "tests/simulator/threads.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <boost/context/detail/fcontext.hpp>
#include <csignal>
#include <cstring>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/tensor.h"
#include "tests/simulator/bulk.h"
#include "tests/simulator/memory.h"
#include "tests/simulator/settings.h"
#include "tests/simulator/violation.h"

// shared.ld gathers every kernel's static __shared__ variables between these two.
extern "C" std::byte simulated_shared_start[], simulated_shared_end[];

namespace lockstep::sim {
namespace {

// Unlike boost::context::fiber, the raw switch can abandon a thread that has faulted.
using boost::context::detail::fcontext_t;
using boost::context::detail::transfer_t;

constexpr int most_threads = 1024;
constexpr int warpgroup_size = 4 * warp_size;
constexpr size_t stack_bytes = 128 << 10;
constexpr size_t most_shared_bytes = 256 << 10;
constexpr size_t copy_bytes = 16;

enum class Stop { exit, barrier, warp_operation, phase };

struct Copy {
  void* to;
  const void* from;
  int group;
};

struct Thread {
  fcontext_t context = nullptr;
  uint3 index{};
  Stop stop = Stop::exit;
  Site site;
  WarpOperation operation = nullptr;
  void* operands = nullptr;
  int committed_groups = 0;
  std::vector<Copy> copies;
  uint32_t parity = 0;  // that it awaits, of the mbarrier in `operands`
  int warpgroup_meetings = 0;
};

// The end of `bytes` of memory that lie between unmapped zones.
std::byte* guarded_memory_end(size_t bytes, size_t guard) {
  auto* start = static_cast<std::byte*>(
      mmap(nullptr, bytes + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (start == MAP_FAILED || mprotect(start + guard, bytes, PROT_READ | PROT_WRITE) != 0) {
    throw RunError("simulator: cannot map {} bytes", bytes);
  }
  return start + guard + bytes;
}

struct Multiprocessor {
  std::array<Thread, most_threads> threads;
  std::array<std::byte*, most_threads> stack_tops{};
  std::byte* shared_end = guarded_memory_end(most_shared_bytes, most_shared_bytes);
  std::byte* shared = nullptr;
  const Launch* launch = nullptr;

  Thread scheduler;
  Thread* running = &scheduler;
  std::array<Thread*, warp_size + 1> turns{};  // the lanes, and then the scheduler
  int next_turn = 0;

  std::optional<Violation<cudaError_t>> violation;
  std::optional<void*> faulting_address;
};
Multiprocessor* sm = nullptr;
thread_local bool in_kernel = false;

void arrive(transfer_t from) { static_cast<Thread*>(from.data)->context = from.fctx; }

using Jump = transfer_t (*)(fcontext_t, void*);

#ifdef __x86_64__
// Boost's switch leaves by a jump. If it were entered by a call, the processor would mispredict
// every return after it, so it is entered by a jump too.
[[gnu::naked]] transfer_t jump_by(fcontext_t, void*, Jump) {
  asm("push %rax; lea 1f(%rip), %rax; push %rax; jmp *%rdx; 1: pop %rcx; ret");
}
#else
transfer_t jump_by(fcontext_t to, void* data, Jump jump) { return jump(to, data); }
#endif

void switch_to(Thread& next) {
  Thread* self = std::exchange(sm->running, &next);
  thread_index = next.index;
  arrive(jump_by(next.context, self, boost::context::detail::jump_fcontext));
}

void stop(Stop why, Site site) {
  sm->running->stop = why;
  sm->running->site = site;
  switch_to(*sm->turns[sm->next_turn++]);
}

void thread_main(transfer_t from) {
  arrive(from);
  try {
    sm->launch->thread();
  } catch (Violation<cudaError_t>& violation) {
    sm->violation = std::move(violation);
  }
  if (sm->violation) switch_to(sm->scheduler);
  stop(Stop::exit, {});
}

std::string describe(const Thread& thread) {
  const std::string who = fmt::format("thread {}", &thread - sm->threads.data());
  if (thread.stop == Stop::exit) return who + " has returned";
  return fmt::format("{} is at the {} of {}:{}", who,
                     thread.stop == Stop::barrier ? "barrier"
                     : thread.stop == Stop::phase ? "mbarrier"
                                                  : "warp operation",
                     thread.site.file, thread.site.line);
}

[[noreturn]] void refuse_divergence(const Thread& one, const Thread& other) {
  refuse(cudaErrorLaunchFailure, "{}, but {}", describe(one), describe(other));
}

void require_same_place(const Thread& one, const Thread& other) {
  if (one.stop != other.stop || one.site.line != other.site.line ||
      (one.stop == Stop::warp_operation && one.operation != other.operation)) {
    refuse_divergence(one, other);
  }
}

void raise_faults() {
  if (const auto address = std::exchange(sm->faulting_address, std::nullopt)) {
    const auto past_shared = static_cast<std::byte*>(*address) - sm->shared_end;
    if (past_shared >= 0 && past_shared < static_cast<ptrdiff_t>(most_shared_bytes)) {
      refuse(cudaErrorIllegalAddress, "went past the end of its dynamic shared memory");
    }
    if (memory::is_trap(*address)) refuse(cudaErrorIllegalAddress, "followed a host pointer");
    refuse(cudaErrorIllegalAddress, "touched {}, which is in no allocation", *address);
  }
  if (auto violation = std::exchange(sm->violation, std::nullopt)) {
    refuse(violation->status, "{}", violation->reason);
  }
}

// Until all its lanes have reached a barrier of either kind, or returned.
void run_warp(std::span<Thread> lanes) {
  for (;;) {
    const uint64_t bits = next_random();
    int turns = 0;
    for (uint64_t i = 0; i < warp_size; ++i) {
      const uint64_t lane = (i * (bits | 1) + (bits >> 32)) % warp_size;
      if (lane < lanes.size()) sm->turns[turns++] = &lanes[lane];
    }
    sm->turns[turns] = &sm->scheduler;
    sm->next_turn = 1;
    switch_to(*sm->turns[0]);
    raise_faults();

    for (const Thread& lane : lanes) require_same_place(lanes[0], lane);
    if (lanes[0].stop != Stop::warp_operation) return;
    if (lanes.size() != warp_size) {
      refuse(cudaErrorLaunchFailure, "{}, in a warp of {} lanes", describe(lanes[0]), lanes.size());
    }
    std::array<void*, warp_size> operands{};
    for (int lane = 0; lane < warp_size; ++lane) operands[lane] = lanes[lane].operands;
    lanes[0].operation(operands);
  }
}

uint3 coordinates(uint64_t number, dim3 size) {
  return {static_cast<unsigned>(number % size.x), static_cast<unsigned>(number / size.x % size.y),
          static_cast<unsigned>(number / size.x / size.y)};
}

// Calls `visit` with each number below `count`, in a seeded order.
template <class Visit>
void in_any_order(uint64_t count, const Visit& visit) {
  uint64_t stride = next_random() % count;
  while (std::gcd(stride, count) != 1) ++stride;
  uint64_t number = next_random() % count;
  for (uint64_t i = 0; i < count; ++i, number = (number + stride) % count) visit(number);
}

// A warp goes as far ahead as its mbarriers allow.
void run_to_barrier(std::span<Thread> threads) {
  for (bool is_start = true;; is_start = false) {
    bool has_moved = false;
    in_any_order(ceil_div(std::ssize(threads), warp_size), [&](size_t warp) {
      const std::span<Thread> rest = threads.subspan(warp * warp_size);
      const Thread& lane = rest[0];
      for (bool may_start = is_start;
           may_start ||
           (lane.stop == Stop::phase && ptx::mbarrier_test_wait(lane.operands, lane.parity));
           may_start = false) {
        run_warp(rest.first(std::min<size_t>(warp_size, rest.size())));
        has_moved = true;
      }
    });
    const auto waiting = std::ranges::find(threads, Stop::phase, &Thread::stop);
    if (waiting == threads.end()) return;
    if (!has_moved)
      refuse(cudaErrorLaunchFailure, "{}, which nobody completes", describe(*waiting));
  }
}

void run_block(std::span<Thread> threads) {
  memory::poison(sm->shared, sm->shared_end - sm->shared);
  memory::poison(simulated_shared_start, simulated_shared_end - simulated_shared_start);
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i].context = boost::context::detail::make_fcontext(sm->stack_tops[i], 0, thread_main);
    threads[i].copies.clear();
    threads[i].warpgroup_meetings = 0;
  }
  ptx::forget_mbarriers();
  do {
    run_to_barrier(threads);
    for (size_t i = 0; i < threads.size(); i += warp_size) {
      require_same_place(threads[0], threads[i]);
      if (const size_t leader = i / warpgroup_size * warpgroup_size;
          threads[i].warpgroup_meetings != threads[leader].warpgroup_meetings) {
        refuse(cudaErrorLaunchFailure, "the warpgroup of thread {} did not keep together", i);
      }
    }
  } while (threads[0].stop == Stop::barrier);
}

struct sigaction earlier_action;

void on_segmentation_fault(int /*signal*/, siginfo_t* info, void* /*context*/) {
  if (in_kernel && sm->running != &sm->scheduler && info->si_code > 0) {
    sm->faulting_address = info->si_addr;
    switch_to(sm->scheduler);
  }
  if (info->si_code > 0 && memory::is_device_address(info->si_addr)) {
    constexpr std::string_view text = "simulator: host code touched device memory\n";
    std::ignore = write(STDERR_FILENO, text.data(), text.size());
  }
  sigaction(SIGSEGV, &earlier_action, nullptr);
  raise(SIGSEGV);
}

}  // namespace

void catch_segmentation_faults() {
  struct sigaction action {};
  action.sa_sigaction = on_segmentation_fault;
  // A kernel's fault leaves the handler by a switch, which would not unblock the signal.
  action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
  struct sigaction replaced {};
  sigaction(SIGSEGV, &action, &replaced);
  if (replaced.sa_sigaction != on_segmentation_fault) earlier_action = replaced;
}

void run_grid(const Launch& launch) {
  if (sm == nullptr) sm = new Multiprocessor;
  sm->launch = &launch;
  sm->shared = sm->shared_end - round_up(static_cast<int64_t>(launch.shared_bytes), 32);
  block_size = launch.block;
  grid_size = launch.grid;
  const auto threads = std::span(sm->threads).first(block_size.x * block_size.y * block_size.z);
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i].index = coordinates(i, block_size);
    // Staggered, or the tops of all stacks would fall into the same few cache sets.
    if (!sm->stack_tops[i]) {
      sm->stack_tops[i] = guarded_memory_end(stack_bytes, getpagesize()) - i % 64 * 448;
    }
  }
  ptx::tickets_drawn = 0;
  in_kernel = true;
  try {
    in_any_order(uint64_t{grid_size.x} * grid_size.y * grid_size.z, [&](uint64_t block) {
      block_index = coordinates(block, grid_size);
      run_block(threads);
    });
  } catch (const Violation<cudaError_t>& violation) {
    in_kernel = false;
    refuse(violation.status, "block ({}, {}, {}): {}", block_index.x, block_index.y, block_index.z,
           violation.reason);
  }
  in_kernel = false;
  if (ptx::tickets_drawn != 0)
    refuse(cudaErrorLaunchFailure, "it left some of its tickets undrawn");
}

void* dynamic_shared_memory() { return sm->shared; }

bool in_shared_memory(const void* start, size_t bytes) {
  const void* end = static_cast<const std::byte*>(start) + bytes;
  return (start >= sm->shared && end <= sm->shared_end) ||
         (start >= simulated_shared_start && end <= simulated_shared_end);
}

uint32_t shared_address(const void* pointer) {
  return static_cast<const std::byte*>(pointer) - (sm->shared_end - most_shared_bytes);
}

void* shared_memory_at(uint32_t address) { return sm->shared_end - most_shared_bytes + address; }

void meet_block(Site site) { stop(Stop::barrier, site); }

void meet_warp(WarpOperation operation, void* operands, Site site) {
  sm->running->operation = operation;
  sm->running->operands = operands;
  stop(Stop::warp_operation, site);
}

void await_phase(void* barrier, uint32_t parity, Site site) {
  sm->running->operands = barrier;
  sm->running->parity = parity;
  stop(Stop::phase, site);
}

void meet_warpgroup(Site site) {
  ++sm->running->warpgroup_meetings;
  meet_warp([](const std::array<void*, warp_size>&) {}, nullptr, site);
}

void start_copy(void* to, const void* from) {
  memory::poison(to, copy_bytes);  // until the wait, neither the old bytes nor the new are certain
  sm->running->copies.push_back({to, from, sm->running->committed_groups});
}

void commit_copies() { ++sm->running->committed_groups; }

void land_copies(int groups_left_pending) {
  static constexpr std::array<std::byte, copy_bytes> zeros{};
  std::erase_if(sm->running->copies, [&](const Copy& copy) {
    if (copy.group >= sm->running->committed_groups - groups_left_pending) return false;
    std::memcpy(copy.to, copy.from != nullptr ? copy.from : zeros.data(), copy_bytes);
    return true;
  });
}

}  // namespace lockstep::sim
