#include "kernels/cuda/self_check/trial.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "core/random.h"

namespace lockstep::cuda {
namespace {

// Relative to an element's size plus its tensor's typical size. Twins round in different places,
// while a fault, such as a misplaced fragment, is as large as the values themselves.
double tolerance_of(DType dtype) {
  if (dtype == DType::bf16) return 0x1p-4;
  return dtype == DType::f16 ? 0x1p-7 : 0x1p-13;
}

// Without the log_sum_exp of queries that see no key.
double root_mean_square(const std::vector<float>& values) {
  double squares = 0;
  for (const double value : values) squares += std::isinf(value) ? 0 : value * value;
  return std::sqrt(squares / static_cast<double>(values.size()));
}

double mean_magnitude(const std::vector<float>& values) {
  double sum = 0;
  for (const double value : values) sum += std::abs(value);
  return sum / static_cast<double>(values.size());
}

std::vector<float> download_floats(Device& device, const Tensor& tensor) {
  std::vector<double> stored(ceil_div(tensor.bytes(), sizeof(double)));
  device.download(tensor, stored.data());
  if (tensor.dtype == DType::f64) return {stored.begin(), stored.end()};
  std::vector<float> values(tensor.count());
  widen(stored.data(), tensor.dtype, values.data(), tensor.count());
  return values;
}

}  // namespace

std::vector<std::byte> Trial::draw_values(DType dtype, int64_t count, float low, float high) {
  std::vector<std::byte> stored(count * size_of(dtype));
  std::vector<double> values(count);
  for (double& value : values) value = low + (high - low) * to_unit(draw(0, draws_++));
  if (dtype == DType::f64) {
    std::memcpy(stored.data(), values.data(), stored.size());
  } else {
    const std::vector<float> floats(values.begin(), values.end());
    narrow(floats.data(), stored.data(), dtype, count);
  }
  return stored;
}

std::vector<int32_t> Trial::draw_integers(int64_t count, int32_t low, int32_t high) {
  std::vector<int32_t> values(count);
  for (int32_t& value : values)
    value = low + static_cast<int32_t>(draw(0, draws_++) % (high - low));
  return values;
}

Tensor Trial::place(DType dtype, int64_t rows, int64_t cols, const void* values) {
  buffers_.push_back(device_.allocate(rows * cols * size_of(dtype), "a self-check"));
  const Tensor tensor{buffers_.back().get(), dtype, rows, cols};
  device_.upload(values, tensor);
  return tensor;
}

Tensor Trial::input(DType dtype, int64_t rows, int64_t cols, float low, float high) {
  return place(dtype, rows, cols, draw_values(dtype, rows * cols, low, high).data());
}

Tensor Trial::output(const char* name, DType dtype, int64_t rows, int64_t cols, float low,
                     float high) {
  std::vector<std::byte> initial = draw_values(dtype, rows * cols, low, high);
  const Tensor tensor = place(dtype, rows, cols, initial.data());
  outputs_.push_back({name, tensor, std::move(initial)});
  return tensor;
}

Tensor Trial::peaked_output(const char* name, DType dtype, int64_t rows, int64_t cols, float low,
                            float high) {
  const Tensor tensor = output(name, dtype, rows, cols, low, high);
  outputs_.back().peaked = true;
  return tensor;
}

Tensor Trial::integers(const std::vector<int32_t>& values) {
  return place(DType::i32, std::ssize(values), 1, values.data());
}

kernels::DropoutMask Trial::mask(const kernels::DropoutMask& like, int64_t rows, float rate) {
  if (!like.active()) return {};
  return {.rate = rate, .site = 3, .row_keys = integers(draw_integers(rows, 0, 1 << 30))};
}

std::vector<std::vector<float>> Trial::results(const kernels::Kernel& kernel, bool plain) {
  for (const Output& output : outputs_) device_.upload(output.initial.data(), output.tensor);
  run_(kernel, plain);
  std::vector<std::vector<float>> values;
  values.reserve(outputs_.size());
  for (const Output& output : outputs_) values.push_back(download_floats(device_, output.tensor));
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
