#include "kernels/cuda/runtime/row_map.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "kernels/cuda/runtime/gpu.h"

namespace lockstep::cuda {
namespace {

// Through the runtime, so that the program starts where there is no driver.
auto find_map_encoder() {
  void* found = nullptr;
#if CUDART_VERSION >= 13000
  check(
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault),
      "looking for cuTensorMapEncodeTiled");
#else
  check(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &found, cudaEnableDefault),
        "looking for cuTensorMapEncodeTiled");
#endif
  if (found == nullptr) throw RunError("CUDA: the driver has no cuTensorMapEncodeTiled");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(found);
}

}  // namespace

CUtensorMap row_map(const Tensor& matrix, int64_t head_size, int box_rows) {
  static const auto encode = find_map_encoder();
  CUtensorMap map{};
  if (matrix.rows == 0) return map;
  const auto wide = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  const cuuint64_t row_bytes = 2 * std::max(matrix.stride, matrix.cols);
  const std::array sizes{wide(head_size), wide(far_row), wide(matrix.rows + 1),
                         wide(matrix.cols / head_size), wide(far_row + 1)};
  // No stride is negative, but addresses wrap at 2^64, which is 2^34 times far_row.
  const std::array strides{row_bytes, row_bytes, wide(2 * head_size), (wide(1) << 34) - row_bytes};
  const std::array<cuuint32_t, 5> box{panel_cols, static_cast<cuuint32_t>(box_rows), 1, 1, 1};
  const std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
  const CUresult status = encode(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(), matrix.data, sizes.data(), strides.data(),
      box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw RunError("CUDA: describing a matrix [{}, {}] to the copy engine: error {}", matrix.rows,
                   matrix.cols, static_cast<int>(status));
  }
  return map;
}

}  // namespace lockstep::cuda
