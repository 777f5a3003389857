#include "kernels/device.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/error.h"
#include "core/log.h"
#include "kernels/cpu/bf16/engine.h"
#include "kernels/cpu/ops/onednn.h"
#include "kernels/cpu/runtime/memory.h"
#include "kernels/cpu/simd/dispatch.h"

namespace lockstep {
namespace cpu {
namespace {

// Indices and lengths come from data. Reading them is cheap, and a wrong one would corrupt memory.
struct CheckIndices {
  static void within(const Tensor& indices, int64_t first, int64_t end, std::string_view what) {
    for (const int32_t index : std::span(indices.as<int32_t>(), indices.count())) {
      if (index < first || index >= end) {
        throw RunError("CPU: {} {} is outside 0 to {}", what, index, end - 1);
      }
    }
  }

  void operator()(const kernels::Copy& k) const { within(k.places, 0, k.out.rows, "cache row"); }
  void operator()(const kernels::ChooseTokens& k) const {
    within(k.adjusted, -k.classes, k.classes, "token");
  }
  void operator()(const kernels::Embedding& k) const {
    for (const auto& [table, ids] : k.lookups) within(ids, INT32_MIN, table.rows, "embedding id");
  }
  void operator()(const kernels::EmbeddingBackward& k) const {
    within(k.ids, INT32_MIN, k.grad_table.rows, "embedding id");
  }
  void operator()(const kernels::Combine& k) const {
    within(k.places, INT32_MIN, k.x.rows, "routed row");
  }
  void operator()(const kernels::DeltaRule& k) const {
    within(k.slots, 0, k.memories.rows, "memory");
  }
  void operator()(const kernels::CrossEntropy& k) const {
    within(k.labels, kernels::padding_label, k.classes, "label");
  }
  void operator()(const kernels::PointwiseLoss& k) const {
    within(k.labels, kernels::padding_label, 2, "label");
  }
  void operator()(const kernels::Attention& k) const {
    const int32_t* offsets = k.key_offsets.as<int32_t>();
    for (int64_t sequence = 0; sequence < k.sequences(); ++sequence) {
      const int64_t rows = offsets[sequence + 1] - offsets[sequence];
      const int64_t keys = k.key_counts ? k.key_counts.as<int32_t>()[sequence] : rows;
      if (const int64_t room = std::min(rows, k.longest_key); keys < 0 || keys > room) {
        throw RunError("CPU: attention got {} keys in a sequence, and room for {}", keys, room);
      }
    }
  }
  void operator()(const kernels::AttentionBackward& k) const { (*this)(k.forward); }
  void operator()(const auto&) const {}
};

// Which products oneDNN gets in place of our own kernels. `never` also turns their bf16 engines
// off.
enum class UseOneDnn { unset, never, bf16, always };

UseOneDnn read_setting() {
  const char* text = std::getenv("LOCKSTEP_ONEDNN");
  if (text == nullptr) return UseOneDnn::unset;
  const std::string_view setting = text;
  if (setting == "never") return UseOneDnn::never;
  if (setting == "bf16") return UseOneDnn::bf16;
  if (setting == "always") return UseOneDnn::always;
  throw InputError("LOCKSTEP_ONEDNN: '{}' is none of never, bf16 and always", setting);
}

// Kernels run at once, on the caller's thread and OpenMP's, so the queue is always empty.
class Cpu final : public Device {
 public:
  explicit Cpu(int threads) : threads_(threads) {}

  DeviceInfo info() const override {
    using enum bf16::Engine;
    return {.kind = DeviceKind::cpu,
            .name = "CPU",
            .model = vector_instructions() + (engine_ == tiles  ? " with AMX"
                                              : engine_ == dots ? " with bf16"
                                                                : ""),
            .fastest_precision = engine_ == none ? DType::f32 : DType::bf16};
  }

  // The system does not count an allocation until its pages are touched, so we do.
  int64_t free_bytes() const override { return std::min(available_memory(), unallocated_); }

