#include "kernels/operands.h"

#include <algorithm>
#include <cstring>

#include "core/random.h"

namespace lockstep {
namespace {

constexpr int64_t random_period = 1 << 20;

template <class T>
T load_bits(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

std::vector<std::byte> stored_as(DType dtype, std::span<const double> values) {
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  for (size_t i = 0; i < values.size(); ++i) {
    write_element(values[i], dtype, &bytes[i * size_of(dtype)]);
  }
  return bytes;
}

}  // namespace

double read_element(const std::byte* from, DType dtype) {
  switch (dtype) {
    case DType::f32: return load_bits<float>(from);
    case DType::f16: return from_f16(load_bits<uint16_t>(from));
    case DType::bf16: return from_bf16(load_bits<uint16_t>(from));
    case DType::f64: return load_bits<double>(from);
    default: return load_bits<int32_t>(from);
  }
}

void write_element(double value, DType dtype, std::byte* to) {
  const auto store = [&](auto bits) { std::memcpy(to, &bits, sizeof bits); };
  switch (dtype) {
    case DType::f32: return store(static_cast<float>(value));
    case DType::f16: return store(to_f16(static_cast<float>(value)));
    case DType::bf16: return store(to_bf16(static_cast<float>(value)));
    case DType::f64: return store(value);
    default: return store(static_cast<int32_t>(value));
  }
}

Tensor Operands::allocate(DType dtype, int64_t rows, int64_t cols) {
  buffers_.push_back(device_.allocate(rows * cols * size_of(dtype), purpose_));
  return {buffers_.back().get(), dtype, rows, cols};
}

Tensor Operands::zeros(DType dtype, int64_t rows, int64_t cols) {
  const Tensor tensor = allocate(dtype, rows, cols);
  run(kernels::Zero{tensor});
  return tensor;
}

Tensor Operands::random(DType dtype, int64_t rows, int64_t cols, float low, float high) {
  const Tensor tensor = allocate(dtype, rows, cols);
  const int64_t period = std::min(tensor.count(), random_period);
  const std::vector<std::byte> pattern = stored_as(dtype, draw_reals(period, low, high));
  for (int64_t first = 0; first < tensor.count(); first += period) {
    const int64_t count = std::min(period, tensor.count() - first);
    device_.upload(pattern.data(), {tensor.at(0, first), dtype, 1, count});
  }
  return tensor;
}

Tensor Operands::column(const std::vector<int32_t>& values) {
  const Tensor tensor = allocate(DType::i32, std::ssize(values), 1);
  device_.upload(values.data(), tensor);
  return tensor;
}

kernels::DropoutMask Operands::mask(float rate, int64_t rows) {
  if (rate == 0) return {};
  return {.rate = rate, .site = 3, .row_keys = column(draw_integers(rows, 0, 1 << 30))};
}

double Operands::draw_real(float low, float high) {
  return low + (high - low) * to_unit(draw(0, draws_++));
}

std::vector<double> Operands::draw_reals(int64_t count, float low, float high) {
  std::vector<double> values(count);
  for (double& value : values) value = draw_real(low, high);
  return values;
}

std::vector<int32_t> Operands::draw_integers(int64_t count, int64_t low, int64_t high) {
  std::vector<int32_t> values(count);
  for (int32_t& value : values) {
    value = static_cast<int32_t>(low + draw(0, draws_++) % (high - low));
  }
  return values;
}

void Operands::write(const Tensor& tensor, std::span<const double> values) const {
  device_.upload(stored_as(tensor.dtype, values).data(), tensor);
}

std::vector<double> Operands::read(const Tensor& tensor) const {
  std::vector<std::byte> bytes(tensor.bytes());
  device_.download(tensor, bytes.data());
  std::vector<double> values(tensor.count());
  for (int64_t i = 0; i < tensor.count(); ++i) {
    values[i] = read_element(&bytes[i * size_of(tensor.dtype)], tensor.dtype);
  }
  return values;
}

void Operands::run(const kernels::Kernel& kernel) const {
  device_.prepare(kernel);
  device_.run(kernel);
}

}  // namespace lockstep
