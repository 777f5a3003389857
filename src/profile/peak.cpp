#include "profile/peak.h"

#include <algorithm>
#include <cmath>

#include "core/progress.h"
#include "core/random.h"
#include "core/stopwatch.h"

namespace lockstep {
namespace {

// TFLOP/s without sparsity: on tensor cores with fp32 sums, and in plain fp32.
struct KnownGpu {
  std::string_view model;
  double half;
  double single;
};

constexpr KnownGpu known_gpus[] = {
    {"NVIDIA B200", 2250, 75},
    {"NVIDIA H200", 989, 67},
    {"NVIDIA H200 NVL", 835, 60},
    {"NVIDIA GH200 480GB", 989, 67},
    {"NVIDIA H100 80GB HBM3", 989, 67},
    {"NVIDIA H100 NVL", 835, 60},
    {"NVIDIA H100 PCIe", 756, 51},
    {"NVIDIA A100-SXM4-80GB", 312, 19.5},
    {"NVIDIA A100-SXM4-40GB", 312, 19.5},
    {"NVIDIA A100 80GB PCIe", 312, 19.5},
    {"NVIDIA A100-PCIE-40GB", 312, 19.5},
    {"NVIDIA L40S", 362, 91.6},
    {"NVIDIA L4", 121, 30.3},
    {"NVIDIA A10", 125, 31.2},
    {"NVIDIA GeForce RTX 4090", 165, 82.6},
    {"NVIDIA GeForce RTX 3090", 71, 35.6},
    {"Tesla V100-SXM2-32GB", 125, 15.7},
    {"Tesla V100-SXM2-16GB", 125, 15.7},
    {"Tesla T4", 65, 8.1},
};

// Large enough to run at full speed, and small enough for the plan's reserve.
constexpr int64_t probe_rows = 2048;
constexpr int64_t probe_width = 1024;
constexpr int probe_runs = 4;

// On a device of its own, so that the run's workspace stays as planned.
double measure_cpu(int threads, DType dtype) {
  const std::unique_ptr<Device> cpu = open_cpu(threads);
  const int64_t rows = 2 * probe_rows + probe_width;
  const Buffer memory = cpu->allocate(rows * probe_width * size_of(dtype), "timing a product");
  const Tensor all{memory.get(), dtype, rows, probe_width};
  std::vector<float> values(probe_width);
  for (int64_t i = 0; i < probe_width; ++i) values[i] = to_unit(draw(0, i)) - 0.5F;
  for (int64_t row = 0; row < rows; ++row) narrow(values.data(), all.at(row), dtype, probe_width);

  const kernels::Matmul product{.a = all.slice_rows(0, probe_rows),
                                .b = all.slice_rows(2 * probe_rows, probe_width),
                                .out = all.slice_rows(probe_rows, probe_rows)};
  cpu->prepare(product);
  double fastest = INFINITY;
  for (int run = 0; run < probe_runs; ++run) {
    const Stopwatch clock;
    cpu->run(product);
    fastest = std::min(fastest, clock.seconds());
    progress::beat();
  }
  return kernels::cost_of(product).flops / fastest;
}

}  // namespace

const double probe_flops = 2.0 * probe_runs * probe_rows * probe_width * probe_width;

std::optional<double> peak_flops(Replica& replica) {
  const DeviceInfo device = replica.executor().device().info();
  const DType dtype = replica.plan().request.dtype;
  if (device.kind == DeviceKind::cpu) {
    static const double measured = measure_cpu(replica.threads(), dtype);
    return measured;
  }
  const auto* gpu = std::ranges::find(known_gpus, device.model, &KnownGpu::model);
  if (gpu == std::end(known_gpus)) return {};
  return 1e12 * (dtype == DType::f32 ? gpu->single : gpu->half);
}

}  // namespace lockstep
