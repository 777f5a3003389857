#pragma once

#include "kernels/cuda/simt/primitives.cuh"
#include "tests/simulator/wgmma.h"

// The host twin of kernels/cuda/simt/warpgroup.cuh.
namespace lockstep::cuda::warpgroup {

inline constexpr bool compiled = true;

inline std::byte* aligned_shared() { return dynamic_shared<std::byte>(); }

inline uint32_t address_of(const void* shared) { return sim::shared_address(shared); }

template <int registers>
void shrink_to(sim::Site site = sim::Site::here()) {
  sim::meet_warpgroup(site);
}
template <int registers>
void grow_to(sim::Site site = sim::Site::here()) {
  sim::meet_warpgroup(site);
}

inline void open_batch(sim::Site site = sim::Site::here()) { sim::ptx::wgmma_fence(site); }

inline void close_batch() { sim::ptx::wgmma_commit_group(); }

template <int pending>
void wait_for_batches(sim::Site site = sim::Site::here()) {
  sim::ptx::wgmma_wait_group(pending, site);
}

inline void pin(float& /*x*/) {}
inline void pin(uint32_t& /*x*/) {}

template <class T, int columns, bool adds, bool b_by_rows>
void multiply(float (*c)[4], const uint32_t (&a)[4], uint64_t b) {
  sim::ptx::wgmma(
      {simulated_type<T>, columns, c[0], {a[0], a[1], a[2], a[3]}, 0, b, adds, false, b_by_rows});
}

template <class T, int columns, bool adds, bool b_by_rows, bool a_by_rows = true>
void multiply(float (*c)[4], uint64_t a, uint64_t b) {
  sim::ptx::wgmma({simulated_type<T>, columns, c[0], {}, a, b, adds, !a_by_rows, b_by_rows});
}

}  // namespace lockstep::cuda::warpgroup
