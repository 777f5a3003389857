#pragma once

#include <numeric>
#include <vector>

#include "core/box.h"
#include "graph/value.h"

namespace lockstep {

// A new model's weights are normal, with this mean and deviation.
struct Init {
  float mean = 0;
  float deviation = 0;
  bool is_sinusoidal = false;  // a table of positions, which then has nothing random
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

// How the tensor ranks divide a parameter: each of a dimension's `segments` into even `parts`.
// With fewer parts than ranks, neighbouring ranks hold copies.
struct Sharding {
  int dim = 0;
  int segments = 1;
  int parts = 1;
};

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
  Sharding shard;
  int part = 0;            // this rank's
  bool is_hidden = false;  // the matrix of a linear layer or an expert in a block
  bool is_expert = false;
  bool is_elsewhere = false;  // another expert rank has it

  int64_t count() const { return std::reduce(shape.begin(), shape.end(), 1L, std::multiplies{}); }
  // Of each segment, along the shard's dimension.
  Range range_of(int which) const {
    const int64_t length = shape[shard.dim] / shard.segments, first = length * which / shard.parts;
    return {first, length * (which + 1) / shard.parts - first};
  }
  Box box_of(int which) const {
    if (shard.parts == 1) return Box::whole(count());
    const auto dim = shape.begin() + shard.dim;
    const int64_t inner = std::reduce(dim + 1, shape.end(), 1L, std::multiplies{});
    const int64_t stride = *dim / shard.segments * inner;
    const Range own = range_of(which);
    return {own.first * inner, own.count * inner, stride, count() / stride};
  }
  Box box() const { return box_of(part); }
  bool is_adapter() const { return kind == ParameterKind::lora_a || kind == ParameterKind::lora_b; }
};

}  // namespace lockstep