  Buffer allocate(int64_t bytes, std::string_view purpose) override {
    void* memory = bytes <= unallocated_ ? allocate_pages(bytes) : nullptr;
    if (memory == nullptr) {
      throw RunError("CPU: out of memory: {} for {}, and {} is free", log::human_bytes(bytes),
                     purpose, log::human_bytes(free_bytes()));
    }
    unallocated_ -= bytes;
    return {memory, [this, bytes](void* pointer) {
              std::free(pointer);
              unallocated_ += bytes;
            }};
  }

  void upload(const void* from, const Tensor& to) override {
    if (to.bytes() > 0) std::memcpy(to.data, from, to.bytes());
  }
  void download(const Tensor& from, void* to) override {
    if (from.bytes() > 0) std::memcpy(to, from.data, from.bytes());
  }
  void synchronize() override {}

  Buffer allocate_on_host(int64_t bytes, std::string_view purpose) override {
    return allocate(bytes, purpose);
  }
  uint64_t start_transfer(const Tensor& on_device, void* on_host, Toward toward) override {
    toward == Toward::device ? upload(on_host, on_device) : download(on_device, on_host);
    return 0;
  }
  void await_transfer(uint64_t /*ticket*/) override {}

  void prepare(const kernels::Kernel& largest) override {
    const int64_t bytes = cpu_workspace_bytes(largest, threads_);
    if (bytes > workspace_bytes_) {
      workspace_bytes_ = 0;
      workspace_.reset();
      workspace_ = allocate(bytes, "the kernels' workspace");
      workspace_bytes_ = bytes;
    }
    const auto* product = std::get_if<kernels::Matmul>(&largest);
    if (product == nullptr) return;
    if (goes_to_onednn(*product)) onednn_.check(product->item(0), team_for(largest));
    if (const DType dtype = product->a.dtype;
        dtype != DType::f32 && dtype != info().fastest_precision) {
      log::warn_once(
          fmt::format("this CPU computes {0} in fp32: values round and overflow as {0}, "
                      "but run at the speed of fp32",
                      name_of(dtype)));
    }
  }

  void run(const kernels::Kernel& kernel) override {
    if (const auto* grouped = std::get_if<kernels::GroupedMatmul>(&kernel)) {
      return grouped->for_each_group([&](const auto& one) { run(one); });
    }
    std::visit(CheckIndices{}, kernel);
    const auto* product = std::get_if<kernels::Matmul>(&kernel);
    if (product != nullptr && goes_to_onednn(*product)) {
      for (int64_t i = 0; i < product->batch; ++i)
        onednn_.multiply(product->item(i), team_for(kernel));
    } else {
      dispatch(kernel, team_for(kernel));
    }
  }

 private:
  bool goes_to_onednn(const kernels::Matmul& product) const {
    const bool always = use_onednn_ == UseOneDnn::always;
    const bool for_bf16 = always ? engine_ != bf16::Engine::none
                                 : use_onednn_ == UseOneDnn::bf16 && engine_ == bf16::Engine::dots;
    const DType dtype = product.a.dtype;
    return (dtype == DType::bf16 ? for_bf16 : dtype == DType::f32 && always) &&
           OneDnn::suits(product.item(0));
  }

  Team team_for(const kernels::Kernel& kernel) const {
    const int64_t bytes = cpu_workspace_bytes(kernel, threads_);
    if (bytes > workspace_bytes_)
      throw RunError("CPU: a kernel is larger than it was prepared for");
    return {threads_, std::span(static_cast<std::byte*>(workspace_.get()), bytes), engine_};
  }

  int threads_;
  UseOneDnn use_onednn_ = read_setting();
  bf16::Engine engine_ =
      use_onednn_ == UseOneDnn::never ? bf16::Engine::none : bf16::fastest_engine();
  OneDnn onednn_;
  int64_t unallocated_ = available_memory();
  Buffer workspace_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Device> open_cpu(int threads) {
  if (threads < 1) throw RunError("CPU: cannot run on {} threads", threads);
  return std::make_unique<cpu::Cpu>(threads);
}

}  // namespace lockstep
