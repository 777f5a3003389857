#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/kernels.h"

// How kernels cut up their work where that decides their workspace. Nothing here depends on the
// card, so neither do the plan and the order of sums.
namespace lockstep::cuda {

// What cuBLASLt's manual recommends for Hopper and later; older cards need less.
inline constexpr int64_t matmul_workspace_bytes = int64_t{32} << 20;

// ColumnSum adds slices of rows first, to fp32 [slices, width]. A single slice needs no workspace.
constexpr int64_t column_sum_slices(int64_t rows) {
  return std::clamp<int64_t>(ceil_div(rows, 256), 1, 128);
}

// The backward kernels that sum parameters' gradients cut the rows into slices, each of which
// leaves a row of partial sums for each gradient.
constexpr int64_t norm_backward_blocks(int64_t rows) {
  return std::min<int64_t>(ceil_div(rows, 8), 1024);
}
constexpr int64_t rotary_blocks(int64_t rows) { return std::min<int64_t>(ceil_div(rows, 4), 2048); }
constexpr int64_t activation_slices(int64_t rows) {
  return std::min<int64_t>(ceil_div(rows, 32), 512);
}

constexpr int64_t convolution_slices(int64_t rows) {
  return std::min<int64_t>(ceil_div(rows, 64), 128);
}

// EmbeddingBackward cuts the sorted rows into segments, which each may leave one fp32 row.
inline constexpr int embedding_segment = 32;

// Normalize shares each row among blocks, and each leaves one double.
constexpr int64_t normalize_blocks(int64_t cols) {
  const int64_t blocks = ceil_div(cols, 16384);
  return blocks < 256 ? blocks : 256;
}

// Sum and ExactSquares leave one and two doubles for each block.
inline constexpr int64_t most_sum_blocks = 1024;

// What attention's backward pass works out once for each query and head.
struct alignas(16) QueryRecord {
  float log2_sum;  // log_sum_exp in base 2; 0 if the query sees no key
  float delta;     // grad_out . out
  uint32_t dropout_stream;
  uint32_t unused;
};

// Each has scratch of its own, and takes one task after another.
inline int64_t delta_blocks(int64_t tasks) { return std::min<int64_t>(tasks, 256); }

// What the delta rule's sweeps leave for each other, going back: this many rows of so many floats
// for each token and head, and then a float for each chunk, head and warp.
inline constexpr int sweep_sheets = 5, sweep_size = 128, sweep_warps = 8;

inline bool suits_sweeps(const kernels::DeltaRule& rule) {
  return rule.qkv.dtype != DType::f32 && rule.key_size <= sweep_size &&
         rule.value_size() <= sweep_size && rule.value_size() % 4 == 0;
}

}  // namespace lockstep::cuda
