// Highway compiles this file once for each instruction set. The kernels are headers of one
// translation unit because parsing Highway takes longer than compiling most of them.
#include "kernels/cpu/dispatch.h"

#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/dispatch.cpp"
#include <hwy/foreach_target.h>

// Each of these is read once per instruction set, so none has an include guard. Helpers come first.
#include "kernels/cpu/vectors-inl.h"

#include "kernels/cpu/column_sum-inl.h"
#include "kernels/cpu/copy-inl.h"
#include "kernels/cpu/dropout-inl.h"
#include "kernels/cpu/tiles-inl.h"

#include "kernels/cpu/activation-inl.h"
#include "kernels/cpu/adamw-inl.h"
#include "kernels/cpu/attention-inl.h"
#include "kernels/cpu/attention_backward-inl.h"
#include "kernels/cpu/cross_entropy-inl.h"
#include "kernels/cpu/embedding-inl.h"
#include "kernels/cpu/matmul-inl.h"
#include "kernels/cpu/norm-inl.h"
#include "kernels/cpu/relative_bias-inl.h"
#include "kernels/cpu/rotary-inl.h"
#include "kernels/cpu/sum-inl.h"

#include "kernels/cpu/muon-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

void run_any(const kernels::Kernel& kernel, const Team& team) {
  std::visit([&](const auto& arguments) { run(arguments, team); }, kernel);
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
