#pragma once

#include "kernels/cuda/simt/primitives.cuh"
#include "tests/simulator/wmma.h"

// The host twin of the toolkit's <mma.h>, for 16 x 16 x 16 with fp32 sums.
// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's
namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };

template <class Use, int m, int n, int k, class T, class Layout = void>
struct fragment : lockstep::sim::ptx::WmmaFragment {
  static_assert(m == 16 && n == 16 && k == 16);
};

using Sums = fragment<accumulator, 16, 16, 16, float>;
using lockstep::sim::Site;

inline void fill_fragment(Sums& sums, float value) { sums.values.fill(value); }

template <class Use, class T, class Layout>
void load_matrix_sync(fragment<Use, 16, 16, 16, T, Layout>& to, const T* from, unsigned stride,
                      Site site = Site::here()) {
  lockstep::sim::ptx::wmma_load(to, from, stride, lockstep::cuda::simulated_type<T>,
                                std::is_same_v<Layout, col_major>, site);
}

template <class T, class LayoutA, class LayoutB>
void mma_sync(Sums& d, const fragment<matrix_a, 16, 16, 16, T, LayoutA>& a,
              const fragment<matrix_b, 16, 16, 16, T, LayoutB>& b, const Sums& c,
              Site site = Site::here()) {
  lockstep::sim::ptx::wmma_mma(d, a, b, c, lockstep::cuda::simulated_type<T>, site);
}

inline void store_matrix_sync(float* to, const Sums& sums, unsigned stride, layout_t /*layout*/,
                              Site site = Site::here()) {
  lockstep::sim::ptx::wmma_store(to, sums, stride, site);
}

}  // namespace nvcuda::wmma
// NOLINTEND(readability-identifier-naming)
