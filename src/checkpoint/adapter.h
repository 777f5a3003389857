#pragma once

#include <functional>
#include <set>

#include "checkpoint/adapter_config.h"
#include "formats/weights.h"
#include "models/model.h"

namespace lockstep {

// Gives a tensor's elements from `first` on, in row-major order.
using Elements = std::function<void(int64_t first, std::span<float> to)>;

// In the metadata of an adapter's tensors: the base model's that its run rounded to NF4, with
// spaces between. PEFT warns of a key in its config that it does not know.
inline constexpr const char* rounded_note = "base_rounded_to_nf4";
// What the parameters of a multimodal model's language model start with.
inline constexpr std::string_view language_model_prefix = "model.language_model.";

// A PEFT folder of LoRA, as the changes that it makes to its base model's tensors.
class Adapter {
 public:
  // Each member names a tensor of the adapter's file, or is empty.
  struct Change {
    std::string module;
    std::string whole;  // takes the place of the base model's
    std::string a, b;
    std::string magnitude;  // DoRA's
    std::string rows;       // take the place of some tokens' rows
    double scale = 0;

    bool is_plain_lora() const { return whole.empty() && magnitude.empty() && rows.empty(); }
  };

  // adapter_model.safetensors or adapter_model.bin, if the folder has one.
  static std::optional<fs::path> weights_in(const fs::path& folder);
  Adapter(const fs::path& folder, bool has_multimodal_base);

  const WeightsReader& file() const { return file_; }
  // By the names of the base model's tensors.
  const std::map<std::string, Change>& changes() const { return changes_; }
  // To the first of these names that has one, or null.
  const Change* find(const std::vector<std::string>& names) const;
  // Whether it was trained on that parameter in NF4.
  bool rounds(const std::string& parameter) const { return rounded_.contains(parameter); }
  // The number of tokens, if it brings an embedding of its own.
  std::optional<int64_t> vocabulary(const WordTables& tables) const;
  // Whether the modules that share the embedding differ once it is applied. If the model cannot be
  // so, that is an InputError.
  bool unties(const WordTables& tables) const;

  // `in_by_out` says that the weight is stored transposed.
  void check_shapes(const Change& change, const std::vector<int64_t>& shape, bool in_by_out) const;
  // A weight with its factors and rows applied. The result holds both factors.
  Elements merged(const Change& change, Elements start, const std::vector<int64_t>& shape,
                  bool in_by_out) const;
  std::vector<float> values(const std::string& tensor) const;

 private:
  void sort_tensors();
  void pair_factors();
  void name_as_multimodal();
  const Change* of_module(const std::string& module) const;
  Elements with_magnitudes(const Change& change, Elements direction, int64_t rows, int64_t cols,
                           bool transposed) const;

  AdapterConfig config_;
  WeightsReader file_;
  std::map<std::string, Change> changes_;
  std::set<std::string> rounded_;
};

}  // namespace lockstep
