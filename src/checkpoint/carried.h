#pragma once

#include "formats/safetensors.h"
#include "formats/weights.h"

namespace lockstep {

// Those of a model's tensors for which is_carried holds, on their way into another file. They keep
// their types and bytes. Only one that is packed or transposed where it lies becomes plain fp32.
class CarriedTensors {
 public:
  // The files stay open, so they may go meanwhile.
  explicit CarriedTensors(const fs::path& weights);

  // The widest types first, so that all are aligned.
  const std::vector<SafetensorsWriter::Declaration>& declarations() const { return declarations_; }
  void append(const SafetensorsWriter::Declaration& tensor, SafetensorsWriter& writer) const;
  void save(const fs::path& file) const;

 private:
  WeightsReader source_;
  std::vector<SafetensorsWriter::Declaration> declarations_;
};

}  // namespace lockstep
