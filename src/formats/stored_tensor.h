#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "files/files.h"

namespace lockstep {

struct Packing;

// Where a tensor's values lie. Its reader has checked that all of them are in the file.
struct StoredTensor {
  std::string dtype;  // as safetensors spells it: F32, F16, BF16, BOOL, ...
  std::vector<int64_t> shape;
  int64_t count = 0;
  std::shared_ptr<const InputFile> file;
  int64_t offset = 0;            // of the first byte in the file
  std::vector<int64_t> strides;  // in elements; empty if they follow each other  in row-major order
  std::shared_ptr<const Packing> packing;  // if bitsandbytes has quantised it
};
using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

// 0 for a type that is unknown here.
constexpr int64_t element_bytes(std::string_view dtype) {
  if (dtype == "BOOL" || dtype == "U8" || dtype == "I8" || dtype.starts_with("F8_")) return 1;
  if (dtype == "F16" || dtype == "BF16" || dtype == "U16" || dtype == "I16") return 2;
  if (dtype == "F32" || dtype == "U32" || dtype == "I32") return 4;
  return dtype == "F64" || dtype == "U64" || dtype == "I64" ? 8 : 0;
}

}  // namespace lockstep
