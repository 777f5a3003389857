#pragma once

#include <cmath>
#include <cstddef>
#include <map>
#include <vector>

#include "core/tensor.h"

namespace lockstep::testing {

// The most that rounding to a type changes a number, as a share of its size.
double unit_roundoff(DType dtype);
double round_to(DType dtype, double value);

// The share of the terms' total size that a short fp32 computation may be off by.
inline constexpr double fp32_slack = 16 * 0x1p-24;

// One element of a tensor, in float64.
struct Cell {
  double value = 0;
  // Set by whoever writes it: how far off a back end may be before it rounds to the tensor's type.
  double slack = -1;

  bool written() const { return !(slack < 0); }
};

// A sum that also tracks the size of its terms, which is what rounding errors scale with.
struct Total {
  double value = 0;
  double size = 0;

  void add(double term) {
    value += term;
    size += std::abs(term);
  }
  void operator+=(const Total& other) {
    value += other.value;
    size += other.size;
  }
  Total operator*(double factor) const { return {value * factor, size * std::abs(factor)}; }
  Cell cell() const { return {value, fp32_slack * size}; }
};

struct Matrix {
  Cell* cells = nullptr;
  int64_t stride = 0;

  double operator()(int64_t row, int64_t col = 0) const { return at(row, col).value; }
  Cell& at(int64_t row, int64_t col = 0) const { return cells[row * stride + col]; }
};

// A float64 copy of some allocations, for the reference to work on. It never reads their memory.
class Mirror {
 public:
  std::vector<Cell>& add(const Tensor& allocation);
  // Any view into an allocation; an absent tensor gives a matrix that must not be read.
  Matrix operator[](const Tensor& view);

 private:
  std::map<const std::byte*, std::vector<Cell>> allocations_;
};

}  // namespace lockstep::testing
