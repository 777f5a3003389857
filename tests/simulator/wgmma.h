#pragma once

#include <array>
#include <cstdint>

#include "core/dtype.h"
#include "tests/simulator/threads.h"

// The wgmma instructions, as the PTX ISA manual defines them. A product runs as late as it may, in
// the wait for its group, so a kernel that reads its result or reuses its operands early goes
// wrong.
namespace lockstep::sim::ptx {

struct Wgmma {
  DType type;
  int n;     // a multiple of 64
  float* d;  // n / 2 registers
  std::array<uint32_t, 4> a;
  uint64_t a_descriptor;  // 0 if a is in registers
  uint64_t b_descriptor;
  bool scale_d;
  bool transpose_a;
  bool transpose_b;
};

void wgmma_fence(Site site);
// wgmma.mma_async.sync.aligned.m64nNk16.f32.TYPE.TYPE, with the 128-byte swizzle.
void wgmma(const Wgmma& operands);
void wgmma_commit_group();
void wgmma_wait_group(int pending, Site site);

}  // namespace lockstep::sim::ptx
