// What the CUDA back end promises beyond each kernel's results, seen on the simulator.
#include <numeric>

#include "core/error.h"
#include "core/progress.h"
#include "kernels/cuda/runtime/gpu.h"
#include "tests/cuda/fixture.h"

namespace lockstep::testing {
namespace {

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
  // Four buckets each, and two more for the depths that are multiples of 64.
  EXPECT_EQ(counters.gemm_searches - before.gemm_searches, 2 * 4 + 2);
  EXPECT_EQ(counters.allocations, before.allocations);
}

TEST_F(CudaBackend, ACaptureThatComesBackIsReplayedOnNewData) {
  const Buffer memory = gpu->allocate(512, "a sum");
  const Tensor x{memory.get(), f32, 1, 1}, total{x.at(0, 64), f32, 1, 1};
  const Accumulate add{.x = x, .total = total, .accumulate = true};
  gpu->prepare(add);
  gpu->run(Zero{total});

  const sim::Counters before = counters;
  for (const float value : {1.f, 2.f, 4.f, 8.f, 16.f}) {
    gpu->upload(&value, x);
    gpu->begin_capture(7, Recurs::throughout);
    for (int i = 0; i < 100; ++i) gpu->run(add);
    gpu->end_capture();
  }
  float sum = 0;
  gpu->download(total, &sum);
  EXPECT_EQ(sum, 3100);
  EXPECT_EQ(counters.launches - before.launches, 100);  // once, to capture
  EXPECT_EQ(counters.graph_captures - before.graph_captures, 2);
  EXPECT_EQ(counters.graph_launches - before.graph_launches, 5 * 2);
}

// A replay must not be one long silence, or the watchdog would take it for a hang.
TEST_F(CudaBackend, AReplayShowsItsProgressToTheEnd) {
  sim::settings().patience = 60;
  const Tensor tensor = rig.output(f32, 1, 4);
  const auto replay = [&](int kernels) {
    gpu->begin_capture(kernels, Recurs::throughout);
    for (int i = 0; i < kernels; ++i) gpu->run(Zero{tensor});
    gpu->end_capture();
  };
  const auto beats_in = [](const std::function<void()>& work) {
    const uint64_t before = progress::snapshot().beats;
    work();
    return progress::snapshot().beats - before;
  };
  replay(640);
  gpu->synchronize();
  const int64_t queries = counters.vain_queries;
  EXPECT_GE(beats_in([&] { replay(640); }), 10);
  EXPECT_GT(counters.vain_queries, queries) << "the host ran ahead by all of it";
  EXPECT_GT(beats_in([&] { gpu->synchronize(); }), 1);
}

TEST_F(CudaBackend, GraphsStopGrowingAtTheirLimit) {
  const Tensor tensor = rig.output(f32, 1, 4);
  const int64_t captures = counters.graph_captures;
  const auto capture = [&](Recurs recurs) {
    for (uint64_t key = 0; key < 600; ++key) {
      gpu->begin_capture(key, recurs);
      for (int i = 0; i < 64; ++i) gpu->run(Zero{tensor});
      gpu->end_capture();
    }
    return counters.graph_captures - captures;
  };
  // Generating makes room for its later graphs, and takes none from training.
  const int64_t passing = capture(Recurs::for_a_while);
  EXPECT_GT(passing, 300);
  EXPECT_EQ(capture(Recurs::throughout) - passing, 512);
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
