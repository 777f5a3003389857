#include "kernels/cpu/runtime/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <optional>
#include <string>

namespace lockstep::cpu {
namespace {

namespace fs = std::filesystem;

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* stat_prefix;
};
constexpr CgroupFiles version_1{"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                "memory.usage_in_bytes", "total_"};
constexpr CgroupFiles version_2{"sys/fs/cgroup", "memory.max", "memory.current", ""};

// The number after `key` in a file of words; without a key, the number that the file starts with.
std::optional<int64_t> read_number(const fs::path& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// A group's limit binds its descendants, so every level up to the root counts.
int64_t room_in_cgroup(const fs::path& root, const CgroupFiles& files, fs::path group) {
  int64_t room = std::numeric_limits<int64_t>::max();
  for (;; group = group.parent_path()) {
    const fs::path folder = root / files.mount / group;
    if (const auto limit = read_number(folder / files.limit)) {
      int64_t used = read_number(folder / files.usage).value_or(0);
      // Usage includes cached files, which the kernel gives up on demand.
      for (const std::string cache : {"active_file", "inactive_file"}) {
        used -= read_number(folder / "memory.stat", files.stat_prefix + cache).value_or(0);
      }
      room = std::min(room, *limit - std::max<int64_t>(used, 0));
    }
    if (group.empty()) return room;
  }
}

}  // namespace

int64_t available_memory(const fs::path& root) {
  const auto kibibytes = read_number(root / "proc/meminfo", "MemAvailable:");
  int64_t room = kibibytes ? *kibibytes * 1024 : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);

  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    if (!controllers.empty() && controllers.find("memory") == std::string::npos) continue;
    const CgroupFiles& files = controllers.empty() ? version_2 : version_1;
    room = std::min(room, room_in_cgroup(root, files, fs::path(group).relative_path()));
  }
  return std::max<int64_t>(room, 0);
}

// The C library maps large blocks afresh, and unlike a bare mmap it lets sanitizers guard them.
void* allocate_pages(int64_t bytes) {
  constexpr int64_t huge_page = 2 << 20;
  const bool large = bytes >= huge_page;
  void* memory = nullptr;
  if (posix_memalign(&memory, large ? huge_page : 256, std::max<int64_t>(bytes, 1)) != 0) {
    return nullptr;
  }
  if (large) madvise(memory, bytes, MADV_HUGEPAGE);  // a hint: small pages work too
  return memory;
}

}  // namespace lockstep::cpu
