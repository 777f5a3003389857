#include "tests/simulator/instructions.h"

#include <cfloat>
#include <cmath>

#include "tests/simulator/memory.h"
#include "tests/simulator/numbers.h"
#include "tests/simulator/settings.h"
#include "tests/simulator/violation.h"

namespace lockstep::sim::ptx {
namespace {

using Operands = std::array<void*, warp_size>;

void require_shared(const void* address, const char* instruction) {
  require_aligned(address, 16);
  if (!in_shared_memory(address, 16)) {
    refuse(cudaErrorIllegalAddress, "{} got an address outside shared memory", instruction);
  }
}

void require_whole_warp(uint32_t member_mask) {
  if (member_mask != 0xffffffff) refuse(cudaErrorNotSupported, "only full masks are simulated");
}

float flush_to_zero(float x) { return std::fabs(x) < FLT_MIN ? std::copysign(0.0f, x) : x; }

struct Shuffle {
  uint64_t value;
  int source_lane;
  uint64_t result;
};

void shuffle(const Operands& lanes) {
  for (int lane = 0; lane < warp_size; ++lane) {
    auto& own = *static_cast<Shuffle*>(lanes[lane]);
    own.result = static_cast<Shuffle*>(lanes[own.source_lane & 31])->value;
  }
}

struct Fragments {
  float* c;
  const uint32_t* a;
  std::array<uint32_t, 2> b;
};

// "Matrix Fragments for mma.m16n8k16 with floating point type", in the manual's own terms.
template <DType type>
void multiply(const Operands& lanes) {
  const auto element = [](const uint32_t* registers, int i) {
    return decode(static_cast<uint16_t>(registers[i / 2] >> (i % 2 * 16)), type);
  };
  float a[16][16];  // column, row
  float b[16][8];
  for (int lane = 0; lane < warp_size; ++lane) {
    const auto& own = *static_cast<Fragments*>(lanes[lane]);
    const int group_id = lane >> 2;
    const int id_in_group = lane % 4;
    for (int i = 0; i < 8; ++i) {
      const int row = (i < 2 || (i >= 4 && i < 6)) ? group_id : group_id + 8;
      a[id_in_group * 2 + (i & 1) + (i < 4 ? 0 : 8)][row] = element(own.a, i);
    }
    for (int i = 0; i < 4; ++i) {
      b[id_in_group * 2 + (i & 1) + (i < 2 ? 0 : 8)][group_id] = element(own.b.data(), i);
    }
  }
  using Column = float __attribute__((vector_size(64), aligned(4)));
  Column product[8] = {};
  for (int k = 0; k < 16; ++k) {
    const Column& column = *reinterpret_cast<const Column*>(a[k]);
    for (int n = 0; n < 8; ++n) product[n] += column * b[k][n];
  }
  for (int lane = 0; lane < warp_size; ++lane) {
    float* c = static_cast<Fragments*>(lanes[lane])->c;
    for (int i = 0; i < 4; ++i) {
      c[i] += product[lane % 4 * 2 + (i & 1)][(lane >> 2) + (i < 2 ? 0 : 8)];
    }
  }
}

struct MatrixLoad {
  uint32_t* registers;
  const uint16_t* row;
};

// Eight consecutive lanes give a matrix's rows, and four consecutive lanes receive one row, or with
// .trans one column.
template <bool transposed>
void load_matrices(const Operands& lanes) {
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](int row, int column) -> uint32_t {
      if (transposed) std::swap(row, column);
      return static_cast<MatrixLoad*>(lanes[8 * matrix + row])->row[column];
    };
    for (int lane = 0; lane < warp_size; ++lane) {
      static_cast<MatrixLoad*>(lanes[lane])->registers[matrix] =
          element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}

}  // namespace

void require_architecture(int oldest, const char* instruction) {
  if (const int actual = settings().architecture; actual < oldest) {
    refuse(cudaErrorIllegalInstruction, "{} needs sm_{}, not sm_{}", instruction, oldest, actual);
  }
}

void require_aligned(const void* address, size_t bytes) {
  if (const size_t offset = reinterpret_cast<uintptr_t>(address) & (bytes - 1); offset != 0) {
    refuse(cudaErrorMisalignedAddress, "an access of {} bytes is misaligned by {}", bytes, offset);
  }
}

uint32_t cvt_pair(float low, float high, DType to) {
  return encode(low, to) | uint32_t{encode(high, to)} << 16;
}

float2 cvt_pair(uint32_t pair, DType from) {
  return {decode(static_cast<uint16_t>(pair), from), decode(pair >> 16, from)};
}

float ex2_approx_ftz(float x) { return x < -126 ? 0 : std::exp2(x); }

float rcp_approx_ftz(float x) { return flush_to_zero(1 / flush_to_zero(x)); }

void bar_warp_sync(uint32_t member_mask, Site site) {
  require_whole_warp(member_mask);
  meet_warp([](const Operands&) {}, nullptr, site);
}

uint64_t shfl_sync_idx(uint32_t member_mask, uint64_t value, int lane, Site site) {
  require_whole_warp(member_mask);
  Shuffle own{value, lane};
  meet_warp(shuffle, &own, site);
  return own.result;
}

void mma_m16n8k16(float* c, const uint32_t* a, uint32_t b0, uint32_t b1, DType type, Site site) {
  require_architecture(80, "mma.m16n8k16");
  if (meets_fault(Faulty::mma)) std::swap(b0, b1);
  Fragments own{c, a, {b0, b1}};
  meet_warp(type == DType::f16 ? multiply<DType::f16> : multiply<DType::bf16>, &own, site);
}

void ldmatrix_x4(uint32_t* registers, const void* row, bool transposed, Site site) {
  require_shared(row, "ldmatrix");
  MatrixLoad own{registers, static_cast<const uint16_t*>(row)};
  meet_warp(transposed ? load_matrices<true> : load_matrices<false>, &own, site);
}

void cp_async(void* to, const void* from, bool present) {
  require_architecture(80, "cp.async");
  require_shared(to, "cp.async");
  require_aligned(from, 16);
  if (present && !memory::on_device(from, 16)) {
    refuse(cudaErrorIllegalAddress, "cp.async read {}, which is in no allocation", from);
  }
  start_copy(to, present ? from : nullptr);
}

}  // namespace lockstep::sim::ptx
