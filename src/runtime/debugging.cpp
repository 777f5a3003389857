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
    in_parts(run.locate(result), [&](const Tensor& part, int64_t) {
      std::vector<float> raw(part.count());
      std::vector<float> values(part.count());
      run.device().download(part, raw.data());
      widen(raw.data(), part.dtype, values.data(), part.count());
      finite = finite && all_finite(values);
    });
    if (!finite) return result;
  }
  return {};
}

}  // namespace lockstep
