#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/operands.h"
#include "tests/kernels/mirror.h"

namespace lockstep::testing {

// Where a tensor lies in its allocation. Whatever else the allocation holds is NaN.
struct Layout {
  int64_t gap = 0;     // elements between rows
  int64_t offset = 0;  // elements past an aligned address
};

// As opposed to the CPU and the simulator.
bool is_real_gpu(const Device& device);

// Makes tensors between guards of NaN, and checks kernels on them against the reference.
class Rig {
 public:
  explicit Rig(Device& device) : operands_(device, "a test") {}
  Device& device() { return operands_.device(); }

  // All NaN, which a kernel must not read.
  Tensor output(DType dtype, int64_t rows, int64_t cols, Layout layout = {});
  // Values from value_at(row * cols + col).
  Tensor tensor(DType dtype, int64_t rows, int64_t cols,
                const std::function<double(int64_t)>& value_at, Layout layout = {});
  Tensor normal(DType dtype, int64_t rows, int64_t cols, double deviation = 1, Layout layout = {});
  Tensor number(double value);  // fp32
  Tensor column(const std::vector<int32_t>& values);
  std::vector<int32_t> integers(int64_t count, int64_t first, int64_t end) {
    return operands_.draw_integers(count, first, end);
  }
  kernels::DropoutMask mask(float rate, int64_t rows);
  // A parameter's gradient: random if it is added to, and NaN if not.
  Tensor gradient(int64_t rows, int64_t cols, bool accumulate, Layout layout = {});
  kernels::Gradient vector_gradient(int64_t width, bool accumulate) {
    return {gradient(1, width, accumulate), accumulate};
  }

  void set(const Tensor& tensor, int64_t row, int64_t col, double value);
  std::vector<double> values(const Tensor& tensor) { return operands_.read(tensor); }
  double random_normal();

  // Sets an input to infinity or NaN. From then on an output may be either where the reference has
  // one; with `spreads`, also where it has none.
  void spoil(const Tensor& tensor, int64_t row, int64_t col, double value, bool spreads = false);
  // Stops `check` from preparing each kernel for its own size.
  void prepare(const kernels::Kernel& largest);

  // Runs a kernel twice from the same state. Both runs must give the same bits, the reference's
  // values where it writes, and leave every other element of every allocation alone. Throws if not.
  void check(const kernels::Kernel& kernel);
  // The same with one run, for cases that take the simulator long.
  void check_once(const kernels::Kernel& kernel);

  // Every allocation as it stands, in float64.
  Mirror mirror();

 private:
  struct Allocation {
    Tensor whole;
    Tensor view;
  };
  using Snapshot = std::vector<std::vector<std::byte>>;

  Snapshot snapshot();
  Mirror mirror_of(const Snapshot& snapshot) const;
  bool agrees(double got, const Cell& expected, DType dtype) const;

  Operands operands_;
  std::vector<Allocation> allocations_;
  bool prepared_ = false;
  bool spoiled_ = false;
  bool spreads_ = false;
};

}  // namespace lockstep::testing
