#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace lockstep::sim {

// A column-major matrix, as cuBLAS describes one.
struct Matrix {
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t leading = 0;
  void* data = nullptr;
  int32_t batch = 1;
  int64_t batch_offset = 0;

  int64_t bytes() const {
    return ((batch - 1) * batch_offset + (cols - 1) * leading + rows) * size_of(dtype);
  }
};

// d = alpha * op(a) * op(b) + beta * c + bias, in fp32. c is unread when beta is 0.
struct Gemm {
  Matrix a, b, c, d;
  bool transpose_a = false;
  bool transpose_b = false;
  float alpha = 1;
  float beta = 0;
  const void* bias = nullptr;
  bool rounds_partial_sums = false;  // as a split-K reduction in d's type does
  int64_t terms_lost = 0;            // at the depth's end

  int64_t depth() const { return transpose_a ? a.rows : a.cols; }
};

void run(const Gemm& gemm);

}  // namespace lockstep::sim
