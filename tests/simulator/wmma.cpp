// Lane 2r + h holds half h of row r.
#include "tests/simulator/wmma.h"

#include <cstring>

#include "tests/simulator/instructions.h"
#include "tests/simulator/numbers.h"
#include "tests/simulator/violation.h"

namespace lockstep::sim::ptx {
namespace {

using Lanes = std::array<void*, warp_size>;

struct MatrixAccess {
  WmmaFragment* fragment;
  void* memory;
  unsigned stride;
  DType type;
  bool by_columns = false;
};

template <bool stores>
void transfer_matrix(const Lanes& lanes) {
  const auto& [unused, memory, stride, type, by_columns] = *static_cast<MatrixAccess*>(lanes[0]);
  require_aligned(memory, 32);
  if (stride * size_of(type) % 16 != 0 || stride < 16) {
    refuse(cudaErrorMisalignedAddress, "wmma cannot take a stride of {}", stride);
  }
  if (!in_shared_memory(memory, (15 * stride + 16) * size_of(type))) {
    refuse(cudaErrorIllegalAddress, "wmma is simulated only in shared memory");
  }
  for (int lane = 0; lane < warp_size; ++lane) {
    const auto& own = *static_cast<MatrixAccess*>(lanes[lane]);
    if (own.memory != memory || own.stride != stride) {
      refuse(cudaErrorLaunchFailure, "the lanes gave wmma different matrices");
    }
    for (int i = 0; i < 8; ++i) {
      const int row = lane / 2, col = lane % 2 * 8 + i;
      const int64_t index = by_columns ? col * stride + row : row * stride + col;
      if (stores) store(memory, index, type, own.fragment->values[i]);
      if (!stores) own.fragment->values[i] = load(memory, index, type);
    }
  }
}

struct MatrixProduct {
  WmmaFragment* d;
  const WmmaFragment *a, *b, *c;
  bool is_wrong;
};

void multiply_matrices(const Lanes& lanes) {
  const auto of = [&](int lane) { return static_cast<MatrixProduct*>(lanes[lane]); };
  float a[16][16], b[16][16], sums[16][16];
  for (int lane = 0; lane < warp_size; ++lane) {
    std::memcpy(&a[lane / 2][lane % 2 * 8], of(lane)->a, sizeof(WmmaFragment));
    std::memcpy(&b[lane / 2][lane % 2 * 8], of(lane)->b, sizeof(WmmaFragment));
    std::memcpy(&sums[lane / 2][lane % 2 * 8], of(lane)->c, sizeof(WmmaFragment));
  }
  if (of(0)->is_wrong) std::swap(b[0], b[8]);
  for (int m = 0; m < 16; ++m) {
    for (int k = 0; k < 16; ++k) {
      for (int n = 0; n < 16; ++n) sums[m][n] += a[m][k] * b[k][n];
    }
  }
  for (int lane = 0; lane < warp_size; ++lane) {
    std::memcpy(of(lane)->d->values.data(), &sums[lane / 2][lane % 2 * 8], sizeof(WmmaFragment));
  }
}

}  // namespace

void wmma_load(WmmaFragment& to, const void* from, unsigned stride, DType type, bool by_columns,
               Site site) {
  MatrixAccess own{&to, const_cast<void*>(from), stride, type, by_columns};
  meet_warp(transfer_matrix<false>, &own, site);
}

void wmma_store(float* to, const WmmaFragment& from, unsigned stride, Site site) {
  MatrixAccess own{const_cast<WmmaFragment*>(&from), to, stride, DType::f32};
  meet_warp(transfer_matrix<true>, &own, site);
}

void wmma_mma(WmmaFragment& d, const WmmaFragment& a, const WmmaFragment& b, const WmmaFragment& c,
              DType type, Site site) {
  require_architecture(type == DType::bf16 ? 80 : 70, "wmma in this type");
  MatrixProduct own{&d, &a, &b, &c, meets_fault(Faulty::mma) || meets_fault(Faulty::wmma)};
  meet_warp(multiply_matrices, &own, site);
}

}  // namespace lockstep::sim::ptx
