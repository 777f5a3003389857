#include "tests/simulator/wgmma.h"

#include <utility>
#include <vector>

#include "tests/simulator/numbers.h"
#include "tests/simulator/settings.h"
#include "tests/simulator/violation.h"

namespace lockstep::sim::ptx {
namespace {

struct InFlight {
  std::vector<Wgmma> products;
  std::vector<size_t> group_ends;
  bool fenced = false;
};

InFlight& in_flight() {
  static std::array<InFlight, 1024> of_threads;
  return of_threads.at(thread_index.x);
}

// "Matrix Descriptor Format", and the canonical layouts for the 128-byte swizzle.
class SharedMatrix {
 public:
  SharedMatrix(uint64_t descriptor, DType type)
      : start_((descriptor & 0x3fff) << 4),
        leading_((descriptor >> 16 & 0x3fff) << 4),
        stride_((descriptor >> 32 & 0x3fff) << 4),
        type_(type) {
    if (descriptor >> 49 != uint64_t{1} << 13 || (start_ >> 7 & 7) != 0) {
      refuse(cudaErrorNotSupported, "only the 128-byte swizzle, on 1024 bytes, is simulated");
    }
  }

  // Calls put(i, value) for `count` values along a row, which goes on every 64 in the next panel.
  template <class Put>
  void read_row(int row, int begin, int count, Put put) const {
    for (int first = 0; first < count; first += 8) {
      const uint32_t address = start_ + (begin + first) / 64 * leading_ + row / 8 * stride_ +
                               row % 8 * 128 + (begin + first) % 64 * 2;
      const void* chunk = shared_memory_at(address ^ (address >> 7 & 7) << 4);
      if (!in_shared_memory(chunk, 16)) {
        refuse(cudaErrorIllegalAddress, "wgmma read outside shared memory");
      }
      for (int i = 0; i < 8; ++i) put(first + i, load(chunk, i, type_));
    }
  }

 private:
  uint32_t start_;
  uint32_t leading_;
  uint32_t stride_;
  DType type_;
};

// A warp's 16 rows of one product.
void multiply_rows(const std::array<const Wgmma*, warp_size>& lanes, int warp_in_group) {
  const Wgmma& product = *lanes[0];
  float a[16][16];
  if (product.a_descriptor != 0) {
    const SharedMatrix shared(product.a_descriptor, product.type);
    for (int i = 0; i < 16; ++i) {
      if (product.transpose_a) {
        shared.read_row(i, 16 * warp_in_group, 16, [&](int m, float x) { a[m][i] = x; });
      } else {
        shared.read_row(16 * warp_in_group + i, 0, 16, [&](int k, float x) { a[i][k] = x; });
      }
    }
  } else {
    for (int lane = 0; lane < warp_size; ++lane) {
      for (int i = 0; i < 8; ++i) {
        a[lane / 4 + i / 2 % 2 * 8][lane % 4 * 2 + i % 2 + i / 4 * 8] =
            load(lanes[lane]->a.data(), i, product.type);
      }
    }
  }

  const SharedMatrix shared(product.b_descriptor, product.type);
  for (int first = 0; first < product.n; first += 64) {
    float b[16][64];
    if (product.transpose_b) {
      for (int k = 0; k < 16; ++k)
        shared.read_row(k, first, 64, [&](int n, float x) { b[k][n] = x; });
    } else {
      for (int n = 0; n < 64; ++n)
        shared.read_row(first + n, 0, 16, [&](int k, float x) { b[k][n] = x; });
    }
    if (settings().wrong == Faulty::wgmma) std::swap(b[0], b[8]);

    for (int m = 0; m < 16; ++m) {
      float row[64] = {};
      for (int k = 0; k < 16; ++k) {
        for (int n = 0; n < 64; ++n) row[n] += a[m][k] * b[k][n];
      }
      for (int n = 0; n < 64; ++n) {
        float& d = lanes[m % 8 * 4 + n % 8 / 2]->d[(first + n) / 8 * 4 + m / 8 * 2 + n % 2];
        d = product.scale_d ? d + row[n] : row[n];
      }
    }
  }
}

struct Waiter {
  InFlight* own;
  size_t finished;  // products
  int warp_in_group;
};

void finish_products(const std::array<void*, warp_size>& waiters) {
  const auto& first = *static_cast<Waiter*>(waiters[0]);
  for (size_t i = 0; i < first.finished; ++i) {
    std::array<const Wgmma*, warp_size> lanes{};
    for (int lane = 0; lane < warp_size; ++lane) {
      lanes[lane] = &static_cast<Waiter*>(waiters[lane])->own->products.at(i);
    }
    multiply_rows(lanes, first.warp_in_group);
  }
}

}  // namespace

void wgmma_fence(Site site) {
  if (settings().architecture != 90) {
    refuse(cudaErrorIllegalInstruction, "wgmma needs sm_90a, not sm_{}", settings().architecture);
  }
  meet_warpgroup(site);
  in_flight().fenced = true;
}

void wgmma(const Wgmma& operands) {
  meets_fault(Faulty::wgmma);
  if (!in_flight().fenced) refuse(cudaErrorLaunchFailure, "wgmma came without its fence");
  in_flight().products.push_back(operands);
}

void wgmma_commit_group() {
  InFlight& own = in_flight();
  own.group_ends.push_back(own.products.size());
  own.fenced = false;
}

void wgmma_wait_group(int pending, Site site) {
  InFlight& own = in_flight();
  const auto groups = std::ssize(own.group_ends) - pending;
  if (groups <= 0) return;
  Waiter waiter{&own, own.group_ends[groups - 1], static_cast<int>(thread_index.x / warp_size % 4)};
  meet_warp(finish_products, &waiter, site);
  own.products.erase(own.products.begin(),
                     own.products.begin() + static_cast<int>(waiter.finished));
  own.group_ends.erase(own.group_ends.begin(), own.group_ends.begin() + groups);
  for (size_t& end : own.group_ends) end -= waiter.finished;
}

}  // namespace lockstep::sim::ptx
