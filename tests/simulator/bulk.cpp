#include "tests/simulator/bulk.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <vector>

#include "tests/simulator/instructions.h"
#include "tests/simulator/memory.h"
#include "tests/simulator/violation.h"

namespace lockstep::sim::ptx {
namespace {

constexpr int box_row_bytes = 128;

struct TensorMap {
  const std::byte* start;
  std::array<uint64_t, 5> sizes;
  std::array<uint64_t, 4> strides;
  int box_rows;
};
static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

struct TensorCopy {
  uint32_t to;
  TensorMap map;
  std::array<int, 5> at;

  int bytes() const { return map.box_rows * box_row_bytes; }

  void land() const {
    for (int row = 0; row < map.box_rows; ++row) {
      bool is_inside = true;
      uint64_t offset = 0;  // it wraps
      for (size_t d = 0; d < at.size(); ++d) {
        const auto index = static_cast<uint64_t>(at.at(d)) + (d == 1 ? row : 0);
        is_inside = is_inside && index < map.sizes.at(d);
        offset += index * (d == 0 ? 2 : map.strides.at(d - 1));
      }
      // An H100 reads the map's start in place of what is out of bounds.
      const std::byte* from = map.start + (is_inside ? static_cast<int64_t>(offset) : 0);
      const size_t count =
          is_inside ? std::min<size_t>(2 * (map.sizes[0] - at[0]), box_row_bytes) : 16;
      require_aligned(from, 16);
      if (!memory::on_device(from, count)) {
        refuse(cudaErrorIllegalAddress, "a tensor copy read {}, which is in no allocation",
               fmt::ptr(from));
      }
      std::array<std::byte, box_row_bytes> line{};
      if (is_inside) std::memcpy(line.data(), from, count);
      for (int byte = 0; byte < box_row_bytes; byte += 16) {
        const uint32_t address = to + row * box_row_bytes + byte;
        std::memcpy(shared_memory_at(address ^ (address >> 7 & 7) << 4), &line.at(byte), 16);
      }
    }
  }
};

struct Mbarrier {
  int expected;
  int pending;
  int bytes = 0;
  uint32_t parity = 0;
  std::vector<TensorCopy> copies;

  void end_phase_if_due() {
    if (pending > 0 || bytes != 0) return;
    pending = expected;
    parity ^= 1;
  }
};

std::map<void*, Mbarrier>& mbarriers() {
  static std::map<void*, Mbarrier> of_block;
  return of_block;
}

Mbarrier& mbarrier_at(void* address) {
  const auto found = mbarriers().find(address);
  if (found == mbarriers().end()) refuse(cudaErrorLaunchFailure, "an mbarrier was not set up");
  return found->second;
}

CUresult encode_tiled(CUtensorMap* encoded, CUtensorMapDataType type, cuuint32_t rank, void* start,
                      const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                      const cuuint32_t* steps, CUtensorMapInterleave interleave,
                      CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*promotion*/,
                      CUtensorMapFloatOOBfill fill) {
  if (type != CU_TENSOR_MAP_DATA_TYPE_UINT16 || rank != 5 || 2 * box[0] != box_row_bytes ||
      std::count(box + 2, box + rank, 1) != rank - 2 ||
      std::count(steps, steps + rank, 1) != rank || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
      swizzle != CU_TENSOR_MAP_SWIZZLE_128B || fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  TensorMap map{static_cast<const std::byte*>(start), {}, {}, static_cast<int>(box[1])};
  std::copy_n(sizes, map.sizes.size(), map.sizes.begin());
  std::copy_n(strides, map.strides.size(), map.strides.begin());
  const auto is_size = [](uint64_t size) { return size > 0 && size <= uint64_t{1} << 32; };
  const auto is_stride = [](uint64_t stride) { return stride % 16 == 0 && stride >> 40 == 0; };
  if (reinterpret_cast<uintptr_t>(start) % 16 != 0 || map.box_rows < 1 || map.box_rows > 256 ||
      !std::ranges::all_of(map.sizes, is_size) || !std::ranges::all_of(map.strides, is_stride)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  std::memcpy(encoded, &map, sizeof map);
  return CUDA_SUCCESS;
}

}  // namespace

decltype(&cuTensorMapEncodeTiled) const encode_tensor_map = encode_tiled;

void forget_mbarriers() { mbarriers().clear(); }

void mbarrier_init(void* barrier, int arrivals) {
  require_architecture(90, "an mbarrier that counts bytes");
  require_aligned(barrier, 8);
  if (!in_shared_memory(barrier, 8))
    refuse(cudaErrorIllegalAddress, "an mbarrier lies outside shared memory");
  mbarriers()[barrier] = {arrivals, arrivals};
}

void mbarrier_arrive(void* barrier, int bytes) {
  Mbarrier& state = mbarrier_at(barrier);
  if (--state.pending < 0) refuse(cudaErrorLaunchFailure, "an mbarrier had too many arrivals");
  state.bytes += bytes;
  state.end_phase_if_due();
}

bool mbarrier_test_wait(void* barrier, uint32_t parity) {
  Mbarrier& state = mbarrier_at(barrier);
  if (state.parity != parity) return true;
  for (const TensorCopy& copy : state.copies) {
    copy.land();
    state.bytes -= copy.bytes();
  }
  state.copies.clear();
  state.end_phase_if_due();
  return state.parity != parity;
}

void cp_async_bulk_tensor(void* to, const CUtensorMap& map, const std::array<int, 5>& at,
                          void* barrier) {
  TensorCopy copy{shared_address(to), {}, at};
  std::memcpy(&copy.map, &map, sizeof copy.map);
  if (copy.map.box_rows == 0) refuse(cudaErrorIllegalInstruction, "a tensor copy had no map");
  if (!in_shared_memory(to, copy.bytes()) || copy.to % 1024 != 0) {
    refuse(cudaErrorIllegalAddress, "a tensor copy's target is not shared memory on 1024 bytes");
  }
  memory::poison(to, copy.bytes());
  mbarrier_at(barrier).copies.push_back(copy);
}

}  // namespace lockstep::sim::ptx
