#include "tests/kernels/rig.h"

#include <cstring>
#include <limits>

#include "core/error.h"
#include "core/random.h"
#include "tests/kernels/reference.h"

namespace lockstep::testing {
namespace {

constexpr int64_t guard = 128;  // elements on each side of a tensor

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

double decode(const std::byte* from, DType dtype) {
  switch (dtype) {
    case DType::f32: return load<float>(from);
    case DType::f16: return from_f16(load<uint16_t>(from));
    case DType::bf16: return from_bf16(load<uint16_t>(from));
    case DType::f64: return load<double>(from);
    default: return load<int32_t>(from);
  }
}

void encode(double value, DType dtype, std::byte* to) {
  const auto store = [&](auto bits) { std::memcpy(to, &bits, sizeof bits); };
  switch (dtype) {
    case DType::f32: return store(static_cast<float>(value));
    case DType::f16: return store(to_f16(static_cast<float>(value)));
    case DType::bf16: return store(to_bf16(static_cast<float>(value)));
    case DType::f64: return store(value);
    default: return store(static_cast<int32_t>(value));
  }
}

}  // namespace

bool is_real_gpu(const Device& device) {
  const DeviceInfo info = device.info();
  return info.kind == DeviceKind::cuda && !info.model.starts_with("simulated");
}

Tensor Rig::tensor(DType dtype, int64_t rows, int64_t cols,
                   const std::function<double(int64_t)>& value_at, Layout layout) {
  const int64_t stride = cols + layout.gap;
  Tensor whole{nullptr, dtype, 1, 2 * guard + layout.offset + rows * stride};
  Buffer buffer = device_.allocate(whole.bytes(), "a test");
  whole.data = buffer.get();
  const Tensor view{whole.at(0, guard + layout.offset), dtype, rows, cols, stride};

  std::vector<std::byte> bytes(whole.bytes(), std::byte{0xff});  // NaN in every type
  for (int64_t i = 0; i < view.count() && value_at; ++i) {
    const int64_t index = guard + layout.offset + i / cols * stride + i % cols;
    encode(value_at(i), dtype, &bytes[index * size_of(dtype)]);
  }
  device_.upload(bytes.data(), whole);
  allocations_.push_back({std::move(buffer), whole, view});
  return view;
}

Tensor Rig::output(DType dtype, int64_t rows, int64_t cols, Layout layout) {
  return tensor(dtype, rows, cols, nullptr, layout);
}

// Four uniform numbers add up to nearly a normal one.
double Rig::random_normal() {
  double sum = -2;
  for (int i = 0; i < 4; ++i) sum += to_unit(draw(0, draws_++));
  return sum * std::sqrt(3);
}

Tensor Rig::normal(DType dtype, int64_t rows, int64_t cols, double deviation, Layout layout) {
  const auto value_at = [&](int64_t) { return deviation * random_normal(); };
  return tensor(dtype, rows, cols, value_at, layout);
}

Tensor Rig::column(const std::vector<int32_t>& values) {
  const auto value_at = [&](int64_t i) { return values[i]; };
  return tensor(DType::i32, std::ssize(values), 1, value_at, {.offset = 1});
}

Tensor Rig::number(double value) {
  return tensor(DType::f32, 1, 1, [&](int64_t) { return value; }, {.offset = 1});
}

std::vector<int32_t> Rig::integers(int64_t count, int64_t first, int64_t end) {
  std::vector<int32_t> values(count);
  for (int32_t& value : values) value = first + draw(0, draws_++) % (end - first);
  return values;
}

kernels::DropoutMask Rig::mask(float rate, int64_t rows) {
  if (rate == 0) return {};
  return {rate, 7, column(integers(rows, INT32_MIN, INT32_MAX))};
}

Tensor Rig::gradient(int64_t rows, int64_t cols, bool accumulate, Layout layout) {
  return accumulate ? normal(DType::f32, rows, cols, 1, layout)
                    : output(DType::f32, rows, cols, layout);
}

void Rig::set(const Tensor& tensor, int64_t row, int64_t col, double value) {
  std::byte bytes[sizeof value];
  encode(value, tensor.dtype, bytes);
  device_.upload(bytes, {tensor.at(row, col), tensor.dtype, 1, 1});
}

std::vector<double> Rig::values(const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.bytes());
  device_.download(tensor, bytes.data());
  std::vector<double> values(tensor.count());
  for (int64_t i = 0; i < tensor.count(); ++i) {
    values[i] = decode(&bytes[i * size_of(tensor.dtype)], tensor.dtype);
  }
  return values;
}

