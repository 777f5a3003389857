#include "core/cgroups.h"

#include <fstream>

namespace lockstep {

std::vector<Cgroup> cgroups_of(const std::string& controller, const std::filesystem::path& root) {
  std::vector<Cgroup> groups;
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, controllers, name; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, name);) {
    // Version 2 has one tree for all controllers, and lists none.
    const int version = controllers.empty() ? 2 : 1;
    if (version == 1 && (',' + controllers + ',').find(',' + controller + ',') == std::string::npos)
      continue;
    const std::filesystem::path mount = root / "sys/fs/cgroup" / (version == 1 ? controller : "");
    for (std::filesystem::path path = name;; path = path.parent_path()) {
      groups.push_back({path, mount / path.relative_path(), version});
      if (!path.has_relative_path()) break;
    }
  }
  return groups;
}

}  // namespace lockstep
