#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kernels/device.h"

namespace lockstep {

// One value of any type, in the host's memory.
double read_element(const std::byte* from, DType dtype);
void write_element(double value, DType dtype, std::byte* to);

// Makes and owns the tensors of a kernel that is checked or timed. The same calls give the same
// values, on every run and device.
class Operands {
 public:
  // `purpose` names the memory in the error if there is not enough.
  Operands(Device& device, std::string purpose) : device_(device), purpose_(std::move(purpose)) {}
  Device& device() const { return device_; }

  Tensor allocate(DType dtype, int64_t rows, int64_t cols);  // with undefined contents
  Tensor zeros(DType dtype, int64_t rows, int64_t cols);
  // Uniform in [low, high). The values repeat after a million, so that a large one is quick.
  Tensor random(DType dtype, int64_t rows, int64_t cols, float low = -1, float high = 1);
  Tensor column(const std::vector<int32_t>& values);
  // Inactive at a rate of 0.
  kernels::DropoutMask mask(float rate, int64_t rows);

  // Uniform in [low, high).
  double draw_real(float low, float high);
  std::vector<double> draw_reals(int64_t count, float low, float high);
  std::vector<int32_t> draw_integers(int64_t count, int64_t low, int64_t high);

  // Both take contiguous tensors.
  void write(const Tensor& tensor, std::span<const double> values) const;
  std::vector<double> read(const Tensor& tensor) const;

  // Prepares it first.
  void run(const kernels::Kernel& kernel) const;

 private:
  Device& device_;
  std::string purpose_;
  std::vector<Buffer> buffers_;
  uint64_t draws_ = 0;
};

}  // namespace lockstep