void Rig::spoil(const Tensor& tensor, int64_t row, int64_t col, double value, bool spreads) {
  set(tensor, row, col, value);
  spoiled_ = true;
  spreads_ = spreads;
}

void Rig::prepare(const kernels::Kernel& largest) {
  device_.prepare(largest);
  prepared_ = true;
}

Rig::Snapshot Rig::snapshot() {
  Snapshot contents;
  for (const Allocation& allocation : allocations_) {
    device_.download(allocation.whole, contents.emplace_back(allocation.whole.bytes()).data());
  }
  return contents;
}

Mirror Rig::mirror_of(const Snapshot& snapshot) const {
  Mirror mirror;
  for (size_t n = 0; n < allocations_.size(); ++n) {
    const Tensor& whole = allocations_[n].whole;
    const std::byte* next = snapshot[n].data();
    for (Cell& cell : mirror.add(whole)) {
      cell.value = decode(next, whole.dtype);
      next += size_of(whole.dtype);
    }
  }
  return mirror;
}

Mirror Rig::mirror() { return mirror_of(snapshot()); }

bool Rig::agrees(double got, const Cell& expected, DType dtype) const {
  const double rounded = round_to(dtype, expected.value);
  if (got == rounded || (std::isinf(expected.slack) && std::isfinite(rounded))) return true;
  if (!std::isfinite(rounded)) return !std::isfinite(got) && (spoiled_ || std::isnan(rounded));
  if (!std::isfinite(got)) return spreads_;
  if (expected.slack == 0) return false;
  const double smallest_normal = dtype == DType::f16 ? 0x1p-14 : std::numeric_limits<float>::min();
  const double size = std::max(std::abs(expected.value) + expected.slack, smallest_normal);
  return std::abs(got - expected.value) <= expected.slack + unit_roundoff(dtype) * size;
}

void Rig::check_once(const kernels::Kernel& kernel) {
  if (!prepared_) device_.prepare(kernel);
  const Snapshot before = snapshot();
  Mirror expected = mirror_of(before);
  reference::run(kernel, expected, is_real_gpu(device_));
  device_.run(kernel);
  const Snapshot after = snapshot();

  for (size_t n = 0; n < allocations_.size(); ++n) {
    const auto& [buffer, whole, view] = allocations_[n];
    const Matrix cells = expected[whole];
    const int64_t size = size_of(whole.dtype);
    for (int64_t i = 0; i < whole.cols; ++i) {
      const Cell& cell = cells.at(0, i);
      const std::byte* got = &after[n][i * size];
      if (cell.written() ? agrees(decode(got, whole.dtype), cell, whole.dtype)
                         : std::memcmp(got, &before[n][i * size], size) == 0) {
        continue;
      }
      const int64_t index = i - (view.as<std::byte>() - whole.as<std::byte>()) / size;
      throw RunError(
          "the case's tensor {}, {} [{}, {}], has {:.9g} at [{}, {}]; expected {:.9g} {}", n,
          name_of(view.dtype), view.rows, view.cols, decode(got, whole.dtype), index / view.stride,
          index % view.stride, cell.value,
          cell.written() ? fmt::format("within {:.3g} and rounding", cell.slack)
                         : "to be left alone");
    }
  }
}

void Rig::check(const kernels::Kernel& kernel) {
  const Snapshot before = snapshot();
  check_once(kernel);
  const Snapshot first = snapshot();
  for (size_t n = 0; n < allocations_.size(); ++n) {
    device_.upload(before[n].data(), allocations_[n].whole);
  }
  device_.run(kernel);
  if (snapshot() != first) throw RunError("a second run from the same state gave other bits");
}

}  // namespace lockstep::testing
