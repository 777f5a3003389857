#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <array>
#include <exception>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/progress.h"
#include "core/switches.h"
#include "kernels/cuda/ops/matmul.h"
#include "kernels/cuda/runtime/driver.h"
#include "kernels/cuda/runtime/gpu.h"
#include "kernels/cuda/runtime/graphs.h"
#include "kernels/cuda/runtime/staging.h"
#include "kernels/cuda/runtime/stamps.h"
#include "kernels/cuda/runtime/transfers.h"
#include "kernels/cuda/self_check/self_check.h"

namespace lockstep {
namespace cuda {
namespace {

class CudaDevice final : public Gpu {
 public:
  CudaDevice(int index, const Card& card)
      : info_(card.info),
        context_{card.hardware},
        providers_(card.hardware),
        self_checks_(*this, index, context_) {
    check(cudaStreamCreateWithFlags(&context_.stream, cudaStreamNonBlocking), "creating a stream");
    stream_.reset(context_.stream);
    staging_ = std::make_unique<Staging>(stream(), [this](const auto& query) { wait(query); });
    for (auto& mark : marks_) mark = make_event();
    graphs_ = std::make_unique<Graphs>(stream());
    plans_ = std::make_unique<MatmulPlans>();
    context_.matmul_plans = plans_.get();
  }

  ~CudaDevice() override {
    if (may_free()) return;
    std::ignore = workspace_.release();
    std::ignore = graphs_.release();
    std::ignore = plans_.release();
    std::ignore = staging_.release();
  }

  DeviceInfo info() const override { return info_; }
  cudaStream_t stream() const override { return context_.stream; }
  void set_wait_hooks(WaitHooks hooks) override {
    hooks_ = std::move(hooks);
    has_run_collectives_ = true;
  }

  int64_t free_bytes() const override {
    size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total), "asking for free memory");
    return static_cast<int64_t>(free);
  }

  Buffer allocate(int64_t bytes, std::string_view purpose) override {
    void* memory = nullptr;
    const cudaError_t status = bytes > 0 ? cudaMalloc(&memory, bytes) : cudaSuccess;
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw OutOfMemory("{}: out of memory: {} wanted for {}, {} free", info_.name,
                        log::human_bytes(bytes), purpose, log::human_bytes(free_bytes()));
    }
    check(status, purpose);
    return {memory, [this](void* unused) {
              if (may_free()) cudaFree(unused);
            }};
  }

  void upload(const void* from, const Tensor& to) override {
    counts_.uploaded_bytes += to.bytes();
    staging_->upload(from, to.data, to.bytes());
  }
  void download(const Tensor& from, void* to) override {
    if (from.count() == 0) return synchronize();
    counts_.downloaded_bytes += from.bytes();
    ++counts_.host_waits;
    staging_->download(from.data, to, from.bytes());
  }
  void synchronize() override {
    ++counts_.host_waits;
    wait([&] { return cudaStreamQuery(stream()); });
  }

  Buffer allocate_on_host(int64_t bytes, std::string_view purpose) override {
    void* memory = nullptr;
    check(cudaMallocHost(&memory, bytes),
          fmt::format("pinning {} of the host's memory for {}", log::human_bytes(bytes), purpose));
    return {memory, [this](void* unused) {
              if (may_free()) cudaFreeHost(unused);
            }};
  }
  uint64_t start_transfer(const Tensor& on_device, void* on_host, Toward toward) override {
    (toward == Toward::device ? counts_.uploaded_bytes : counts_.downloaded_bytes) +=
        on_device.bytes();
    if (!transfers_) transfers_ = std::make_unique<Transfers>(stream());
    return transfers_->start(on_device, on_host, toward);
  }
  void await_transfer(uint64_t ticket) override { transfers_->await(ticket); }

  std::vector<KernelFault> self_check(std::span<const kernels::Kernel> largest,
                                      const std::string& program) override {
    return self_checks_.check(largest, providers_, program);
  }
  Verdict self_check(const Candidate& candidate) { return self_checks_.check(candidate); }
  void step_down(const KernelFault& fault) override { providers_.drop(fault.op, fault.provider); }

  void prepare(const kernels::Kernel& largest) override {
    const int64_t bytes = gpu_workspace_bytes(largest);
    if (bytes <= workspace_bytes_) return;
    workspace_bytes_ = 0;
    workspace_.reset();
    workspace_ = allocate(bytes, "the kernels' workspace");
    workspace_bytes_ = bytes;
    context_.workspace = workspace_.get();
  }

  void run(const kernels::Kernel& kernel) override {
    if (gpu_workspace_bytes(kernel) > workspace_bytes_) {
      throw RunError("{}: {} was not prepared for this size", info_.name, name_of(kernel));
    }
    const auto* grouped = std::get_if<kernels::GroupedMatmul>(&kernel);
    if (grouped != nullptr && providers_.first_for(kernel) + 1 == providers_of(kernel).size()) {
      return grouped->for_each_group([&](const auto& one) { run(one); });
    }
    graphs_->add([&] { run_by(providers_.first_for(kernel), context_, kernel); });
    ++kernels_since_mark_;
    if (!graphs_->is_in_graph()) limit_queue();
  }

