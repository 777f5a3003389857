// Kernels in which the check must find a fault, and their sound twins. They are never run.
#include "kernels/cuda/simt/warpgroup.cuh"

namespace lockstep::cuda {
namespace {

constexpr int depth = 4;  // products in a batch
using Sums = float[8][4];
using Fragments = uint32_t[depth][4];

__device__ __forceinline__ void pin(Sums& sums) {
  for (auto& tile : sums) {
    for (float& x : tile) warpgroup::pin(x);
  }
}

__device__ __forceinline__ void finish(Sums& sums) {
  warpgroup::close_batch();
  warpgroup::wait_for_batches<0>();
  pin(sums);
}

__device__ __forceinline__ void load(Fragments& fragments) {
  for (int k = 0; k < depth; ++k) {
    load_matrices(fragments[k], warpgroup::aligned_shared() + 16 * threadIdx.x + 2048 * k);
  }
}

__device__ __forceinline__ void store(float* out, const Sums& sums) {
  for (int i = 0; i < 32; ++i) out[128 * i + threadIdx.x] = sums[i / 4][i % 4];
}

// The bare loop of attention: out += exp(q k^T) v. `query(k)` is q's k-th operand.
template <class Query>
__device__ __forceinline__ void attend(float* out, uint64_t keys, int steps, int seen,
                                       Query query) {
  Sums total = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step, keys += 1024) {
    if (step < seen) {
      Sums scores;
      warpgroup::open_batch();
      warpgroup::multiply<__half, 64, false, false>(scores, query(0), keys);
      for (int k = 1; k < depth; ++k) {
        warpgroup::multiply<__half, 64, true, false>(scores, query(k), keys + 2 * k);
      }
      finish(scores);

      // It takes a branch between the two products, such as dropout's, to mislead ptxas.
      if (seen % 2 != 0) {
        for (int i = 0; i < 32; ++i) scores[i / 4][i % 4] = fast_exp2(scores[i / 4][i % 4] * step);
      }
      Fragments weights;
      for (int i = 0; i < 4 * depth; ++i) {
        const float* pair = &scores[i / 2][i % 2 * 2];
        weights[i / 4][i % 4] = pack<__half>(fast_exp2(pair[0]), fast_exp2(pair[1]));
        warpgroup::pin(weights[i / 4][i % 4]);
      }
      pin(total);
      warpgroup::open_batch();
      for (int k = 0; k < depth; ++k) {
        warpgroup::multiply<__half, 64, true, true>(total, weights[k], keys + 512 + 128 * k);
      }
      finish(total);
    }
    __syncthreads();
  }
  store(out, total);
}

}  // namespace

#if defined(QUERIES_IN_REGISTERS)
// The source is right. ptxas up to 13.0 gives the weights the registers of the queries.
__global__ void sample(float* out, uint64_t keys, int steps, int seen) {
  Fragments queries;
  load(queries);
  attend(
      out, keys, steps, seen, [&](int k) -> auto& { return queries[k]; });
}
#elif defined(QUERIES_IN_SHARED_MEMORY)
__global__ void sample(float* out, uint64_t queries, uint64_t keys, int steps, int seen) {
  attend(out, keys, steps, seen, [&](int k) { return queries + 2 * k; });
}
#elif defined(SERIALISED)
// It changes the sums in the middle of a batch, so ptxas waits after every product.
__global__ void sample(float* out, uint64_t a, uint64_t b) {
  Sums sums = {};
  warpgroup::open_batch();
  for (int k = 0; k < depth; ++k) {
    warpgroup::multiply<__half, 64, true, false>(sums, a + 2 * k, b + 2 * k);
    sums[0][0] = fast_exp2(sums[0][0]);
  }
  finish(sums);
  store(out, sums);
}
#elif defined(SPILLING)
// Two blocks of 1024 threads leave each thread 32 registers.
__global__ void __launch_bounds__(1024, 2) sample(volatile float* data) {
  float held[64];
  for (int i = 0; i < 64; ++i) held[i] = data[i];
  for (int i = 0; i < 64; ++i) data[i] = held[63 - i];
}
#elif defined(WITHOUT_TENSOR_CORES)
__global__ void sample_flash(volatile float* data) {
#pragma unroll
  for (int i = 0; i < 64; ++i) data[i] = data[i + 1] * data[i + 2];
}
#endif

}  // namespace lockstep::cuda
