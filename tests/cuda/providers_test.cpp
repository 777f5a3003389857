// Providers and their self-checks, in one process. test_providers.py has the whole job.
#include "kernels/cuda/runtime/providers.h"

#include "kernels/cuda/self_check/problems.h"
#include "tests/cuda/fixture.h"
#include "tests/kernels/attention_cases.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// One of each kernel that has a fast variant, as a plan has it: shapes without data.
std::vector<Kernel> fast_kernels() {
  const Tensor x{nullptr, bf16, 600, 64}, vector{nullptr, bf16, 1, 64}, floats{nullptr, f32, 1, 64};
  const Attention attention{.q = x, .k = x, .v = x, .head_size = 32};
  const Tensor offsets{nullptr, i32, 2, 1};
  const CausalConvolution convolution{x, {nullptr, bf16, 64, 4}};
  const DeltaRule rule{.qkv = x,
                       .log_rates = {nullptr, bf16, 1, 8},
                       .offsets = offsets,
                       .key_heads = 1,
                       .key_size = 8,
                       .out = x};
  return {Copy{x, x},
          Matmul{.a = x, .b = x.slice_rows(0, 64), .out = x},
          GroupedMatmul{{.a = x, .b = x.slice_rows(0, 64), .out = x}, offsets},
          convolution,
          CausalConvolutionBackward{.forward = convolution, .grad_x = x},
          rule,
          DeltaRuleBackward{.forward = rule, .grad_qkv = x},
          ColumnSum{x, floats},
          Embedding{.out = x},
          EmbeddingBackward{.grad_out = x},
          Dropout{.x = x, .mask = {.rate = 0.1f}},
          Norm{.x = x, .out = x},
          NormBackward{.grad_out = x, .sum = x},
          Activation{.x = x, .out = x},
          ActivationBackward{.x = x, .grad_out = x},
          Rotary{.x = x, .sinusoids = floats},
          RotaryBackward{{.x = x, .sinusoids = floats}, x},
          attention,
          AttentionBackward{attention},
          CrossEntropy{.logits = x, .classes = 60},
          Sum{.x = x},
          Accumulate{floats, floats},
          AdamW{.weights = floats, .working = vector}};
}

Attention attention_like(DType dtype, int64_t head_size, int64_t group = 1) {
  const Tensor q{nullptr, dtype, 64, group * head_size}, k{nullptr, dtype, 64, head_size};
  return {.q = q, .k = k, .v = k, .head_size = head_size, .causal = true};
}

class Providers : public CudaBackend {
 protected:
  // The providers that fail in turn, until one passes.
  std::vector<std::string> step_down_for(const std::vector<Kernel>& kernels) {
    std::vector<std::string> failed;
    for (auto faults = gpu->self_check(kernels, ""); !faults.empty();
         faults = gpu->self_check(kernels, "")) {
      failed.push_back(faults.front().provider);
      gpu->step_down(faults.front());
    }
    return failed;
  }

  // What a self-check finds if `spoil` comes after the provider on trial.
  std::string difference_after(const Kernel& like,
                               const std::function<void(const Kernel&)>& spoil) {
    return cuda::compare_with_plain(*gpu, like, [&](const Kernel& small, bool plain) {
      gpu->prepare(small);
      gpu->run(small);
      if (!plain) spoil(small);
    });
  }
};

TEST_F(Providers, EveryHeadSizeHasTensorCoresOnEveryCard) {
  const auto chosen = [](int architecture, const Attention& kernel) {
    const cuda::ProviderChoice choice({architecture, architecture == 90});
    EXPECT_EQ(choice.first_for(kernel), choice.first_for(AttentionBackward{kernel}));
    return cuda::providers_of(kernel)[choice.first_for(kernel)].name;
  };
  for (int64_t size = 1; size <= 256; ++size) {
    const bool is_flash = size % 8 == 0 && size <= 128;
    for (const int old : {70, 75}) EXPECT_EQ(chosen(old, attention_like(f16, size)), "wmma");
    for (const DType dtype : {f16, bf16}) {
      const Attention kernel = attention_like(dtype, size);
      EXPECT_EQ(chosen(80, kernel), is_flash ? "mma" : "wmma");
      EXPECT_EQ(chosen(90, kernel), size % 8 != 0 ? "wmma" : size > 32 ? "wgmma" : "mma");
    }
  }
  EXPECT_EQ(chosen(75, attention_like(bf16, 64)), "the plain kernel");
  EXPECT_EQ(chosen(90, attention_like(f32, 64)), "the plain kernel");
}

TEST_F(Providers, SoundOnesPassAndAreCheckedOnce) {
  std::vector<Kernel> kernels = fast_kernels();
  Attention biased = attention_like(f16, 80, 2);
  biased.bias = {nullptr, f32, 64, 2 * 9};
  biased.prefix = {nullptr, i32, 1, 1};
  biased.mask.rate = 0.1f;
  for (const Attention& forward : {biased, attention_like(bf16, 128), attention_like(bf16, 136)}) {
    kernels.insert(kernels.end(), {forward, AttentionBackward{forward}});
  }
  const int64_t bytes = counters.live_bytes;
  EXPECT_THAT(step_down_for(kernels), IsEmpty());
  EXPECT_EQ(counters.live_bytes, bytes);

  const sim::Counters before = counters;
  EXPECT_THAT(step_down_for(kernels), IsEmpty());
  EXPECT_EQ(counters.launches + counters.gemms, before.launches + before.gemms);
}

