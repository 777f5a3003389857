#include "kernels/cuda/runtime/context.h"

#include <limits>

#include "core/error.h"
#include "core/log.h"
#include "kernels/cost.h"
#include "kernels/cuda/runtime/gpu.h"
#include "kernels/cuda/runtime/stamps.h"
#include "kernels/cuda/simt/launch.h"

namespace lockstep::cuda {

void check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw RunError("CUDA: {}: {} ({})", what, cudaGetErrorString(status), cudaGetErrorName(status));
}

std::string_view name_of(const kernels::Kernel& kernel) { return kernels::cost_of(kernel).kind; }

void note_slow_path(const Context& context, std::string_view reason) {
  if (context.quiet) return;
  log::warn_once(fmt::format("{} takes a slow path on the GPU: {}", context.name, reason));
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
