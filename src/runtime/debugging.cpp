#include "runtime/debugging.h"

#include "runtime/staging.h"

namespace lockstep {

void poison_dead_buffers(const Executor::Run& run, int step) {
  static const std::vector<int32_t> ones(staging_values, -1);  // NaN in every floating-point type
  for (const ArenaBuffer& buffer : run.program().buffers) {
    if (buffer.last_step != step) continue;
    in_parts({run.locate(buffer.value).data, DType::i32, 1, buffer.bytes / size_of(DType::i32)},
             [&](const Tensor& part, int64_t) { run.device().upload(ones.data(), part); });
  }
}

Value non_finite_result(const Executor::Run& run, int step) {
  for (const Value result : run.program().steps[step].results) {
    bool finite = true;
    download_parts(run.device(), run.locate(result),
                   [&](auto part) { finite &= all_finite(part); });
    if (!finite) return result;
  }
  return {};
}

}  // namespace lockstep
