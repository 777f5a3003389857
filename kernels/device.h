#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"
#include "kernels/kernels.h"

namespace lockstep {

enum class DeviceKind { cpu, cuda };
constexpr const char* name_of(DeviceKind kind) { return kind == DeviceKind::cpu ? "cpu" : "cuda"; }

struct DeviceInfo {
  DeviceKind kind = DeviceKind::cpu;
  std::string name;      // "CPU" or "GPU 2"
  std::string model;     // "AVX-512" or "NVIDIA H100 80GB HBM3"
  std::string identity;  // a GPU's UUID, to notice two ranks on one card
  std::string toolkit;   // "CUDA 13.0, a driver for CUDA 13.1"
  DType fastest_precision = DType::f32;
};

// A provider, one of the ways to run an op, that has failed its self-check.
struct KernelFault {
  std::string op;
  std::string provider;
  std::string message;
};

// What a device with a queue has been asked for so far.
struct DeviceCounts {
  int64_t launches = 0;  // a call of a library counts as one
  int64_t uploaded_bytes = 0;
  int64_t downloaded_bytes = 0;
  int64_t host_waits = 0;  // for the whole queue, which leaves the device idle
};

enum class Toward { device, host };

// How long a run of kernels keeps coming back.
enum class Recurs { throughout, for_a_while };

// Device memory, on 256 bytes, with undefined contents. It must not outlive its device.
using Buffer = std::unique_ptr<void, std::function<void(void*)>>;

// One rank's processor: its memory, and a queue of kernels that run in order. Use it from one
// thread.
class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceInfo info() const = 0;
  virtual int64_t free_bytes() const = 0;
  // `purpose` names the memory in the error if there is not enough.
  virtual Buffer allocate(int64_t bytes, std::string_view purpose) = 0;

  // Both take contiguous tensors. An upload is queued, but `from` may be reused at once.
  // A download waits for the queue.
  virtual void upload(const void* from, const Tensor& to) = 0;
  virtual void download(const Tensor& from, void* to) = 0;
  virtual void synchronize() = 0;

  // Pinned, for transfers.
  virtual Buffer allocate_on_host(int64_t bytes, std::string_view purpose) = 0;
  // A transfer starts after the kernels so far, and runs beside later ones until it is awaited.
  // Only the queue waits for it, not the host.
  virtual uint64_t start_transfer(const Tensor& on_device, void* on_host, Toward toward) = 0;
  virtual void await_transfer(uint64_t ticket) = 0;

  // Tries the providers that these kernels would get, unless they have passed before. It may stop
  // at a fault, so ask again after stepping down. With a `program` that calls serve_self_checks,
  // they run in a child process, where a trap or a hang costs this one nothing.
  virtual std::vector<KernelFault> self_check(std::span<const kernels::Kernel> /*largest*/,
                                              const std::string& /*program*/) {
    return {};
  }
  // Does without that provider from now on, whichever device it failed on.
  virtual void step_down(const KernelFault& /*fault*/) {}

  // Reserves the workspace for this kernel, and for the same with fewer rows or shorter sequences.
  // Like self_check, it reads the shapes and never the data.
  virtual void prepare(const kernels::Kernel& largest) = 0;
  // Queues a prepared kernel. Never allocates device memory.
  virtual void run(const kernels::Kernel& kernel) = 0;

  // Only kernels come between the two calls, and the same ones whenever the key is the same. So a
  // device may replay what it has recorded, and pass over the calls of `run`.
  virtual void begin_capture(uint64_t /*key*/, Recurs /*recurs*/) {}
  virtual void end_capture() {}

  // Names the kernels between the two calls, for profilers.
  virtual void begin_range(const char* /*name*/) {}
  virtual void end_range() {}
  // Notes when the work queued so far ends, without waiting for it.
  virtual void stamp() {}
  // Waits, and gives the seconds from the first stamp to each. Without a queue there are none.
  virtual std::vector<double> take_stamps() { return {}; }
  virtual DeviceCounts counts() const { return {}; }
};

std::unique_ptr<Device> open_cpu(int threads);

// The workspace that `prepare` reserves for a kernel; a device keeps one, of the largest size.
// They need no hardware, so that any machine and any build can plan a run.
int64_t cpu_workspace_bytes(const kernels::Kernel& largest, int threads);
int64_t gpu_workspace_bytes(const kernels::Kernel& largest);

// The program that is linked decides what stands behind these: the CUDA back end, the same on the
// simulator, or nothing.
struct VisibleGpus {
  int count = 0;
  std::string why_none;    // "this build has no CUDA back end", or the driver's own words
  bool is_broken = false;  // there is a driver, but it does not work. why_none says what to do
};
VisibleGpus visible_gpus();
std::unique_ptr<Device> open_gpu(int index);

// For the start of main. In a child of Device::self_check it does that work, and never returns.
void serve_self_checks();

}  // namespace lockstep
