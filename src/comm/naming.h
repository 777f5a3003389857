#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/progress.h"

// How messages speak of ranks.
namespace lockstep {

std::string host_name();

std::string list_ranks(const std::vector<int>& rising);  // "0-2, 5"
std::string name_ranks(const std::vector<int>& rising);  // "rank 2", "ranks 0-2, 5"
// "rank 2 (node17, GPU 2)"
std::string name_rank(int rank, std::string_view host, std::string_view device);
// "step 431, backward of block 7"
std::string name_position(const progress::Snapshot& snapshot);
// Of this process: "rank 2 (node17, GPU 2) failed in step 431, backward of block 7"
std::string name_own_failure(int rank);

struct RanksWithValue {
  std::string value;
  std::vector<int> ranks;
};
// The ranks, sorted by the value that each holds. The commonest value comes first.
std::vector<RanksWithValue> ranks_by_value(const std::vector<std::string>& values);
// "0.001 on ranks 0-1, 3; 0.002 on rank 2"
std::string name_values(const std::vector<RanksWithValue>& by_value);

}  // namespace lockstep
