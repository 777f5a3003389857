#pragma once

#include <limits>

#include "tests/kernels/reference.h"

// What the reference's files share.
namespace lockstep::testing::reference {

using namespace kernels;

inline constexpr double infinity = std::numeric_limits<double>::infinity();

// Sets every element of a tensor to cell_at(row, col).
template <class CellAt>
void fill(const Tensor& tensor, Mirror& m, const CellAt& cell_at) {
  const Matrix out = m[tensor];
  for (int64_t row = 0; row < tensor.rows; ++row) {
    for (int64_t col = 0; col < tensor.cols; ++col) out.at(row, col) = cell_at(row, col);
  }
}

inline Total starting_from(const Matrix& old, bool accumulate, int64_t row, int64_t col) {
  Total total;
  if (accumulate) total.add(old(row, col));
  return total;
}

// A parameter's gradient, if it is wanted: the sum over the rows of term_at(row, col), a Total.
template <class TermAt>
void sum_rows(const Gradient& gradient, int64_t rows, Mirror& m, const TermAt& term_at) {
  const Matrix old = m[gradient.tensor];
  fill(gradient.tensor, m, [&](int64_t, int64_t j) {
    Total total = starting_from(old, gradient.accumulate, 0, j);
    for (int64_t i = 0; i < rows; ++i) total += term_at(i, j);
    return total.cell();
  });
}

inline Total one_term(double value) { return {value, std::abs(value)}; }

void compute(const Dropout& k, Mirror& m);
void compute(const Norm& k, Mirror& m);
void compute(const NormBackward& k, Mirror& m);
void compute(const Activation& k, Mirror& m);
void compute(const ActivationBackward& k, Mirror& m);

void compute(const Sinusoids& k, Mirror& m);
void compute(const Rotary& k, Mirror& m);
void compute(const RotaryBackward& b, Mirror& m);
void compute(const AddBias& k, Mirror& m);
void compute(const RelativeBias& k, Mirror& m);
void compute(const RelativeBiasBackward& b, Mirror& m);

void compute(const CausalConvolution& k, Mirror& m);
void compute(const CausalConvolutionBackward& b, Mirror& m);
void compute(const DeltaRule& k, Mirror& m);
void compute(const DeltaRuleBackward& b, Mirror& m);

void compute(const Route& k, Mirror& m);
void compute(const RouteBackward& b, Mirror& m);
void compute(const SortByExpert& k, Mirror& m);
void compute(const Combine& k, Mirror& m);
void compute(const CombineBackward& b, Mirror& m);

void compute(const Affine& k, Mirror& m);
void compute(const Dequantize& k, Mirror& m);
void compute(const Sum& k, Mirror& m);
void compute(const Accumulate& k, Mirror& m);
void compute(const ExactSquares& k, Mirror& m);
void compute(const AdamW& k, Mirror& m);
void compute(const MuonMomentum& k, Mirror& m);
void compute(const Normalize& k, Mirror& m);
void compute(const MuonStep& k, Mirror& m);

}  // namespace lockstep::testing::reference
