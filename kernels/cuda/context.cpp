#include "kernels/cuda/context.h"

#include <iterator>
#include <limits>

#include "core/error.h"
#include "core/log.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/stamps.h"

namespace lockstep::cuda {

void check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw RunError("CUDA: {}: {} ({})", what, cudaGetErrorString(status), cudaGetErrorName(status));
}

std::string_view name_of(const kernels::Kernel& kernel) {
  // In the order of the alternatives.
  // clang-format off
  static constexpr std::string_view names[] = {
      "zero", "copy", "matmul", "column sum", "embedding", "embedding backward", "dropout", "norm",
      "norm backward", "activation", "activation backward", "sinusoids", "rotary",
      "rotary backward", "attention", "attention backward", "add bias", "relative bias", "relative bias backward", "cross-entropy", "binary cross-entropy",
      "sum", "accumulate", "exact squares", "AdamW", "Muon's momentum",
      "normalize", "Muon's step"};
  // clang-format on
  static_assert(std::size(names) == std::variant_size_v<kernels::Kernel>);
  return names[kernel.index()];
}

void note_slow_path(const Context& context, std::string_view reason) {
  if (context.plain) return;
  log::warn_once(fmt::format("{} takes a slow path on the GPU: {}", context.name, reason));
}

void run_any(Context context, const kernels::Kernel& kernel) {
  context.name = name_of(kernel);
  std::visit([&](const auto& arguments) { run(context, arguments); }, kernel);
}

void before_launch(const Context& context, const void* kernel, const Grid& grid) {
  if (grid.blocks > std::numeric_limits<int32_t>::max()) {
    throw RunError("{} needs {} blocks, more than CUDA allows", context.name, grid.blocks);
  }
  if (grid.shared_bytes == 0) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(grid.shared_bytes)),
        context.name);
}

void after_launch(const Context& context) {
  ++launch_count();
  // The last error may be only an earlier poll's answer.
  const cudaError_t status = cudaGetLastError();
  if (status != cudaErrorNotReady) check(status, context.name);
}

void run(const Context& context, const kernels::Zero& zero) {
  if (zero.out.count() == 0) return;
  ++launch_count();
  check(cudaMemsetAsync(zero.out.data, 0, zero.out.bytes(), context.stream), context.name);
}

}  // namespace lockstep::cuda
