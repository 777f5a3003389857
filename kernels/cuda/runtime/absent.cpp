// Stands in for the back end in a CPU-only build.
#include "core/error.h"
#include "kernels/device.h"

namespace lockstep {

VisibleGpus visible_gpus() { return {.why_none = "this build has no CUDA back end"}; }

std::unique_ptr<Device> open_gpu(int index) {
  throw InputError("cannot open GPU {}: {}", index, visible_gpus().why_none);
}

void serve_self_checks() {}

}  // namespace lockstep
