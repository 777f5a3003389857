#pragma once

#include <functional>

#include "checkpoint/checkpoint.h"

// An export's folder, which its user may add to. Its training.json says which checkpoint it is of,
// and which of the files are ours.
namespace lockstep {

inline constexpr const char* training_file = "training.json";

struct ExportFolder {
  fs::path path;
  std::string dtype;
  std::function<void(const fs::path& empty_folder)> write;
};

// Writes those that are not of this checkpoint yet, and carries the user's files over. At any
// moment, those that exist are whole and of one step. Returns whether it wrote any.
bool replace_exports(const Checkpoint& checkpoint, std::vector<ExportFolder> folders);
// Lists all that is in `folder` as ours.
void write_training_file(const Checkpoint& checkpoint, const fs::path& folder,
                         const std::string& dtype);

// Whether it was made from these very weights, in that type, and still has all its files.
bool is_export_of(const Checkpoint& checkpoint, const fs::path& folder,
                  const std::string& dtype = "fp32");
// The first release's exports do not say.
std::optional<int64_t> exported_step(const fs::path& folder);

}  // namespace lockstep
