#pragma once

#include <mma.h>

#include "kernels/cuda/ops/attention/tiled.cuh"

// The tiled kernels' two kinds of product, in fp32 or on tensor cores. An object lies in shared
// memory, and the whole block calls its members:
//
//   dot_rows(own, other)           own * other^T, at patch_row(i) and score_column(j)
//   set_weights(weights)           takes a matrix that is laid out in that way
//   add_weighted_rows(total, ...)  total += weights * a slice of other, at patch_row(i) and
//                                  output_column(j). Only `rows` rows of the weights matter
namespace lockstep::cuda::tiled {

template <class T>
struct Operands {
  alignas(32) PaddedTile<T> left;
  alignas(32) PaddedTile<T> right;

  __device__ __forceinline__ void stage(const TileRows& own, const TileRows& other, int slice) {
    __syncthreads();
    own.stage<T>(left, slice);
    other.stage<T>(right, slice);
    __syncthreads();
  }
  __device__ __forceinline__ void stage_right(const TileRows& other, int slice) {
    __syncthreads();
    other.stage<T>(right, slice);
    __syncthreads();
  }
  __device__ __forceinline__ void set_weights(const Patch& weights) {
    __syncthreads();
    for_each_in_patch(
        [&](int i, int j) { left[patch_row(i)][score_column(j)] = static_cast<T>(weights[i][j]); });
  }
};

struct FmaProducts : Operands<float> {
  static constexpr bool is_compiled = true;

  __device__ __forceinline__ Patch dot_rows(const TileRows& own, const TileRows& other) {
    Patch sums{};
    for (int slice = 0; slice * side < own.size; ++slice) {
      stage(own, other, slice);
      const int depth = patch_row(0) < own.count ? lesser(own.size - slice * side, side) : 0;
#pragma unroll 1
      for (int d = 0; d < depth; d += 4) {
        Patch a, b;
#pragma unroll
        for (int i = 0; i < patch_side; ++i) {
          a[i] = load_floats<4>(&left[patch_row(i)][d]);
          b[i] = load_floats<4>(&right[score_column(i)][d]);
        }
        for_each_in_patch([&](int i, int j) {
          for (int e = 0; e < 4; ++e) sums[i][j] += a[i][e] * b[j][e];
        });
      }
    }
    return sums;
  }

  __device__ __forceinline__ void add_weighted_rows(Patch& total, int rows, const TileRows& other,
                                                    int slice) {
    stage_right(other, slice);
    if (patch_row(0) >= rows || slice * side + output_column(0) >= other.size) return;
#pragma unroll 1
    for (int d = 0; d < other.count; d += 4) {
      Patch a, b;
#pragma unroll
      for (int i = 0; i < patch_side; ++i) {
        a[i] = load_floats<4>(&left[patch_row(i)][d]);
        b[i] = load_floats<4>(&right[d + i][output_column(0)]);
      }
      for_each_in_patch([&](int i, int j) {
        for (int e = 0; e < 4; ++e) total[i][j] += a[i][e] * b[e][j];
      });
    }
  }
};

// wmma hides which thread holds which element, so results reach the threads through shared memory.
template <class T>
class WmmaProducts : public Operands<T> {
 public:
  static constexpr bool is_compiled = std::is_same_v<T, __half> || compiled_for_sm80;

  __device__ __forceinline__ Patch dot_rows(const TileRows& own, const TileRows& other) {
    Strip strip;
    for (int slice = 0; slice * side < own.size; ++slice) {
      this->stage(own, other, slice);
      strip.template add<nvcuda::wmma::col_major>(*this, own.count, own.size - slice * side);
    }
    strip.publish(result_);
    Patch sums;
    for_each_in_patch([&](int i, int j) { sums[i][j] = result_[patch_row(i)][score_column(j)]; });
    return sums;
  }

  __device__ __forceinline__ void add_weighted_rows(Patch& total, int rows, const TileRows& other,
                                                    int slice) {
    this->stage_right(other, slice);
    Strip strip;
    strip.template add<nvcuda::wmma::row_major>(*this, rows, other.count);
    strip.publish(result_);
#pragma unroll
    for (int i = 0; i < patch_side; ++i) {
      total[i] += load_floats<4>(&result_[patch_row(i)][output_column(0)]);
    }
  }

 private:
  template <class Use, class Element, class Layout = void>
  using Fragment = nvcuda::wmma::fragment<Use, 16, 16, 16, Element, Layout>;

  // A warp's 16 x 32 of a product.
  struct Strip {
    static constexpr int stride = std::extent_v<PaddedTile<T>, 1>;
    int row = warp_index() / 2 * 16;
    int col = warp_index() % 2 * 32;
    Fragment<nvcuda::wmma::accumulator, float> sums[2];

    __device__ __forceinline__ Strip() {
      for (auto& sum : sums) nvcuda::wmma::fill_fragment(sum, 0.0f);
    }

    // += left * right, or left * right^T if that is in column-major order.
    template <class RightLayout>
    __device__ __forceinline__ void add(const Operands<T>& in, int rows, int depth) {
      constexpr bool transposes = std::is_same_v<RightLayout, nvcuda::wmma::col_major>;
      if (row >= rows) return;
#pragma unroll 1
      for (int d = 0; d < lesser(depth, side); d += 16) {
        Fragment<nvcuda::wmma::matrix_a, T, nvcuda::wmma::row_major> a;
        nvcuda::wmma::load_matrix_sync(a, &in.left[row][d], stride);
#pragma unroll
        for (int n = 0; n < 2; ++n) {
          Fragment<nvcuda::wmma::matrix_b, T, RightLayout> b;
          const int across = col + 16 * n;
          nvcuda::wmma::load_matrix_sync(
              b, transposes ? &in.right[across][d] : &in.right[d][across], stride);
          nvcuda::wmma::mma_sync(sums[n], a, b, sums[n]);
        }
      }
    }

    __device__ __forceinline__ void publish(PaddedTile<float>& to) const {
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        nvcuda::wmma::store_matrix_sync(&to[row][col + 16 * n], sums[n],
                                        std::extent_v<PaddedTile<float>, 1>,
                                        nvcuda::wmma::mem_row_major);
      }
      __syncthreads();
    }
  };

  alignas(32) PaddedTile<float> result_;
};

// total += weights * other, for the head's `index`-th part.
template <class Products>
__device__ __forceinline__ void add_weighted(const AttentionProblem& p, Products& products,
                                             Part& total, int index, const Patch& weights, int rows,
                                             const TileRows& other) {
  products.set_weights(weights);
  for_each_slice(p, total, index, [&](Patch& patch, int slice) {
    products.add_weighted_rows(patch, rows, other, slice);
  });
}

// Calls `use` with the std::type_identity of the products for this instruction.
template <class Use>
void with_products(const AttentionProblem& p, Instruction by, Use use) {
  if (by == Instruction::fma) return use(std::type_identity<FmaProducts>{});
  if (p.q.dtype == DType::f16) return use(std::type_identity<WmmaProducts<__half>>{});
  use(std::type_identity<WmmaProducts<__nv_bfloat16>>{});
}

template <class Products>
Grid grid_for(const AttentionProblem& p, int64_t tiles) {
  return {tiles * parts_of(p), threads, sizeof(Products)};
}

}  // namespace lockstep::cuda::tiled
