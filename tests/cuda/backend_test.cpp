// What the CUDA back end promises beyond each kernel's results, seen on the simulator.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>

#include "core/error.h"
#include "core/progress.h"
#include "kernels/cuda/context.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/self_check.h"
#include "tests/kernels/attention_cases.h"
#include "tests/simulator/settings.h"

namespace lockstep::testing {
namespace {

using namespace kernels;
using enum DType;
using ::testing::HasSubstr;
using ::testing::Not;

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::string warnings_of(const std::function<void()>& action) {
  ::testing::internal::CaptureStderr();
  const std::string error = error_of(action);
  std::string warnings = ::testing::internal::GetCapturedStderr();
  EXPECT_EQ(error, "no error");
  return warnings;
}

class CudaBackend : public ::testing::Test {
 protected:
  ~CudaBackend() override { sim::settings() = original; }

  Matmul linear(int64_t rows) {
    return {.a = rig.normal(f16, rows, 16),
            .b = rig.normal(f16, 24, 16),
            .bias = rig.normal(f16, 1, 24),
            .out = rig.output(f16, rows, 24),
            .transpose_b = true};
  }

  const sim::Settings original = sim::settings();
  const sim::Counters& counters = sim::counters();
  const std::unique_ptr<Device> gpu = open_gpu(0);
  Rig rig{*gpu};
};

// One of each kernel that has a fast variant, as `prepare` may get it: shapes without data.
std::vector<Kernel> fast_kernels() {
  const Tensor x{nullptr, bf16, 600, 64}, vector{nullptr, bf16, 1, 64}, floats{nullptr, f32, 1, 64};
  const Attention attention{.q = x, .k = x, .v = x, .head_size = 32};
  return {Copy{x, x},
          Matmul{.a = x, .b = x, .out = x},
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

TEST_F(CudaBackend, ASelfCheckNoticesAnyFastKernelThatWritesNothing) {
  for (const Kernel& kernel : fast_kernels()) {
    const auto only_the_twin = [&](const Kernel& small, bool plain) {
      if (!plain) return;
      gpu->prepare(small);
      gpu->run(small);
    };
    EXPECT_THAT(error_of([&] { cuda::SelfChecks().check(*gpu, kernel, only_the_twin); }),
                HasSubstr(fmt::format("the self-check of {} (", cuda::name_of(kernel))));
  }
}

TEST_F(CudaBackend, ASelfCheckSeesTheSmallEntriesOfASoftmaxGradient) {
  const auto loses_some = [&](const Kernel& small, bool plain) {
    gpu->prepare(small);
    gpu->run(small);
    if (!plain) gpu->run(Zero{{std::get<CrossEntropy>(small).logits.data, bf16, 1, 64}});
  };
  const CrossEntropy loss{.logits = {nullptr, bf16, 2, 50304}, .classes = 50257};
  EXPECT_THAT(error_of([&] { cuda::SelfChecks().check(*gpu, loss, loses_some); }),
              HasSubstr("failed: gradient[0, "));
}

TEST_F(CudaBackend, FaultyTensorCoresAreRefusedEveryTime) {
  const AttentionBackward backward = make_attention(rig, bf16, {.queries = {4}, .causal = true});
  sim::settings().faulty_mma = true;
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT(error_of([&] { gpu->prepare(backward.forward); }),
                HasSubstr("the self-check of attention (bf16, head size 32, causal) failed: out["));
  }
  EXPECT_THAT(error_of([&] { gpu->prepare(backward); }), HasSubstr("failed: grad_q["));
}

TEST_F(CudaBackend, AFaultyProductIsRefused) {
  sim::settings().gemm_overflows = counters.gemms + 1;
  EXPECT_THAT(error_of([&] { gpu->prepare(linear(4)); }), HasSubstr("failed: out[0, 0] is inf"));
}

TEST_F(CudaBackend, AVariantIsCheckedOnce) {
  for (const Kernel& kernel : fast_kernels()) gpu->prepare(kernel);
  const int64_t launches = counters.launches;
  for (const Kernel& kernel : fast_kernels()) gpu->prepare(kernel);
  EXPECT_EQ(counters.launches, launches);
}

TEST_F(CudaBackend, PreparingKeepsExactlyThePlannedWorkspace) {
  for (const Kernel& kernel : fast_kernels()) {
    const int64_t before = counters.live_bytes;
    const auto fresh = open_gpu(0);
    fresh->prepare(kernel);
    EXPECT_EQ(counters.live_bytes - before, gpu_workspace_bytes(kernel)) << cuda::name_of(kernel);
  }
}

TEST_F(CudaBackend, AKernelBeyondItsWorkspaceIsRefused) {
  const ColumnSum sum{rig.normal(f32, 1000, 4), rig.output(f32, 1, 4)};
  gpu->prepare(ColumnSum{sum.x.slice_rows(0, 300), sum.out});
  EXPECT_THAT(error_of([&] { gpu->run(sum); }), HasSubstr("column sum was not prepared"));
}

TEST_F(CudaBackend, RaggedRowsShareTheirSearchesAndAllocateNothing) {
  const Matmul forward = linear(256);
  const Matmul weight_gradient{
      .a = forward.out, .b = forward.a, .out = rig.output(f32, 24, 16), .transpose_a = true};
  gpu->prepare(forward);
  gpu->prepare(weight_gradient);

  const sim::Counters before = counters;
  for (int64_t rows = 129; rows <= 256; ++rows) {
    Matmul first = forward, second = weight_gradient;
    first.a.rows = first.out.rows = second.a.rows = second.b.rows = rows;
    gpu->run(first);
    gpu->run(second);
  }
  gpu->synchronize();
  EXPECT_EQ(counters.gemms - before.gemms, 2 * 128);
  EXPECT_EQ(counters.gemm_searches - before.gemm_searches, 2 * 4);
  EXPECT_EQ(counters.allocations, before.allocations);
}

TEST_F(CudaBackend, AStretchThatComesBackIsReplayedOnNewData) {
  const Buffer memory = gpu->allocate(512, "a sum");
  const Tensor x{memory.get(), f32, 1, 1}, total{x.at(0, 64), f32, 1, 1};
  const Accumulate add{.x = x, .total = total, .accumulate = true};
  gpu->prepare(add);
  gpu->run(Zero{total});

  const sim::Counters before = counters;
  for (const float value : {1.f, 2.f, 4.f, 8.f, 16.f}) {
    gpu->upload(&value, x);
    gpu->begin_stretch(7);
    for (int i = 0; i < 100; ++i) gpu->run(add);
    gpu->end_stretch();
  }
  float sum = 0;
  gpu->download(total, &sum);
  EXPECT_EQ(sum, 3100);
  EXPECT_EQ(counters.launches - before.launches, 300);  // twice directly, and once to capture
  EXPECT_EQ(counters.graph_launches - before.graph_launches, 3);
}

TEST_F(CudaBackend, WithoutAnAlgorithmAProductIsRightAndSaysSo) {
  sim::settings().no_bias_algorithm = true;
  EXPECT_THAT(warnings_of([&] { rig.check(linear(9)); }),
              AllOf(HasSubstr("no algorithm that adds the bias"), Not(HasSubstr("plain kernel"))));
  sim::settings().no_algorithm = true;
  EXPECT_THAT(warnings_of([&] { rig.check(linear(70)); }), HasSubstr("plain kernel is far slower"));
}

TEST_F(CudaBackend, OnlyASlowPathWarnsAndOnlyOnce) {
  const auto activate = [&](int64_t width) {
    return warnings_of([&] {
      rig.check(Activation{.x = rig.normal(f16, 2, width), .out = rig.output(f16, 2, width)});
    });
  };
  EXPECT_EQ(activate(16), "");
  EXPECT_THAT(activate(15), HasSubstr("activation takes a slow path"));
  EXPECT_EQ(activate(13), "");
}

TEST_F(CudaBackend, CopiesLongerThanTheStagingRingArriveWhole) {
  std::vector<int32_t> sent(5'000'001), received(sent.size());
  std::iota(sent.begin(), sent.end(), 0);
  const Buffer buffer = gpu->allocate(std::ssize(sent) * 4, "a test");
  const Tensor tensor{buffer.get(), i32, std::ssize(sent), 1};
  const int64_t pageable = counters.pageable_copies;
  gpu->upload(sent.data(), tensor);
  gpu->download(tensor, received.data());
  EXPECT_TRUE(sent == received);
  EXPECT_EQ(counters.pageable_copies, pageable);
}

TEST_F(CudaBackend, SmallUploadsDoNotWaitAndLeaveTheirSourceFree) {
  std::vector<int32_t> expected(1000), received(expected.size());
  const Tensor tensor = rig.column(expected);
  gpu->synchronize();
  const int64_t queries = counters.vain_queries;
  for (int32_t value = 0; value < tensor.rows; ++value) {
    gpu->upload(&value, tensor.slice_rows(value, 1));
    expected[value] = value;
  }
  EXPECT_EQ(counters.vain_queries, queries);
  gpu->download(tensor, received.data());
  EXPECT_EQ(received, expected);
}

TEST_F(CudaBackend, ALongQueueIsPolledButNotDrained) {
  sim::settings().patience = 60;
  const Tensor tensor = rig.output(f32, 1, 4);
  gpu->synchronize();
  const sim::Counters before = counters;
  for (int i = 0; i < 1000; ++i) gpu->run(Zero{tensor});
  EXPECT_GT(counters.vain_queries, before.vain_queries);
  gpu->synchronize();
  EXPECT_EQ(counters.host_waits, before.host_waits + 1);
}

TEST_F(CudaBackend, AFailureFreesNothingOnceCollectivesMayBeStuck) {
  const auto bytes_left_by_a_failure = [&] {
    const int64_t before = counters.live_bytes;
    error_of([&] {
      const Buffer buffer = gpu->allocate(1024, "a test");
      throw RunError("a failure");
    });
    return counters.live_bytes - before;
  };
  EXPECT_EQ(bytes_left_by_a_failure(), 0);
  auto& hooked = dynamic_cast<cuda::Gpu&>(*gpu);
  hooked.set_wait_hooks({.attend = [] {}});
  hooked.set_wait_hooks({});
  EXPECT_EQ(bytes_left_by_a_failure(), 1024);
}

TEST_F(CudaBackend, AWaitIsNamedAfterWhatHoldsItUp) {
  const Tensor tensor = rig.output(f32, 1, 4);
  std::vector<std::string> names;
  auto& hooked = dynamic_cast<cuda::Gpu&>(*gpu);
  hooked.set_wait_hooks(
      {.attend =
           [&] {
             const std::string name = progress::snapshot().waiting_in;
             if (!name.empty() || !names.empty()) names.push_back(name);
           },
       .blocking_collective = [&] { return names.empty() ? "all-reduce 7" : ""; }});
  // How many polls a wait takes is up to the simulator.
  for (int attempt = 0; attempt < 1000 && names.size() < 2; ++attempt) {
    gpu->run(Zero{tensor});
    gpu->synchronize();
  }
  hooked.set_wait_hooks({});
  ASSERT_GE(names.size(), 2);
  EXPECT_EQ(names[0], "all-reduce 7");
  EXPECT_EQ(names[1], "") << "waiting for its own kernels, a rank is at work";
}

TEST_F(CudaBackend, AFailedCollectiveEndsAWaitEvenOnAnEmptyQueue) {
  auto& hooked = dynamic_cast<cuda::Gpu&>(*gpu);
  hooked.set_wait_hooks({.attend = [] { throw RunError("NCCL has failed"); }});
  EXPECT_EQ(error_of([&] { gpu->synchronize(); }), "NCCL has failed");
  hooked.set_wait_hooks({});
}

TEST_F(CudaBackend, RunningOutOfMemoryNamesThePurposeAndIsNotFatal) {
  EXPECT_THAT(error_of([&] { gpu->allocate(int64_t{1} << 40, "activations"); }),
              AllOf(HasSubstr("GPU 0: out of memory"), HasSubstr("wanted for activations")));
  rig.check(Copy{rig.normal(f32, 1, 8), rig.output(f16, 1, 8)});
}

TEST_F(CudaBackend, AGpuThatIsNotThereIsBadInput) {
  EXPECT_THROW(open_gpu(visible_gpus().count), InputError);
  sim::settings().visible_gpus.clear();
  EXPECT_NE(visible_gpus().why_none, "");
  EXPECT_THAT(error_of([] { open_gpu(0); }), HasSubstr(visible_gpus().why_none));
}

}  // namespace
}  // namespace lockstep::testing
