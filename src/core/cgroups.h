#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep {

struct Cgroup {
  std::string name;  // "/job/step"
  std::filesystem::path folder;
  int version;
};

// This process's control groups for "cpu" or "memory", each followed by its ancestors, whose limits
// bind it too. `root` stands for "/".
std::vector<Cgroup> cgroups_of(const std::string& controller, const std::filesystem::path& root);

}  // namespace lockstep
