#pragma once

#include <array>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace lockstep {

// A matrix in a Graph. The default one is absent, as an optional argument is.
struct Value {
  int id = -1;

  explicit operator bool() const { return id >= 0; }
  bool operator==(const Value&) const = default;
};

// The counts that differ between micro-batches. Memory is planned for their largest sizes.
enum class Extent {
  tokens,
  typed_tokens,  // all the tokens, or 0 when the data has no token types
  targets,       // rows that have a label
  boundaries,    // sequences + 1
  longest,       // tokens in the longest sequence

  // For a second stream of rows: a decoder's tokens, or a query for each target.
  queries,
  longest_query,       // the most of them in one example
  both_streams,        // tokens + queries
  distances,           // between two positions of a sequence, in either direction
  example_boundaries,  // examples + 1, where an example has several sequences
  longest_example,     // its tokens, in all of them

  // When generating.
  predictions,  // rows whose scores the host reads
  memory,       // the encoder's tokens, though only the first run feeds them
  context,      // the tokens so far, the new ones included
};

class Sizes {
 public:
  int64_t& operator[](Extent extent) { return sizes_[static_cast<size_t>(extent)]; }
  int64_t operator[](Extent extent) const { return sizes_[static_cast<size_t>(extent)]; }

 private:
  std::array<int64_t, static_cast<size_t>(Extent::context) + 1> sizes_{};
};

// A row count: a number, or one of the micro-batch's.
class Rows {
 public:
  Rows(int64_t count) : count_(count) {}
  Rows(Extent extent) : extent_(extent) {}
  int64_t in(const Sizes& sizes) const { return extent_ ? sizes[*extent_] : count_; }
  bool operator==(const Rows&) const = default;

 private:
  int64_t count_ = 0;
  std::optional<Extent> extent_;
};

enum class Storage {
  arena,    // each write gets memory that lasts until its last reader
  lasting,  // has memory of its own
  input,    // lasting, and filled from the micro-batch's column of the same name
  view,     // a part of another value
};

// What the memory plan counts a value under.
enum class Role { activations, weights, gradients, optimizer, communication };

struct ValueInfo {
  std::string name;
  DType dtype = DType::f32;
  Rows rows = 1;
  int64_t cols = 0;
  Storage storage = Storage::arena;
  Role role = Role::activations;
  Value base;          // of a view
  int64_t offset = 0;  // elements into the base
};

// A new model's weights are normal, with this mean and deviation.
struct Init {
  float mean = 0;
  float deviation = 0;
};

// One tensor of a model's files.
struct Parameter {
  std::string name;            // as transformers has it
  std::vector<int64_t> shape;  // in files; in memory, zeros may follow
  Init init;
  int block = 0;
  Value value;
  Value gradient;
  bool flat = false;     // a bias or a norm's weight, whatever its shape; it does not decay
  Value whole;           // what Graph::join made it a part of, if anything
  bool follows = false;  // a part but not the first, so no gap may come before it

  int64_t count() const { return std::reduce(shape.begin(), shape.end(), 1L, std::multiplies{}); }
  bool is_matrix() const { return !flat; }
};

}  // namespace lockstep
