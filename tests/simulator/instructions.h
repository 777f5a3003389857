#pragma once

#include <vector_types.h>

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"
#include "tests/simulator/settings.h"
#include "tests/simulator/threads.h"

// PTX instructions, as the PTX ISA manual defines them, for the running thread.
namespace lockstep::sim::ptx {

void require_architecture(int oldest, const char* instruction);
void require_aligned(const void* address, size_t bytes);

uint32_t cvt_pair(float low, float high, DType to);
float2 cvt_pair(uint32_t pair, DType from);
float ex2_approx_ftz(float x);
float rcp_approx_ftz(float x);

void bar_warp_sync(uint32_t member_mask, Site site);
uint64_t shfl_sync_idx(uint32_t member_mask, uint64_t value, int lane, Site site);

// mma.sync.aligned.m16n8k16.row.col.f32.TYPE.TYPE.f32, with d = c.
void mma_m16n8k16(float* c, const uint32_t* a, uint32_t b0, uint32_t b1, DType type, Site site);
// ldmatrix.sync.aligned.m8n8.x4{.trans}.shared.b16
void ldmatrix_x4(uint32_t* registers, const void* row, bool transposed, Site site);
// cp.async.cg.shared.global, of 16 bytes, with a src-size of 16 or 0.
void cp_async(void* to, const void* from, bool present);

}  // namespace lockstep::sim::ptx
