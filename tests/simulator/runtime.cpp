// The CUDA runtime's functions that Lockstep calls.
#include "tests/simulator/runtime.h"

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "core/digest.h"
#include "tests/simulator/bulk.h"
#include "tests/simulator/memory.h"
#include "tests/simulator/settings.h"
#include "tests/simulator/streams.h"
#include "tests/simulator/threads.h"

struct CUevent_st {
  int64_t position = 0;  // of its last record, among all work
  // Of the latest record. An event that was never recorded counts as complete.
  std::shared_ptr<bool> reached = std::make_shared<bool>(true);
  bool keeps_time = false;
  std::shared_ptr<std::chrono::steady_clock::time_point> time;  // null until it is recorded
};

namespace lockstep::sim {
namespace {

constexpr int default_shared_bytes = 48 << 10;

struct Context {
  int device = 0;
  std::map<const void*, int> shared_limits;  // of the kernels that have asked for their own
  std::map<cudaEvent_t, std::unique_ptr<CUevent_st>> events;
};

Context& context() {
  static auto* const only = new Context;
  return *only;
}

thread_local cudaError_t last_error = cudaSuccess;

int opt_in_shared_bytes() {
  switch (settings().architecture) {
    case 70: return 96 << 10;
    case 75: return 64 << 10;
    case 80: return 163 << 10;
    case 86: return 99 << 10;
    default: return 227 << 10;
  }
}

int shared_limit(const void* kernel) {
  const auto found = context().shared_limits.find(kernel);
  return found == context().shared_limits.end() ? default_shared_bytes : found->second;
}

void require_working_device() {
  if (settings().visible_gpus.empty()) refuse(cudaErrorNoDevice, "");
  if (streams::failure() != cudaSuccess) refuse(streams::failure(), "");
}

template <class Body>
cudaError_t runtime_call(const char* name, const Body& body) {
  const auto status = vendor_call<cudaError_t>(name, [&] {
    require_working_device();
    body();
    require_working_device();
  });
  if (status != cudaSuccess) last_error = status;
  return status;
}

template <class Ask>
cudaError_t query(const char* name, const Ask& ask) {
  bool ready = false;
  const cudaError_t status = runtime_call(name, [&] { ready = ask(); });
  return status == cudaSuccess && !ready ? cudaErrorNotReady : status;
}

int gpu_number(int device) {
  if (device < 0 || device >= std::ssize(settings().visible_gpus)) {
    refuse(cudaErrorInvalidDevice, "");
  }
  return settings().visible_gpus[device];
}

cudaUUID_t uuid_of(int device) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  Digest digest;
  const std::array halves = {digest.add(host.data()).add(gpu_number(device)).value(),
                             digest.add(0).value()};
  return __builtin_bit_cast(cudaUUID_t, halves);
}

CUevent_st& resolve(cudaEvent_t event) {
  if (!context().events.contains(event)) {
    refuse(cudaErrorInvalidResourceHandle, "there is no such event");
  }
  return *event;
}

void require_on_device(const void* start, size_t bytes) {
  if (!memory::on_device(start, bytes)) {
    refuse(cudaErrorInvalidValue, "{} bytes at {} are not in one device allocation", bytes, start);
  }
}

// Whether it is pinned.
bool require_on_host(const void* start, size_t bytes) {
  if (start == nullptr || memory::is_device_address(start)) {
    refuse(cudaErrorInvalidValue, "{} is not host memory", start);
  }
  if (memory::pinned(start, bytes)) return true;
  if (memory::pinned(start, 1)) {
    refuse(cudaErrorInvalidValue, "{} bytes at {} overrun a pinned allocation", bytes, start);
  }
  ++counters().pageable_copies;
  return false;
}

// What device_code.h made of the kernel's __launch_bounds__. Padding adds less than a warp.
unsigned launch_bound_of(const void* kernel) {
  constexpr uint8_t no_op = 0x90;
  unsigned count = 0;
  for (const auto* code = static_cast<const uint8_t*>(kernel); *--code == no_op;) ++count;
  return count < warp_size ? 1024 : count / warp_size * warp_size;
}

void check_shape(const void* kernel, const Launch& launch) {
  const dim3 grid = launch.grid;
  const dim3 block = launch.block;
  const auto within = [](uint64_t size, uint64_t most) { return size >= 1 && size <= most; };
  if (!within(grid.x, INT32_MAX) || !within(grid.y, 65535) || !within(grid.z, 65535) ||
      !within(block.z, 64) || !within(uint64_t{block.x} * block.y * block.z, 1024)) {
    refuse(cudaErrorInvalidConfiguration, "no grid of ({}, {}, {}) blocks of ({}, {}, {}) exists",
           grid.x, grid.y, grid.z, block.x, block.y, block.z);
  }
  if (const unsigned threads = block.x * block.y * block.z; threads > launch_bound_of(kernel)) {
    refuse(cudaErrorInvalidValue, "{} threads, but the kernel's launch bound is {}", threads,
           launch_bound_of(kernel));
  }
  if (launch.shared_bytes > static_cast<size_t>(shared_limit(kernel))) {
    refuse(cudaErrorInvalidValue, "{} bytes of shared memory, but this kernel may use {}",
           launch.shared_bytes, shared_limit(kernel));
  }
}

}  // namespace

