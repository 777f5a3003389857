#include "tests/simulator/memory.h"

#include <driver_types.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <map>

#include "core/error.h"
#include "core/tensor.h"
#include "tests/simulator/settings.h"
#include "tests/simulator/violation.h"

namespace lockstep::sim::memory {
namespace {

constexpr int64_t address_space = int64_t{1} << 40;
constexpr int64_t trap_bytes = int64_t{1} << 32;
constexpr int64_t guard_bytes = 128 << 10;
constexpr int64_t alignment = 256;

// The pages hold: a margin, the bytes, and a margin shorter than `alignment`.
struct Allocation {
  size_t bytes = 0;
  std::byte* pages = nullptr;
  std::byte* pages_end = nullptr;
  uint8_t margin = 0;  // differs from the neighbours', so that copying theirs is noticed
};
using Allocations = std::map<const std::byte*, Allocation>;

std::byte* reserve(void* where, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (where ? MAP_FIXED : 0);
  void* start = mmap(where, bytes, PROT_NONE, flags, -1, 0);
  if (start == MAP_FAILED) throw RunError("simulator: cannot reserve {} bytes of addresses", bytes);
  return static_cast<std::byte*>(start);
}

struct Heap {
  std::byte* start = reserve(nullptr, address_space);
  std::byte* unused = start + 2 * trap_bytes + guard_bytes;
  int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);  // -1 without protection keys
  Allocations device;
  Allocations pinned;
};

Heap& heap() {
  static auto* const only = new Heap;
  return *only;
}

bool within(const Allocations& allocations, const void* start, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(start);
  auto found = allocations.upper_bound(first);
  if (found == allocations.begin()) return false;
  --found;
  const size_t offset = first - found->first;
  return offset <= found->second.bytes && bytes <= found->second.bytes - offset;
}

}  // namespace

void poison(void* start, size_t bytes, uint16_t bits) {
  std::fill_n(static_cast<uint16_t*>(start), bytes / 2, bits);
}

void* allocate(size_t bytes) {
  Counters& count = counters();
  if (bytes > static_cast<size_t>(settings().capacity - count.live_bytes - count.library_bytes))
    return nullptr;
  const int64_t padded = round_up(static_cast<int64_t>(bytes), alignment);
  const int64_t mapped = round_up(padded + alignment, getpagesize());
  std::byte* pages = heap().unused;
  if (pages + mapped + guard_bytes > heap().start + address_space ||
      pkey_mprotect(pages, mapped, PROT_READ | PROT_WRITE, heap().key) != 0) {
    return nullptr;
  }
  heap().unused += mapped + guard_bytes;
  madvise(pages, mapped, MADV_HUGEPAGE);  // poisoning is mostly page faults

  // The margins read as NaNs too.
  const auto margin = static_cast<uint8_t>(0xf1 + count.allocations++ % 14);
  std::byte* start = pages + mapped - padded;
  const Access access;
  poison(pages, mapped, 0x7f00 | margin);
  poison(start, bytes);
  heap().device[start] = {bytes, pages, pages + mapped, margin};
  count.live_bytes += static_cast<int64_t>(bytes);
  count.peak_bytes = std::max(count.peak_bytes, count.live_bytes);
  return start;
}

void release(void* start) {
  const auto node = heap().device.extract(static_cast<std::byte*>(start));
  if (!node) refuse(cudaErrorInvalidValue, "freed {}, which is no device allocation", start);
  const Allocation& freed = node.mapped();
  reserve(freed.pages, freed.pages_end - freed.pages);
  counters().live_bytes -= static_cast<int64_t>(freed.bytes);
}

void* allocate_pinned(size_t bytes) {
  void* start = std::aligned_alloc(alignment, round_up(static_cast<int64_t>(bytes), alignment));
  if (start == nullptr) return nullptr;
  heap().pinned[static_cast<std::byte*>(start)] = {.bytes = bytes};
  return start;
}

void release_pinned(void* start) {
  if (heap().pinned.erase(static_cast<std::byte*>(start)) == 0) {
    refuse(cudaErrorInvalidValue, "freed {}, which is no pinned allocation", start);
  }
  std::free(start);
}

void release_all() {
  while (!heap().device.empty()) release(const_cast<std::byte*>(heap().device.begin()->first));
  while (!heap().pinned.empty()) {
    release_pinned(const_cast<std::byte*>(heap().pinned.begin()->first));
  }
}

bool on_device(const void* start, size_t bytes) { return within(heap().device, start, bytes); }

bool pinned(const void* start, size_t bytes) { return within(heap().pinned, start, bytes); }

bool is_device_address(const void* address) {
  return address >= heap().start && address < heap().start + address_space;
}

uint64_t trapped(uint64_t word) {
  // Programs lie above 4 GiB, and sizes and counts below.
  if (word < trap_bytes || word >> 48 != 0) return word;
  auto* address = std::bit_cast<char*>(word);
  unsigned char resident = 0;
  const bool pageable = !is_device_address(address) && !pinned(address, 0) &&
                        mincore(address - word % getpagesize(), 1, &resident) == 0;
  const uint64_t trap = round_up(std::bit_cast<int64_t>(heap().start), trap_bytes);
  return pageable ? trap + word % trap_bytes : word;
}

bool is_trap(const void* address) {
  return address >= heap().start && address < heap().start + 2 * trap_bytes;
}

void check_margins() {
  for (const auto& [start, allocation] : heap().device) {
    const auto changed = [start = start, low = allocation.margin](int64_t from, int64_t to) {
      int differences = 0;
      for (int64_t at = from; at < to; ++at) {
        differences |= static_cast<int>(start[at]) ^ (at % 2 == 0 ? low : 0x7f);
      }
      return differences != 0;
    };
    const auto bytes = static_cast<int64_t>(allocation.bytes);
    const bool before = changed(-alignment, 0);
    if (before || changed(bytes, allocation.pages_end - start)) {
      refuse(cudaErrorIllegalAddress, "wrote {} an allocation of {} bytes",
             before ? "before the start of" : "past the end of", bytes);
    }
  }
}

Access::Access() : key_(heap().key) {
  if (key_ >= 0) pkey_set(key_, 0);
}

Access::~Access() {
  if (key_ >= 0) pkey_set(key_, PKEY_DISABLE_ACCESS);
}

bool Access::enforced() { return heap().key >= 0; }

}  // namespace lockstep::sim::memory
