// Collectives on a GPU. They run on a stream of their own, tied to the kernels' by events, so the
// host only queues them.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "comm/collective_log.h"
#include "comm/group.h"
#include "comm/nccl_communicator.h"
#include "core/error.h"
#include "core/progress.h"
#include "kernels/cuda/runtime/gpu.h"

namespace lockstep {
namespace {

ncclDataType_t nccl_type(DType dtype) {
  switch (dtype) {
    case DType::f32: return ncclFloat32;
    case DType::f16: return ncclFloat16;
    case DType::bf16: return ncclBfloat16;
    case DType::f64: return ncclFloat64;
    case DType::i32: return ncclInt32;
  }
  throw RunError("NCCL has no type for {}", name_of(dtype));
}

// Neither waits for the device when it is destroyed.
using Stream = std::unique_ptr<CUstream_st, decltype([](cudaStream_t s) { cudaStreamDestroy(s); })>;
using Event = std::unique_ptr<CUevent_st, decltype([](cudaEvent_t e) { cudaEventDestroy(e); })>;

// At a high priority, a collective's few blocks do not queue behind a GEMM's thousands.
Stream urgent_stream() {
  int least = 0;
  int greatest = 0;
  cuda::check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "reading stream priorities");
  cudaStream_t stream = nullptr;
  cuda::check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest),
              "creating NCCL's stream");
  return Stream(stream);
}

Event new_event() {
  cudaEvent_t event = nullptr;
  cuda::check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return Event(event);
}

bool has_fired(const Event& event) {
  const cudaError_t status = cudaEventQuery(event.get());
  if (status != cudaErrorNotReady) cuda::check(status, cuda::Gpu::own_kernels);
  return status == cudaSuccess;
}

class NcclGroup final : public Group {
 public:
  NcclGroup(World& world, cuda::Gpu& gpu)
      : world_(world),
        gpu_(gpu),
        log_(CollectiveLog::open(CollectiveLog::world, world.ranks())),
        communicator_(std::make_shared<NcclCommunicator>(world)) {
    // The hook may outlive the group, so they share the communicator.
    log_->set_abort_hook([communicator = communicator_] { communicator->abort(); });
    communicator_->join();
    log_->reached(reached_);
    gpu_.set_wait_hooks({.attend = [this] { attend(); },
                         .blocking_collective = [this] { return holding_up(awaited_); }});
  }

  ~NcclGroup() override { gpu_.set_wait_hooks({}); }

  Ticket start_all_reduce(const Tensor& tensor) override {
    require_summable(tensor);
    return start("all-reduce", tensor, [&](ncclComm_t communicator) {
      return ncclAllReduce(tensor.data, tensor.data, tensor.count(), nccl_type(tensor.dtype),
                           ncclSum, communicator, stream_.get());
    });
  }

  Ticket start_reduce_scatter(const Tensor& tensor) override {
    require_summable(tensor);
    const Tensor own = own_slice(tensor);
    return start("reduce-scatter", tensor, [&](ncclComm_t communicator) {
      return ncclReduceScatter(tensor.data, own.data, own.count(), nccl_type(tensor.dtype), ncclSum,
                               communicator, stream_.get());
    });
  }

  Ticket start_all_gather(const Tensor& tensor) override {
    const Tensor own = own_slice(tensor);
    return start("all-gather", tensor, [&](ncclComm_t communicator) {
      return ncclAllGather(own.data, tensor.data, own.count(), nccl_type(tensor.dtype),
                           communicator, stream_.get());
    });
  }

  void wait(Ticket ticket) override {
    if (ticket > started_) throw RunError("collective {} has not been started", ticket);
    if (ticket <= std::max(awaited_, finished_)) return;
    const Collective& collective = slot(ticket);
    cuda::check(cudaStreamWaitEvent(gpu_.stream(), collective.ended.get(), 0), collective.name);
    awaited_ = ticket;
  }

  void poll() override {
    if (finished_ == started_) return;
    const std::string& oldest = slot(finished_ + 1).name;
    Ticket ended = finished_;
    while (ended < started_ && has_fired(slot(ended + 1).ended)) ++ended;
    reached_ = std::max(reached_, ended);
    if (reached_ == ended && ended < started_ && has_fired(slot(ended + 1).ready)) ++reached_;
    // After the events, because a collective that fails or is aborted may also end.
    communicator_->check(oldest);
    finished_ = ended;
    log_->reached(reached_);
    log_->finished(finished_);
  }

  void close() override {
    wait_on_host(started_);
    gpu_.set_wait_hooks({});
    communicator_->close();
    log_->set_abort_hook({});
  }

 private:
  struct Collective {
    std::string name;           // "NCCL all-reduce 1882"
    Event ready = new_event();  // the kernels before it have run
    Event ended = new_event();
  };

  Collective& slot(Ticket ticket) { return collectives_[ticket % most_in_flight]; }

  static void require_summable(const Tensor& tensor) {
    if (!tensor.contiguous() || !is_summable(tensor.dtype)) {
      throw RunError("ranks sum only contiguous fp32, fp64 or bf16 tensors");
    }
  }

  Tensor own_slice(const Tensor& tensor) const {
    if (!tensor.contiguous() || tensor.count() % world_.size() != 0) {
      throw RunError("{} values are not a slice for each of {} ranks", tensor.count(),
                     world_.size());
    }
    const int64_t count = tensor.count() / world_.size();
    return {tensor.at(0, world_.rank() * count), tensor.dtype, 1, count};
  }

  Ticket start(const char* kind, const Tensor& tensor,
               const std::function<ncclResult_t(ncclComm_t)>& enqueue) {
    const Ticket ticket = started_ + 1;
    wait_on_host(ticket - most_in_flight);
    Collective& collective = slot(ticket);
    const std::string& name = collective.name = fmt::format("NCCL {} {}", kind, ticket);
    log_->started("NCCL", kind, ticket, tensor);
    cuda::check(cudaEventRecord(collective.ready.get(), gpu_.stream()), name);
    cuda::check(cudaStreamWaitEvent(stream_.get(), collective.ready.get(), 0), name);
    communicator_->call(name, enqueue);
    cuda::check(cudaEventRecord(collective.ended.get(), stream_.get()), name);
    return started_ = ticket;
  }

  void attend() {
    world_.poll();
    poll();
  }

  // The collective, up to `ticket`, that waits for other ranks. None does while this rank's own
  // kernels have yet to produce its input.
  std::string holding_up(Ticket ticket) {
    return finished_ < std::min(ticket, reached_) ? slot(finished_ + 1).name : "";
  }

  void wait_on_host(Ticket ticket) {
    while (finished_ < ticket) {
      const std::string cause = holding_up(ticket);
      progress::wait_until(cause, [&] {
        attend();
        return finished_ >= ticket || holding_up(ticket) != cause;
      });
    }
  }

  World& world_;
  cuda::Gpu& gpu_;
  std::shared_ptr<CollectiveLog> log_;
  std::shared_ptr<NcclCommunicator> communicator_;
  Stream stream_ = urgent_stream();
  std::array<Collective, most_in_flight> collectives_;
  Ticket started_ = 0;
  Ticket awaited_ = 0;  // the last that the kernels' stream waits for
  Ticket reached_ = 0;  // the last whose input is known to be ready
  Ticket finished_ = 0;
};

}  // namespace

std::unique_ptr<Group> open_nccl_group(World& world, Device& gpu) {
  return std::make_unique<NcclGroup>(world, dynamic_cast<cuda::Gpu&>(gpu));
}

}  // namespace lockstep
