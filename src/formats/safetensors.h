#pragma once

#include <span>

#include "core/digest.h"
#include "core/dtype.h"
#include "formats/stored_tensor.h"

namespace lockstep {

// Reads and checks the header. For the values, see WeightsReader.
StoredTensors read_safetensors(const std::shared_ptr<const InputFile>& file);
// An entry of the header's __metadata__, or an empty text.
std::string safetensors_note(const InputFile& file, std::string_view key);

// Writes one file, atomically, as its tensors' values arrive. A finite value that would become
// infinite in `dtype` is an InputError.
class SafetensorsWriter {
 public:
  struct Declaration {
    std::string name;
    std::vector<int64_t> shape;
    std::string dtype;  // as in the file, for one that has its own and comes by append_bytes
  };

  SafetensorsWriter(const fs::path& path, std::span<const Declaration> tensors,
                    DType dtype = DType::f32, const std::map<std::string, std::string>& notes = {});
  // The next values, in the order of declaration and in pieces of any size.
  void append(std::span<const float> values);
  void append_bytes(const void* data, int64_t bytes);
  // Fails unless exactly the declared values were appended.
  void commit();
  void spare_cache() { file_.spare_cache(); }
  std::string checksum() const { return digest_.hex(); }  // of all the bytes so far

 private:
  void write(const void* data, int64_t bytes);

  fs::path path_;
  DType dtype_;
  AtomicFile file_;
  Digest digest_;
  int64_t bytes_left_ = 0;
};

}  // namespace lockstep
