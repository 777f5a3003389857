#pragma once

#include <numeric>
#include <vector>

#include "graph/value.h"

namespace lockstep {

// A new model's weights are normal, with this mean and deviation.
struct Init {
  float mean = 0;
  float deviation = 0;
};

// What a parameter is to its module. A bare one is a module to itself, as XLNet's projections are.
enum class ParameterKind { weight, bias, lora_a, lora_b, bare };

// Follows the module's name in PyTorch's and PEFT's files.
constexpr std::string_view suffix_of(ParameterKind kind) {
  switch (kind) {
    case ParameterKind::weight: return ".weight";
    case ParameterKind::bias: return ".bias";
    case ParameterKind::lora_a: return ".lora_A.weight";
    case ParameterKind::lora_b: return ".lora_B.weight";
    case ParameterKind::bare: break;
  }
  return "";
}

// One tensor of a model's files.
struct Parameter {
  std::string name;  // as transformers has it
  std::string module;
  ParameterKind kind = ParameterKind::bare;
  std::vector<int64_t> shape;  // in files; in memory, zeros may follow
  Init init;
  int block = 0;
  Value value;
  Value gradient;
  bool flat = false;     // a bias or a norm's weight, whatever its shape; it does not decay
  Value whole;           // what Graph::join made it a part of, if anything
  bool follows = false;  // a part but not the first, so no gap may come before it

  int64_t count() const { return std::reduce(shape.begin(), shape.end(), 1L, std::multiplies{}); }
  bool is_adapter() const { return kind == ParameterKind::lora_a || kind == ParameterKind::lora_b; }
};

}  // namespace lockstep
