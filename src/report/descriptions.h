#pragma once

#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "files/files.h"

// What `lockstep inspect` prints.
namespace lockstep::report {

struct ShardView {
  std::string tokenizer;  // for load_tokenizer; by default the one beside prepared shards
  int64_t examples = 3;   // to show, evenly spread
  bool in_colour = false;
};
// Reads every row.
std::string describe_shards(const std::vector<fs::path>& files, const ShardView& view);

std::string describe_checkpoint(const Checkpoint& checkpoint);
// A model or adapter folder, or one file of weights.
std::string describe_model(const fs::path& path);
bool is_model_folder(const fs::path& folder);

}  // namespace lockstep::report