cudaUUID_t current_gpu() { return uuid_of(context().device); }

void trap_host_pointers(void* argument, size_t bytes) {
  const Lock lock;
  for (auto* at = static_cast<char*>(argument); bytes >= 8; at += 8, bytes -= 8) {
    uint64_t word = 0;
    std::memcpy(&word, at, sizeof word);
    word = memory::trapped(word);
    std::memcpy(at, &word, sizeof word);
  }
}

void launch(const void* kernel, const Launch& launch, cudaStream_t stream) {
  runtime_call("a launch", [&] {
    check_shape(kernel, launch);
    counters().bytes_at_last_launch = counters().live_bytes;
    ++counters().launches;
    streams::enqueue(stream, "a kernel", [launch] {
      if (++counters().launches_run == settings().launch_fails) {
        refuse(cudaErrorLaunchFailure, "told to fail");
      }
      run_grid(launch);
      return true;
    });
  });
}

}  // namespace lockstep::sim

using namespace lockstep::sim;

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaRuntimeGetVersion(int* runtimeVersion) {
  *runtimeVersion = CUDART_VERSION;
  return cudaSuccess;
}

#if CUDART_VERSION >= 13000
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** funcPtr,
                                             unsigned /*cudaVersion*/,
#else
cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** funcPtr,
#endif
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*driverStatus*/) {
  const bool is_known = std::string_view(symbol) == "cuTensorMapEncodeTiled";
  *funcPtr = is_known ? reinterpret_cast<void*>(ptx::encode_tensor_map) : nullptr;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  return cudaRuntimeGetVersion(driverVersion);
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (settings().driver_error != 0) return static_cast<cudaError_t>(settings().driver_error);
  return runtime_call(__func__, [&] { *count = static_cast<int>(settings().visible_gpus.size()); });
}

