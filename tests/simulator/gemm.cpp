#include "tests/simulator/gemm.h"

#include <algorithm>
#include <array>
#include <vector>

#include "tests/simulator/numbers.h"

namespace lockstep::sim {
namespace {

constexpr int64_t strip_rows = 64;
using Strip = std::array<float, strip_rows>;

float element(const Matrix& matrix, bool transposed, int64_t row, int64_t col) {
  if (transposed) std::swap(row, col);
  return load(matrix.data, col * matrix.leading + row, matrix.dtype);
}

Strip combine(const Strip* columns, const float* weights, int64_t count) {
  Strip sum{};
  for (int64_t k = 0; k < count; ++k) {
    for (int64_t i = 0; i < strip_rows; ++i) sum[i] += columns[k][i] * weights[k];
  }
  return sum;
}

}  // namespace

void run(const Gemm& gemm) {
  const Matrix& d = gemm.d;
  const int64_t depth = gemm.depth() - gemm.terms_lost;
  const int64_t split = depth / 2;
  const DType partial_type = gemm.rounds_partial_sums ? d.dtype : DType::f32;
  std::vector<float> b(d.cols * depth);
  for (int64_t col = 0; col < d.cols; ++col) {
    for (int64_t k = 0; k < depth; ++k)
      b[col * depth + k] = element(gemm.b, gemm.transpose_b, k, col);
  }
  std::vector<Strip> a(depth);
  for (int64_t top = 0; top < d.rows; top += strip_rows) {
    const int64_t rows = std::min(strip_rows, d.rows - top);
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t i = 0; i < rows; ++i) a[k][i] = element(gemm.a, gemm.transpose_a, top + i, k);
    }
    for (int64_t col = 0; col < d.cols; ++col) {
      const Strip first = combine(a.data(), &b[col * depth], split);
      const Strip second = combine(&a[split], &b[col * depth + split], depth - split);
      for (int64_t i = 0; i < rows; ++i) {
        float value = rounded(gemm.alpha * first[i], partial_type) + gemm.alpha * second[i];
        if (gemm.beta != 0) value += gemm.beta * element(gemm.c, false, top + i, col);
        if (gemm.bias != nullptr) value += load(gemm.bias, top + i, d.dtype);
        store(d.data, col * d.leading + top + i, d.dtype, value);
      }
    }
  }
}

}  // namespace lockstep::sim
