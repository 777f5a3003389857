#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <span>

#include "formats/stored_tensor.h"

namespace lockstep {

inline constexpr const char* weights_file = "model.safetensors";
// What a model folder may keep its weights in, in the order that transformers tries.
inline constexpr std::array weights_files{weights_file, "model.safetensors.index.json",
                                          "pytorch_model.bin", "pytorch_model.bin.index.json"};
constexpr bool is_index(std::string_view file) { return file.ends_with(".index.json"); }

// Whether it has one of `weights_files`.
bool has_weights(const fs::path& folder);
// A file that looks like weights of any format, in the folder or one level down.
std::optional<fs::path> find_any_weights(const fs::path& folder);

// An index's file name for each tensor.
std::map<std::string, std::string> read_weight_map(const fs::path& index);

// Reads the tensors of safetensors and torch.save files piece by piece. Safe on any thread.
class WeightsReader {
 public:
  // A file of either kind, an index of such files, or a folder with one of `weights_files`. The
  // prefixes that data parallelism and torch.compile give all names are removed. Experts that
  // transformers 5 has stacked appear one by one, and bitsandbytes' weights as plain ones.
  explicit WeightsReader(fs::path path);

  const fs::path& path() const { return path_; }
  const StoredTensors& entries() const { return entries_; }
  bool contains(std::string_view name) const { return entries_.contains(name); }
  // A missing tensor is an InputError.
  const StoredTensor& at(std::string_view name) const;
  // Elements [first, first + to.size()) in row-major order, of an fp32, fp16 or bf16 tensor.
  void read(std::string_view name, int64_t first, std::span<float> to) const;
  // The same as NF4 would hold them. A tensor that is not whole blocks is an InputError.
  void read_rounded(std::string_view name, int64_t first, std::span<float> to) const;
  // A digest of both ends, which tells two trained models apart without reading them whole.
  uint64_t sample(std::string_view name) const;
  // Of all its values, whatever their type in the file.
  uint64_t digest(std::string_view name) const;
  bool are_equal(std::string_view one, std::string_view other) const;

 private:
  // Any piece of a transposed tensor is spread over all of it, so the last one stays in memory.
  struct Held {
    std::mutex mutex;
    const StoredTensor* tensor = nullptr;
    std::vector<float> values;
  };

  void gather(const StoredTensor& tensor, int64_t first, std::span<float> to) const;

  fs::path path_;
  StoredTensors entries_;
  std::unique_ptr<Held> held_ = std::make_unique<Held>();
};

}  // namespace lockstep