  void begin_capture(uint64_t key, Recurs recurs) override {
    if (uses_graphs_) graphs_->begin(key, recurs);
  }
  void end_capture() override {
    graphs_->end();
    limit_queue();
  }

  void begin_range(const char* name) override { nvtxRangePushA(name); }
  void end_range() override { nvtxRangePop(); }
  void stamp() override { stamps_.add(stream()); }
  std::vector<double> take_stamps() override {
    synchronize();
    return stamps_.take();
  }
  DeviceCounts counts() const override {
    DeviceCounts now = counts_;
    now.launches = launch_count();
    return now;
  }

 private:
  static constexpr int kernels_between_marks = Graphs::kernels_in_graph;

  std::string holdup() const {
    return hooks_.blocking_collective ? hooks_.blocking_collective() : "";
  }

  // Polls, because a blocking call would neither notice a failed collective nor let MPI advance.
  // The wait is renamed whenever the queue gets past what held it up.
  void wait(const std::function<cudaError_t()>& query) {
    for (cudaError_t status = cudaErrorNotReady; status == cudaErrorNotReady;) {
      const std::string what = holdup();
      progress::wait_until(what, [&] {
        status = query();
        if (status != cudaErrorNotReady) check(status, "running kernels");
        notice_marks();
        // Also after the last query: an aborted collective lets the queue drain, with wrong sums.
        if (hooks_.attend) hooks_.attend();
        return status == cudaSuccess || holdup() != what;
      });
    }
  }

  // The host is far ahead of the GPU, and only these show the watchdog that the GPU advances.
  void notice_marks() {
    while (marks_passed_ < marks_set_ && cudaEventQuery(mark(marks_passed_)) == cudaSuccess) {
      ++marks_passed_;
      progress::beat();
    }
  }
  cudaEvent_t mark(size_t number) const { return marks_[number % marks_.size()].get(); }

  // With about 1024 launches pending, the next would block, unnamed and blind to a failed
  // collective. So the host waits here instead, while the GPU still has three marks' worth to do.
  void limit_queue() {
    if (kernels_since_mark_ < kernels_between_marks) return;
    kernels_since_mark_ = 0;
    wait([&] { return cudaEventQuery(mark(marks_set_)); });  // the oldest; done if never recorded
    check(cudaEventRecord(mark(marks_set_++), stream()), "recording an event");
  }

  // Freeing blocks until the GPU is idle, which is never if a collective is stuck. So memory is
  // left to the process's end when a failure is on its way to be reported. An idle stream of
  // kernels says nothing about the collectives' stream.
  bool may_free() noexcept {
    if (std::uncaught_exceptions() > 0) {
      return !has_run_collectives_ && cudaStreamQuery(stream()) == cudaSuccess;
    }
    try {
      synchronize();
      return true;
    } catch (const std::exception&) {
      return false;  // such failures last, and the next wait reports them
    }
  }

  DeviceInfo info_;
  Context context_;
  WaitHooks hooks_;
  bool has_run_collectives_ = false;  // outlasts the hooks, which a group removes as it unwinds
  Resource<cudaStream_t> stream_{nullptr, cudaStreamDestroy};
  std::array<Event, 3> marks_;
  size_t marks_set_ = 0;
  size_t marks_passed_ = 0;
  int64_t kernels_since_mark_ = 0;
  bool uses_graphs_ = is_switched_on("LOCKSTEP_CUDA_GRAPHS", true);
  std::unique_ptr<Graphs> graphs_;
  std::unique_ptr<Staging> staging_;
  std::unique_ptr<Transfers> transfers_;
  std::unique_ptr<MatmulPlans> plans_;
  ProviderChoice providers_;
  SelfChecks self_checks_;
  Stamps stamps_;
  DeviceCounts counts_;
  int64_t workspace_bytes_ = 0;
  Buffer workspace_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Device> open_gpu(int index) {
  const VisibleGpus gpus = visible_gpus();
  if (gpus.count == 0) throw InputError("cannot open GPU {}: {}", index, gpus.why_none);
  if (index < 0 || index >= gpus.count) {
    throw InputError("cannot open GPU {}: only {} can be seen", index, gpus.count);
  }
  return std::make_unique<cuda::CudaDevice>(index, cuda::open_card(index));
}

void serve_self_checks() {
  const std::optional<int> index = cuda::gpu_to_check();
  if (!index) return;
  try {
    cuda::CudaDevice gpu(*index, cuda::open_card(*index));
    cuda::answer_parent(
        [&](const cuda::Candidate& candidate) { return gpu.self_check(candidate); });
    _exit(0);  // freeing would wait for a hung kernel
  } catch (const std::exception&) {
    _exit(1);  // the parent checks the rest itself, and reports this if it meets it too
  }
}

}  // namespace lockstep
