#pragma once

#include <bit>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/extent.h"

namespace lockstep {

// One micro-batch on the host: its sizes, and a column for each of the graph's inputs.
struct Feed {
  Sizes sizes;
  std::map<std::string, std::vector<int32_t>> columns;

  void add_real(const std::string& name, float value) {
    columns[name].push_back(std::bit_cast<int32_t>(value));
  }
  // One that is not there is empty.
  std::span<const int32_t> column(const std::string& name) const {
    const auto found = columns.find(name);
    return found == columns.end() ? std::span<const int32_t>() : found->second;
  }
};

}  // namespace lockstep
