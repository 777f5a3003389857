// Highway compiles this file once for each instruction set. The kernels are headers of one
// translation unit because parsing Highway takes longer than compiling most of them.
#include "kernels/cpu/simd/dispatch.h"

#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/dispatch.cpp"
#include <hwy/foreach_target.h>

// Each of these is read once per instruction set, so none has an include guard. Helpers come first.
#include "kernels/cpu/simd/vectors-inl.h"

#include "kernels/cpu/ops/column_sum-inl.h"
#include "kernels/cpu/ops/copy-inl.h"
#include "kernels/cpu/ops/dropout-inl.h"
#include "kernels/cpu/simd/tiles-inl.h"

#include "kernels/cpu/ops/attention_task-inl.h"

#include "kernels/cpu/ops/attention_decoding-inl.h"

#include "kernels/cpu/ops/activation-inl.h"
#include "kernels/cpu/ops/adamw-inl.h"
#include "kernels/cpu/ops/attention-inl.h"
#include "kernels/cpu/ops/attention_backward-inl.h"
#include "kernels/cpu/ops/convolution-inl.h"
#include "kernels/cpu/ops/cross_entropy-inl.h"
#include "kernels/cpu/ops/delta_rule-inl.h"
#include "kernels/cpu/ops/embedding-inl.h"
#include "kernels/cpu/ops/experts-inl.h"
#include "kernels/cpu/ops/matmul-inl.h"
#include "kernels/cpu/ops/norm-inl.h"
#include "kernels/cpu/ops/relative_bias-inl.h"
#include "kernels/cpu/ops/rotary-inl.h"
#include "kernels/cpu/ops/sum-inl.h"
#include "kernels/cpu/ops/thin_matmul-inl.h"

#include "kernels/cpu/ops/choose_tokens-inl.h"
#include "kernels/cpu/ops/muon-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

void run_any(const kernels::Kernel& kernel, const Team& team) {
  std::visit(
      [&]<class K>(const K& arguments) {
        // The device takes a grouped product apart.
        if constexpr (!std::is_same_v<K, kernels::GroupedMatmul>) run(arguments, team);
      },
      kernel);
}

int64_t target() { return HWY_TARGET; }

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(run_any);
HWY_EXPORT(target);

void dispatch(const kernels::Kernel& kernel, const Team& team) {
  HWY_DYNAMIC_DISPATCH(run_any)(kernel, team);
}

std::string vector_instructions() {
  switch (HWY_DYNAMIC_DISPATCH(target)()) {
    case HWY_AVX3: return "AVX-512";
    case HWY_AVX2: return "AVX2";
    case HWY_NEON: return "NEON";
    default: return "scalar";
  }
}

}  // namespace lockstep::cpu
#endif
