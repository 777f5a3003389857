#pragma once

#include <map>
#include <memory>

#include "comm/agreement.h"
#include "io/safetensors.h"
#include "io/weights.h"
#include "train/run_state.h"

// The checkpoint format; docs/checkpoints.md describes it. Tensors are stored as flat pieces of
// whole parameters, so nothing in it depends on rank count, sharding, precision or back end.
namespace lockstep {

inline constexpr int checkpoint_version = 1;
inline constexpr const char* manifest_file = "checkpoint.json";

// "rank-00002.safetensors"
std::string rank_file(int rank);

struct Manifest {
  struct Piece {
    int rank;
    int64_t first;
    int64_t count;
  };
  struct Entry {
    std::string name;
    std::vector<int64_t> shape;
    std::vector<Piece> pieces;  // in order, covering it
  };

  RunState state;
  std::vector<Fact> definition;  // what a resume must not change
  std::vector<Entry> parameters;
  std::map<std::string, std::string> checksums;  // of every other file

  void save(const fs::path& folder) const;
};

// A checkpoint of a later release. Unlike a damaged one, it must not be passed over.
struct NewerFormat : InputError {
  using InputError::InputError;
};

std::string checksum_of(const fs::path& file);

// Reads one. Damage is an InputError that names the file.
class Checkpoint {
 public:
  // Reads and checks the manifest alone.
  explicit Checkpoint(fs::path folder);

  const fs::path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }
  // Checks every `parts`-th file, starting at number `part`.
  void verify(int part = 0, int parts = 1) const;
  // `kind` is weights, first_moment or second_moment.
  void read(const std::string& kind, const std::string& parameter, int64_t first,
            std::span<float> to);

 private:
  const WeightsReader& open(int rank);

  fs::path folder_;
  Manifest manifest_;
  std::map<int, WeightsReader> open_files_;
};

// Removes what a failed write left, since the disk may be full. It never throws.
void discard(const fs::path& aside);

// As a Hugging Face folder, which replaces `to`.
void export_model(Checkpoint& checkpoint, const fs::path& to);

}  // namespace lockstep
