#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>

#include "checkpoint/run_state.h"
#include "comm/agreement.h"
#include "formats/safetensors.h"
#include "formats/weights.h"

// The checkpoint format; docs/checkpoints.md describes it. Tensors are stored as pieces that say
// where in the whole parameter they lie, so any mesh can read them, whatever its precision or back
// end.
namespace lockstep {

inline constexpr int checkpoint_version = 3;  // 2 is the same without boxes, and 1 without LoRA
inline constexpr const char* manifest_file = "checkpoint.json";

// The base model's tensors that Lockstep does not run, if it has any: see is_carried.
inline constexpr const char* carried_file = "carried.safetensors";

// "rank-00002.safetensors"
std::string rank_file(int rank);

struct Manifest {
  struct Piece {
    int rank;
    int64_t first;
    int64_t count;
    // Of the shard whose elements those count. Without one, they count the whole's.
    std::optional<std::array<int64_t, 3>> box;  // start, run and stride
  };
  struct Entry {
    std::string name;
    std::vector<int64_t> shape;
    std::vector<Piece> pieces;  // covering it once; none if it stays in the base model's files

    int64_t count() const;
  };
  // Of a frozen parameter in the base model's files. A new model's has no tensor.
  struct Origin {
    std::string tensor;
    uint64_t digest;  // of its values
  };
  struct Adaptation {
    std::string base;        // its folder or hub name
    std::string base_files;  // where its weights were then
    int64_t rank;
    double alpha;
    double dropout;
    bool in_by_out;  // how the adapted weights are stored
    std::map<std::string, Origin> frozen;
    std::set<std::string> quantized;  // those of them that the run rounded to NF4
  };

  RunState state;
  std::vector<Fact> definition;  // what a resume must not change
  std::vector<Entry> parameters;
  std::map<std::string, std::string> checksums;  // of every other file
  std::optional<Adaptation> lora;
  // The first release recorded neither.
  std::string deck;                  // as YAML
  std::string directory;             // where its relative paths start
  int version = checkpoint_version;  // of the file that it was read from

  // Null if there is none.
  const Entry* find(const std::string& parameter) const;
  std::optional<std::string> fact(const std::string& name) const;
  bool is_first_edition() const { return fact("edition").value_or("1") == "1"; }
  void save(const fs::path& folder) const;
};

// A checkpoint of a later release. Unlike a damaged one, it must not be passed over.
struct NewerFormat : InputError {
  using InputError::InputError;
};

bool is_checkpoint(const fs::path& folder);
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
  // Checks that these files hold the frozen weights, and reads them there from now on.
  void use_base(const fs::path& files);
  // `kind` is weights, first_moment or second_moment.
  void read(const std::string& kind, const std::string& parameter, int64_t first,
            std::span<float> to);

 private:
  const WeightsReader& open(int rank);
  void read_frozen(const std::string& parameter, int64_t first, std::span<float> to);

  fs::path folder_;
  Manifest manifest_;
  std::map<int, WeightsReader> open_files_;
  std::optional<WeightsReader> base_;
};

// Removes what a failed write left, since the disk may be full. It never throws.
void discard(const fs::path& aside);

}  // namespace lockstep