cudaError_t cudaSetDevice(int device) {
  return runtime_call(__func__, [&] {
    gpu_number(device);
    if (settings().is_taken) refuse(cudaErrorDevicesUnavailable, "");
    context().device = device;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  return runtime_call(__func__, [&] {
    *prop = {};
    prop->uuid = uuid_of(device);
    fmt::format_to(prop->name, "simulated sm_{}", settings().architecture);
    prop->major = settings().architecture / 10;
    prop->minor = settings().architecture % 10;
    prop->totalGlobalMem = settings().capacity;
    prop->multiProcessorCount = 4;  // few, so that small inputs reach the loops over a grid
    prop->sharedMemPerBlock = default_shared_bytes;
    prop->sharedMemPerBlockOptin = opt_in_shared_bytes();
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* pciBusId, int len, int device) {
  return runtime_call(__func__, [&] {
    *fmt::format_to_n(pciBusId, len - 1, "0000:{:02x}:00.0", 0xe0 + gpu_number(device)).out = '\0';
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  return runtime_call(__func__, [&] {
    if (leastPriority != nullptr) *leastPriority = 0;
    if (greatestPriority != nullptr) *greatestPriority = -5;
  });
}

cudaError_t cudaDeviceSynchronize() {
  return runtime_call(__func__, [] { streams::block_until(streams::all_drained); });
}

cudaError_t cudaDeviceReset() {
  const Lock lock;
  streams::reset();
  memory::release_all();
  context() = {};
  last_error = cudaSuccess;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* func) {
  return runtime_call(__func__, [&] {
    if (settings().has_no_code) refuse(cudaErrorNoKernelImageForDevice, "");
    *attr = {};
    attr->ptxVersion = attr->binaryVersion = settings().architecture;
    attr->maxThreadsPerBlock = static_cast<int>(launch_bound_of(func));
    attr->maxDynamicSharedSizeBytes = shared_limit(func);
  });
}

cudaError_t cudaFuncSetAttribute(const void* func, cudaFuncAttribute attr, int value) {
  return runtime_call(__func__, [&] {
    if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize) {
      refuse(cudaErrorNotSupported, "attribute {} is not simulated", static_cast<int>(attr));
    }
    if (value < 0 || value > opt_in_shared_bytes()) {
      refuse(cudaErrorInvalidValue, "{} bytes of shared memory, but sm_{} has {}", value,
             settings().architecture, opt_in_shared_bytes());
    }
    context().shared_limits[func] = value;
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return runtime_call(__func__, [&] {
    *total = settings().capacity;
    *free = settings().capacity - counters().live_bytes - counters().library_bytes;
  });
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  return runtime_call(__func__, [&] {
    catch_segmentation_faults();
    *devPtr = size == 0 ? nullptr : memory::allocate(size);
    if (size > 0 && *devPtr == nullptr) refuse(cudaErrorMemoryAllocation, "");
  });
}

cudaError_t cudaMallocHost(void** ptr, size_t size) {
  return runtime_call(__func__, [&] {
    *ptr = size == 0 ? nullptr : memory::allocate_pinned(size);
    if (size > 0 && *ptr == nullptr) refuse(cudaErrorMemoryAllocation, "");
  });
}

// Both wait for the whole device, and so hang behind a stuck collective.
cudaError_t cudaFree(void* devPtr) {
  return runtime_call(__func__, [&] {
    if (devPtr == nullptr) return;
    streams::block_until(streams::all_drained);
    memory::release(devPtr);
  });
}

cudaError_t cudaFreeHost(void* ptr) {
  return runtime_call(__func__, [&] {
    if (ptr == nullptr) return;
    streams::block_until(streams::all_drained);
    memory::release_pinned(ptr);
  });
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    if (count == 0) return;
    require_on_device(devPtr, count);
    streams::enqueue(stream, "a memset",
                     [=] { return std::memset(devPtr, value, count) != nullptr; });
  });
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    if (count == 0) return;
    streams::refuse_capture(stream);
    std::shared_ptr<std::vector<char>> staged;
    bool blocks = false;
    if (kind == cudaMemcpyHostToDevice) {
      require_on_device(dst, count);
      if (const auto* bytes = static_cast<const char*>(src); !require_on_host(src, count)) {
        staged = std::make_shared<std::vector<char>>(bytes, bytes + count);
      }
      counters().bytes_to_device += static_cast<int64_t>(count);
    } else if (kind == cudaMemcpyDeviceToHost) {
      require_on_device(src, count);
      blocks = !require_on_host(dst, count);
      counters().bytes_to_host += static_cast<int64_t>(count);
    } else if (kind == cudaMemcpyDeviceToDevice) {
      require_on_device(src, count);
      require_on_device(dst, count);
      const ptrdiff_t apart = static_cast<const char*>(src) - static_cast<char*>(dst);
      if (static_cast<size_t>(std::abs(apart)) < count) {
        refuse(cudaErrorInvalidValue, "source and destination overlap");
      }
    } else {
      refuse(cudaErrorNotSupported, "kind {} is not simulated", static_cast<int>(kind));
    }
    streams::enqueue(stream, "a copy", [=] {
      std::memcpy(dst, staged ? staged->data() : src, count);
      return true;
    });
    if (blocks) streams::block_until([&] { return streams::drained(stream); });
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned int flags) {
  return runtime_call(__func__, [&] {
    if (flags != cudaStreamNonBlocking) {
      refuse(cudaErrorNotSupported, "streams that wait for the null stream are not simulated");
    }
    *pStream = streams::create();
  });
}

// A priority is only a hint, so it changes no order here.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned int flags,
                                         int /*priority*/) {
  return cudaStreamCreateWithFlags(pStream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call(__func__, [&] { streams::destroy(stream); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return query(__func__,
               [&] { return streams::query([&] { return streams::drained(stream); }, true); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int /*flags*/) {
  return runtime_call(__func__, [&] {
    streams::refuse_capture(stream);
    streams::enqueue(stream, "a wait", [reached = resolve(event).reached] { return *reached; });
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int flags) {
  return runtime_call(__func__, [&] {
    auto made = std::make_unique<CUevent_st>();
    made->keeps_time = (flags & cudaEventDisableTiming) == 0;
    *event = made.get();
    context().events[*event] = std::move(made);
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call(__func__, [&] { context().events.erase(&resolve(event)); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    streams::refuse_capture(stream);
    const auto reached = resolve(event).reached = std::make_shared<bool>(false);
    const auto time = event->time = std::make_shared<std::chrono::steady_clock::time_point>();
    streams::enqueue(stream, "an event", [reached, time] {
      *time = std::chrono::steady_clock::now();
      return *reached = true;
    });
    resolve(event).position = streams::enqueued();
  });
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return query(__func__, [&] {
    for (cudaEvent_t event : {start, end}) {
      if (resolve(event).keeps_time && event->time) continue;
      refuse(cudaErrorInvalidResourceHandle, "the event keeps no time, or was never recorded");
    }
    if (!*start->reached || !*end->reached) return false;
    *ms = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
    return true;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return query(__func__, [&] {
    const CUevent_st& asked = resolve(event);
    return streams::query([&] { return *asked.reached; }, asked.position == streams::enqueued());
  });
}
