// Plants the faults that a GPU would punish in small kernels, and sees the simulator catch each.
#include <atomic>
#include <numeric>
#include <set>
#include <thread>

#include "kernels/cuda/simt/bulk.cuh"
#include "tests/simulator/fixture.h"
#include "tests/simulator/memory.h"

namespace lockstep::sim {
namespace {

using namespace cuda;
using testing::Each;
using testing::IsNan;

std::vector<float> counting(int count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0f);
  return values;
}

__global__ void nothing() {}

__global__ void copy_one(const float* from, float* to) { *to = *from; }

enum class Barrier { none, warp, block };

__global__ void mirror(float* x, int distance, Barrier barrier) {
  __shared__ float staged[64];
  staged[threadIdx.x] = x[threadIdx.x];
  if (barrier == Barrier::warp) __syncwarp();
  if (barrier == Barrier::block) __syncthreads();
  x[threadIdx.x] = staged[threadIdx.x ^ distance];
}

TEST_F(Simulator, AMissingBarrierChangesTheResult) {
  const auto mirrors = [&](int distance, Barrier barrier) {
    return seeds_with([&] {
      float* x = upload(counting(64));
      launch_kernel(mirror, 1, 64, 0, stream, x, distance, barrier);
      const std::vector<float> result = download(x, 64);
      return std::ranges::all_of(counting(64), [&](int i) { return result[i] == (i ^ distance); });
    });
  };
  EXPECT_EQ(mirrors(32, Barrier::block), seeds);
  EXPECT_EQ(mirrors(32, Barrier::warp), 0);
  EXPECT_EQ(mirrors(1, Barrier::warp), seeds);
  EXPECT_EQ(mirrors(1, Barrier::none), 0);
}

// The second warp waits for a number from the first.
__global__ void hand_over(float* out, int arrivals) {
  __shared__ bulk::Barrier barrier;
  __shared__ float number;
  if (threadIdx.x == 0) bulk::set_up(barrier, arrivals);
  __syncthreads();
  if (threadIdx.x == 0) {
    number = 7;
    bulk::arrive(barrier);
  }
  if (threadIdx.x < 32) return;
  bulk::wait(barrier, 0);
  *out = number;
}

TEST_F(Simulator, AnMbarrierHoldsWarpsUntilItsPhaseEnds) {
  const auto hands_over = [&] {
    float* out = upload<float>({0});
    launch_kernel(hand_over, 1, 64, 0, stream, out, 1);
    return download(out, 1)[0] == 7;
  };
  EXPECT_EQ(seeds_with(hands_over), seeds);
  EXPECT_CAUGHT("mbarrier .* nobody completes",
                launch_kernel(hand_over, 1, 64, 0, stream, upload<float>({0}), 2));
}

__global__ void half_a_barrier() {
  if (threadIdx.x < 32) __syncthreads();
}

__global__ void two_half_barriers() {
  if (threadIdx.x < 32) __syncthreads();
  if (threadIdx.x >= 32) __syncthreads();
}

__global__ void incomplete_shuffle() {
  if (threadIdx.x != 7) __shfl_xor_sync(0xffffffff, 1.0f, 1);
}

TEST_F(Simulator, ABarrierThatSomeThreadsMissIsAnError) {
  const auto run = [&](void (*kernel)()) { launch_kernel(kernel, 1, 64, 0, stream); };
  EXPECT_CAUGHT("kernels_test.cu.*thread 32 has returned.*LaunchFailure", run(half_a_barrier));
  EXPECT_CAUGHT("0 is at the barrier.*32 is at the barrier", run(two_half_barriers));
  EXPECT_CAUGHT("warp operation.*thread 7 has returned", run(incomplete_shuffle));
}

__global__ void sign_in(int* log) { log[++log[0]] = blockIdx.x * blockDim.x + threadIdx.x; }

TEST_F(Simulator, BlocksWarpsAndLanesRunOnceInVaryingOrder) {
  constexpr int threads = 3 * 70;
  std::set<int> first_blocks, first_warps, first_lanes;
  const int complete = seeds_with([&] {
    int* log = upload(std::vector<int>(1 + threads));
    launch_kernel(sign_in, 3, 70, 0, stream, log);
    const std::vector<int> order = download(log + 1, threads);
    first_blocks.insert(order[0] / 70);
    first_warps.insert(order[0] % 70 / 32);
    first_lanes.insert(order[0] % 70 % 32);
    return std::set(order.begin(), order.end()).size() == threads;
  });
  EXPECT_EQ(complete, seeds);
  EXPECT_GT(std::min({first_blocks.size(), first_warps.size(), first_lanes.size()}), 1);
}

__global__ void peek_then_write(float* seen) {
  __shared__ float fixed[1];
  seen[2 * blockIdx.x] = std::exchange(fixed[0], 1);
  seen[2 * blockIdx.x + 1] = std::exchange(*dynamic_shared<float>(), 1);
}

TEST_F(Simulator, MemoryStartsPoisoned) {
  EXPECT_THAT(download(allocate<float>(5), 5), Each(IsNan()));
  float* seen = upload(counting(6));
  launch_kernel(peek_then_write, 3, 1, 4, stream, seen);
  EXPECT_THAT(download(seen, 6), Each(IsNan()));
}

TEST_F(Simulator, OverrunsAreCaught) {
  const auto copy = [&](int size, int from, int to) {
    launch_kernel(copy_one, 1, 1, 0, stream, allocate<float>(size) + from,
                  allocate<float>(size) + to);
  };
  EXPECT_CAUGHT("^cudaSuccess$", copy(10, 9, 9));
  EXPECT_CAUGHT("wrote past the end of an allocation of 40 bytes.*IllegalAddress",
                copy(10, 10, 10));
  EXPECT_CAUGHT("wrote before the start", copy(10, 0, -1));
  EXPECT_CAUGHT("in no allocation.*IllegalAddress", copy(64, 64, 0));
  EXPECT_CAUGHT("in no allocation", copy(10, 0, 5000));
  EXPECT_CAUGHT("past the end of its dynamic shared memory",
                launch_kernel(
                    +[] { dynamic_shared<float>()[threadIdx.x] = 1; }, 1, 9, 32, stream));
  float* freed = allocate<float>(1);
  cudaFree(freed);
  EXPECT_CAUGHT("in no allocation", launch_kernel(copy_one, 1, 1, 0, stream, freed, freed));
  EXPECT_CAUGHT("not in one device allocation", cudaMemsetAsync(allocate<char>(8), 0, 9, stream));
}

TEST_F(Simulator, CapacityIsFinite) {
  void* more = nullptr;
  char* all = allocate<char>(settings().capacity);
  EXPECT_EQ(cudaMalloc(&more, 1), cudaErrorMemoryAllocation);
  cudaFree(all);
  EXPECT_EQ(cudaMalloc(&more, 1), cudaSuccess);
}

TEST_F(Simulator, HostPointersAreRefused) {
  struct Arguments {
    int count;
    float* data;
  };
  float host = 0;
  const auto set = +[](Arguments arguments) { *arguments.data = arguments.count; };
  EXPECT_CAUGHT("followed a host pointer", launch_kernel(set, 1, 1, 0, stream, {1, &host}));

  Arguments padded{};
  const void* stale = &host;
  std::memcpy(&padded, static_cast<const void*>(&stale), sizeof(void*));
  padded.data = allocate<float>(1);
  launch_kernel(set, 1, 1, 0, stream, padded);
  EXPECT_EQ(download(padded.data, 1)[0], static_cast<float>(padded.count));
  EXPECT_CAUGHT("not in one device allocation",
                cudaMemcpyAsync(&host, allocate<float>(1), 4, cudaMemcpyHostToDevice, stream));
}

TEST_F(Simulator, TheHostCannotReadDeviceMemory) {
  if (!memory::Access::enforced()) GTEST_SKIP() << "this CPU has no protection keys";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const volatile float* x = allocate<float>(1);
  EXPECT_DEATH(std::ignore = +*x, "host code touched device memory");
}

__global__ void move_vector(const float* from, float* to) {
  store_aligned(to, load_aligned<uint4>(from));
}

TEST_F(Simulator, VectorAccessesMustBeAligned) {
  const auto move = [&](int from, int to) {
    launch_kernel(move_vector, 1, 1, 0, stream, allocate<float>(8) + from, allocate<float>(8) + to);
  };
  EXPECT_CAUGHT("^cudaSuccess$", move(4, 4));
  EXPECT_CAUGHT("misaligned by 8.*MisalignedAddress", move(2, 0));
  EXPECT_CAUGHT("misaligned by 4", move(0, 1));
}

TEST_F(Simulator, LaunchesKeepToTheArchitecturesLimits) {
  EXPECT_CAUGHT("InvalidConfiguration", launch_kernel(nothing, 0, 1, 0, stream));
  EXPECT_CAUGHT("InvalidConfiguration", launch_kernel(nothing, {1, 65536}, 1, 0, stream));
  EXPECT_CAUGHT("InvalidConfiguration", launch_kernel(nothing, 1, {32, 33}, 0, stream));
  EXPECT_CAUGHT("may use 49152", launch_kernel(nothing, 1, 1, 49153, stream));
  for (const auto& [architecture, kib] :
       {std::pair(70, 96), {75, 64}, {80, 163}, {86, 99}, {90, 227}}) {
    settings().architecture = architecture;
    const auto use = [&](int bytes) {
      cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
      launch_kernel(nothing, 1, 1, bytes, stream);
    };
    const int most = kib << 10;
    EXPECT_CAUGHT("^cudaSuccess$", use(most));
    EXPECT_CAUGHT("but sm_.. has.*InvalidValue", use(most + 1));
  }
}

#if defined(__x86_64__) && !defined(__clang__)
__global__ void __launch_bounds__(64, 2) bounded() {}

TEST_F(Simulator, LaunchesKeepToTheKernelsBound) {
  EXPECT_CAUGHT("^cudaSuccess$", launch_kernel(bounded, 1, 64, 0, stream));
  EXPECT_CAUGHT("launch bound is 64", launch_kernel(bounded, 1, 65, 0, stream));
}
#endif

// What a thread sees of two groups of copies, after waiting for none, one and both.
__global__ void watch_copies(const float* from, float* seen) {
  float* staged = dynamic_shared<float>();
  staged[0] = staged[4] = 7;
  for (const int group : {0, 1}) {
    copy_async(staged + 4 * group, from + 4, group == 0);
    commit_copies();
  }
  for (const auto wait : {wait_for_copies<2>, wait_for_copies<1>, wait_for_copies<0>}) {
    wait();
    *seen++ = staged[0];
    *seen++ = staged[4];
  }
}

TEST_F(Simulator, AsynchronousCopiesLandOnlyAtTheirWait) {
  float* seen = allocate<float>(6);
  launch_kernel(watch_copies, 1, 1, 32, stream, upload(counting(8)), seen);
  EXPECT_THAT(download(seen, 6), testing::ElementsAre(IsNan(), IsNan(), 4, IsNan(), 4, 0));
  settings().architecture = 75;
  EXPECT_CAUGHT("needs sm_80.*IllegalInstruction",
                launch_kernel(watch_copies, 1, 1, 32, stream, allocate<float>(8), seen));
}

// c = a b, for row-major 16 x 16 matrices, with the addresses that CUTLASS gives ldmatrix.
template <class T>
__global__ void multiply(const float* a, const float* b, float* c) {
  __shared__ __align__(16) T staged[2][16][16];
  const int lane = threadIdx.x;
  for (int i = lane; i < 256; i += 32) {
    staged[0][i / 16][i % 16] = T(a[i]);
    staged[1][i / 16][i % 16] = T(b[i]);
  }
  __syncwarp();
  uint32_t left[4];
  uint32_t right[4];
  load_matrices(left, &staged[0][lane % 16][lane / 16 * 8]);
  load_matrices_transposed(right, &staged[1][lane % 16][lane / 16 * 8]);
  for (const int half : {0, 1}) {
    float tile[4] = {1, 1, 1, 1};
    mma<T>(tile, left, right[2 * half], right[2 * half + 1]);
    for (int i = 0; i < 4; ++i) {
      c[(lane / 4 + i / 2 * 8) * 16 + half * 8 + lane % 4 * 2 + i % 2] = tile[i] - 1;
    }
  }
}

TEST_F(Simulator, TensorCoresMultiply) {
  std::vector<float> a(256), b(256), product(256);
  for (int i = 0; i < 256; ++i) {
    a[i] = i * 37 % 101 - 50;
    b[i] = i * 11 % 89 - 44;
  }
  for (int i = 0; i < 256 * 16; ++i)
    product[i / 16] += a[i / 256 * 16 + i % 16] * b[i % 16 * 16 + i / 16 % 16];
  for (const auto kernel : {multiply<__half>, multiply<__nv_bfloat16>}) {
    float* c = allocate<float>(256);
    launch_kernel(kernel, 1, 32, 0, stream, upload(a), upload(b), c);
    EXPECT_EQ(download(c, 256), product);
  }
  const auto from_global = +[](const float* row) {
    uint32_t registers[4];
    load_matrices(registers, row);
  };
  EXPECT_CAUGHT("outside shared memory", launch_kernel(from_global, 1, 32, 0, stream, upload(a)));
}

TEST_F(Simulator, AMissingStreamWaitChangesTheResult) {
  const auto passes_on = [&](bool waits) {
    return seeds_with([&] {
      float* x = upload<float>({5, 0, 0});
      cudaEvent_t written = nullptr;
      cudaEventCreateWithFlags(&written, cudaEventDisableTiming);
      launch_kernel(copy_one, 1, 1, 0, stream, x, x + 1);
      cudaEventRecord(written, stream);
      if (waits) cudaStreamWaitEvent(other_stream, written, 0);
      launch_kernel(copy_one, 1, 1, 0, other_stream, x + 1, x + 2);
      return download(x + 2, 1)[0] == 5;
    });
  };
  EXPECT_EQ(passes_on(true), seeds);
  EXPECT_THAT(passes_on(false), testing::AllOf(testing::Gt(0), testing::Lt(seeds)));
}

TEST_F(Simulator, PinnedMemoryIsReadLateAndWaitsAreCounted) {
  float* pinned = nullptr;
  cudaMallocHost(reinterpret_cast<void**>(&pinned), sizeof(float));
  float* x = allocate<float>(1);
  *pinned = 1;
  cudaMemcpyAsync(x, pinned, sizeof(float), cudaMemcpyHostToDevice, stream);
  const int64_t waits = counters().host_waits;
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
  *pinned = 2;
  while (cudaStreamQuery(stream) == cudaErrorNotReady) continue;
  EXPECT_EQ(counters().host_waits, waits + 1);
  EXPECT_EQ(download(x, 1)[0], 2);
}

TEST_F(Simulator, WorkRunsWhileTheHostIsElsewhere) {
  float* pinned = nullptr;
  cudaMallocHost(reinterpret_cast<void**>(&pinned), sizeof(float));
  settings().patience = 0;
  cudaMemcpyAsync(pinned, upload<float>({3}), sizeof(float), cudaMemcpyDeviceToHost, stream);
  while (std::atomic_ref(*pinned) != 3) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(cudaStreamQuery(stream), cudaSuccess);
}

TEST_F(Simulator, AFailedLaunchFailsEveryLaterCall) {
  settings().launch_fails = counters().launches_run + 2;
  EXPECT_CAUGHT("^cudaSuccess$", launch_kernel(nothing, 1, 1, 0, stream));
  EXPECT_CAUGHT("told to fail", {
    launch_kernel(nothing, 1, 1, 0, stream);
    EXPECT_EQ(cudaGetLastError(), cudaSuccess);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorLaunchFailure);
    EXPECT_EQ(cudaSetDevice(0), cudaErrorLaunchFailure);
  });
}

}  // namespace
}  // namespace lockstep::sim
