#pragma once

#include <array>

#include "core/dtype.h"
#include "tests/simulator/threads.h"

// The wmma instructions for m16n16k16, by a whole warp.
namespace lockstep::sim::ptx {

// A lane's share of a matrix. Which share is no kernel's business.
struct WmmaFragment {
  std::array<float, 8> values;
};

// All lanes must give the same address, on 32 bytes, and the same stride, a multiple of 16 bytes.
void wmma_load(WmmaFragment& to, const void* from, unsigned stride, DType type, bool by_columns,
               Site site);
void wmma_store(float* to, const WmmaFragment& from, unsigned stride, Site site);
void wmma_mma(WmmaFragment& d, const WmmaFragment& a, const WmmaFragment& b, const WmmaFragment& c,
              DType type, Site site);

}  // namespace lockstep::sim::ptx
