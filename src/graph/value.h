#pragma once

#include <string>

#include "core/dtype.h"
#include "graph/extent.h"

namespace lockstep {

// A matrix in a Graph. The default one is absent, as an optional argument is.
struct Value {
  int id = -1;

  explicit operator bool() const { return id >= 0; }
  bool operator==(const Value&) const = default;
};

enum class Storage {
  arena,    // each write gets memory that lasts until its last reader
  lasting,  // has memory of its own
  input,    // lasting, and filled from the micro-batch's column of the same name
  view,     // a part of another value
  // It lasts in the host's memory, and is in the arena from a transfer to its last reader.
  offloaded,
};

// What the memory plan counts a value under.
enum class Role { activations, weights, gradients, optimizer, communication };

// What a tensor rank has of a value's columns.
enum class ColumnLayout {
  whole,
  split,    // its own, of equal parts
  partial,  // all, but only one term of their sum
};

struct ValueInfo {
  std::string name;
  DType dtype = DType::f32;
  Rows rows = 1;
  int64_t cols = 0;
  Storage storage = Storage::arena;
  Role role = Role::activations;
  Value base;          // of a view
  int64_t offset = 0;  // elements into the base
  ColumnLayout columns = ColumnLayout::whole;
  Value home;  // of a window: the offloaded value whose memory on the host it stands for
  int64_t offset_at_home = 0;

  bool visits_arena() const { return storage == Storage::arena || storage == Storage::offloaded; }
};

}  // namespace lockstep
