#include "kernels/cuda/self_check/trial.h"

#include <fmt/format.h>

#include <cmath>

namespace lockstep::cuda {
namespace {

// Relative to an element's size plus its tensor's typical size. Twins round in different places,
// while a fault, such as a misplaced fragment, is as large as the values themselves.
double tolerance_of(DType dtype) {
  if (dtype == DType::bf16) return 0x1p-4;
  return dtype == DType::f16 ? 0x1p-7 : 0x1p-13;
}

// Without the log_sum_exp of queries that see no key.
double root_mean_square(const std::vector<double>& values) {
  double squares = 0;
  for (const double value : values) squares += std::isinf(value) ? 0 : value * value;
  return std::sqrt(squares / static_cast<double>(values.size()));
}

double mean_magnitude(const std::vector<double>& values) {
  double sum = 0;
  for (const double value : values) sum += std::abs(value);
  return sum / static_cast<double>(values.size());
}

}  // namespace

Tensor Trial::output(const char* name, DType dtype, int64_t rows, int64_t cols, float low,
                     float high) {
  const Tensor tensor = allocate(dtype, rows, cols);
  outputs_.push_back({name, tensor, draw_reals(tensor.count(), low, high)});
  write(tensor, outputs_.back().initial);
  return tensor;
}

Tensor Trial::peaked_output(const char* name, DType dtype, int64_t rows, int64_t cols, float low,
                            float high) {
  const Tensor tensor = output(name, dtype, rows, cols, low, high);
  outputs_.back().peaked = true;
  return tensor;
}

std::vector<std::vector<double>> Trial::results(const kernels::Kernel& kernel, bool plain) {
  for (const Output& output : outputs_) write(output.tensor, output.initial);
  run_(kernel, plain);
  std::vector<std::vector<double>> values;
  values.reserve(outputs_.size());
  for (const Output& output : outputs_) values.push_back(read(output.tensor));
  return values;
}

std::string Trial::compare(const kernels::Kernel& kernel) {
  const auto plain = results(kernel, true);
  const auto fast = results(kernel, false);
  for (size_t o = 0; o < outputs_.size(); ++o) {
    const double tolerance = tolerance_of(outputs_[o].tensor.dtype);
    const double typical =
        outputs_[o].peaked ? mean_magnitude(plain[o]) : root_mean_square(plain[o]);
    for (int64_t i = 0; i < std::ssize(plain[o]); ++i) {
      const double allowed = tolerance * (std::abs(plain[o][i]) + typical);
      if (fast[o][i] == plain[o][i] || std::abs(fast[o][i] - plain[o][i]) < allowed) continue;
      const int64_t cols = outputs_[o].tensor.cols;
      return fmt::format("{}[{}, {}] is {:.5g}, but the plain kernel gives {:.5g}",
                         outputs_[o].name, i / cols, i % cols, fast[o][i], plain[o][i]);
    }
  }
  return {};
}

}  // namespace lockstep::cuda
