#pragma once

#include <cuda.h>

#include "core/tensor.h"

namespace lockstep::cuda {

// The columns of a panel: a row of 128 bytes, which is what the tensor cores read.
inline constexpr int panel_cols = 64;

inline constexpr int far_row = 1 << 30;

// Describes a 16-bit matrix to Hopper's copy engine, as heads of `head_size` columns, for copies of
// `box_rows` rows of a panel. Each head's rows start on 16 bytes.
//
// A copy must end at its sequence's last row, not the matrix's. So the map has the coordinates
// (column, a, b, head, c), for the row a + b - c, and `a` ends at far_row. The n rows from `first`
// are at a = far_row - n, b = first + n and c = far_row; the box's rest is out of bounds, and
// becomes zeros. Beginning the map before the matrix would be simpler, but faults: the engine
// touches a map's first address for what is out of bounds.
CUtensorMap row_map(const Tensor& matrix, int64_t head_size, int box_rows);

}  // namespace lockstep::cuda