TEST_F(Providers, ASelfCheckNoticesAnyFastKernelThatWritesNothing) {
  const cuda::TrialRun only_the_plain = [&](const Kernel& small, bool plain) {
    if (!plain) return;
    gpu->prepare(small);
    gpu->run(small);
  };
  for (const Kernel& kernel : fast_kernels()) {
    if (std::holds_alternative<Matmul>(kernel)) continue;
    EXPECT_THAT(cuda::compare_with_plain(*gpu, kernel, only_the_plain),
                HasSubstr("plain kernel gives"))
        << cuda::name_of(kernel);
  }
}

TEST_F(Providers, ASelfCheckSeesTheSmallEntriesOfASoftmaxGradient) {
  const CrossEntropy loss{.logits = {nullptr, bf16, 2, 50304}, .classes = 50257};
  const auto lose_some = [&](const Kernel& small) {
    gpu->run(Zero{{std::get<CrossEntropy>(small).logits.data, bf16, 1, 64}});
  };
  EXPECT_THAT(difference_after(loss, lose_some), HasSubstr("gradient[0, "));
}

TEST_F(Providers, AttentionIsCheckedAsTheRunUsesItOverSeveralTiles) {
  Attention like = attention_like(f16, 40, 3);
  like.mask.rate = 0.25f;
  const auto lose_a_late_row = [&](const Kernel& small) {
    const auto& k = std::get<Attention>(small);
    EXPECT_EQ(k.head_size, 40);
    EXPECT_EQ(k.heads() / k.key_heads(), 3);
    EXPECT_EQ(k.mask.rate, 0.25f);
    EXPECT_TRUE(k.causal);
    gpu->run(Zero{k.out.slice_rows(270, 1)});
  };
  EXPECT_THAT(difference_after(like, lose_a_late_row), HasSubstr("out[270, "));
}

TEST_F(Providers, ForwardAndBackwardStepDownTogether) {
  const AttentionBackward backward =
      make_attention(rig, bf16, {.queries = {70}, .head_size = 64, .causal = true});
  sim::settings().wrong = sim::Faulty::wgmma;
  EXPECT_THROW(rig.check(backward.forward), RunError);
  EXPECT_THAT(
      gpu->self_check(std::vector<Kernel>{backward}, "").at(0).message,
      HasSubstr("the self-check of attention backward (bf16, head size 64, causal) by wgmma "
                "failed on simulated sm_90 (CUDA 1"));
  EXPECT_THAT(step_down_for({backward.forward}), ElementsAre("wgmma"));
  rig.check(backward.forward);
  rig.check(backward);

  sim::settings().wrong = sim::Faulty::mma;
  EXPECT_THAT(step_down_for({attention_like(bf16, 32)}), ElementsAre("mma", "wmma"));
  rig.check(backward.forward);
  rig.check(backward);
}

TEST_F(Providers, AProductThatLosesOneTermGetsAnotherAlgorithm) {
  const Matmul forward = linear(640);
  const Matmul gradient{.a = rig.normal(bf16, 4096, 24),
                        .b = rig.normal(bf16, 4096, 16),
                        .out = rig.output(bf16, 24, 16),
                        .transpose_a = true};
  const Matmul batched{.a = rig.normal(f32, 3 * 20, 8),
                       .b = rig.normal(f32, 3 * 8, 12),
                       .out = rig.output(f32, 3 * 20, 12),
                       .addend = rig.normal(f32, 3 * 20, 12),
                       .scale = 0.3f,
                       .keep = 0.7f,
                       .batch = 3};
  sim::settings().wrong = sim::Faulty::gemm;
  EXPECT_THROW(rig.check(forward), RunError);
  for (const Matmul& product : {forward, gradient, batched}) {
    EXPECT_THAT(step_down_for({product}), ElementsAre("cuBLASLt's first algorithm"));
    const int64_t gemms = counters.gemms;
    rig.check_once(product);
    EXPECT_EQ(counters.gemms, gemms + 1);
  }
}

// Only the multiples of 64 below this depth may be split, and so have another algorithm.
TEST_F(Providers, EachAlgorithmOfAProductIsChecked) {
  const Tensor x{nullptr, f16, 1000, 8};
  const Matmul gradient{.a = x, .b = x, .out = {nullptr, f32, 8, 8}, .transpose_a = true};
  sim::settings().gemm_overflows = counters.gemms_run + 3;
  EXPECT_THAT(gpu->self_check(std::vector<Kernel>{gradient}, "").at(0).message,
              HasSubstr("out[0, 0] of 8 x 8 is inf"));
}

TEST_F(Providers, PreparingKeepsExactlyThePlannedWorkspace) {
  for (const Kernel& kernel : fast_kernels()) {
    const int64_t before = counters.live_bytes;
    const auto fresh = open_gpu(0);
    fresh->prepare(kernel);
    EXPECT_EQ(counters.live_bytes - before, gpu_workspace_bytes(kernel)) << cuda::name_of(kernel);
  }
}

}  // namespace
}  // namespace lockstep::testing
