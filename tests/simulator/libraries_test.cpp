// Misuses cuBLASLt, and sees the stand-in catch it.
#include <cublasLt.h>

#include "core/dtype.h"
#include "tests/simulator/fixture.h"

namespace lockstep::sim {
namespace {

// D [1, 1] = A [1, 2] B [2, 1], until a test changes something.
class CublasLt : public Simulator {
 protected:
  struct Layout {
    cudaDataType type;
    int rows, cols, leading;
  };

  CublasLt() {
    cublasLtCreate(&handle);
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulPreferenceCreate(&preference);
  }

  template <class T>
  cublasStatus_t prefer(cublasLtMatmulPreferenceAttributes_t attribute, T value) {
    return cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value);
  }

  static cublasLtMatrixLayout_t make(const Layout& layout) {
    cublasLtMatrixLayout_t made = nullptr;
    cublasLtMatrixLayoutCreate(&made, layout.type, layout.rows, layout.cols, layout.leading);
    return made;
  }

  bool search() {
    int count = 0;
    return cublasLtMatmulAlgoGetHeuristic(handle, operation, make(a), make(b), make(d), make(d),
                                          preference, 1, &found, &count) == CUBLAS_STATUS_SUCCESS &&
           count == 1 && found.state == CUBLAS_STATUS_SUCCESS;
  }

  // 40000 * 2 - 40000 * 1, whose first term is beyond fp16. A starts `offset` values late.
  float multiply(int offset = 0) {
    const float one = 1;
    const float zero = 0;
    std::vector<uint16_t> left(offset + 2, to_f16(40000));
    auto* out = allocate<uint16_t>(1);
    cublasLtMatmul(handle, operation, &one, upload(left) + offset, make(a),
                   upload<uint16_t>({to_f16(2), to_f16(-1)}), make(b), &zero, out, make(d), out,
                   make(d), &found.algo, nullptr, 0, stream);
    return from_f16(download(out, 1)[0]);
  }

  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  cublasLtMatmulHeuristicResult_t found{};
  Layout a{CUDA_R_16F, 1, 2, 1};
  Layout b{CUDA_R_16F, 2, 1, 2};
  Layout d{CUDA_R_16F, 1, 1, 1};
};

TEST_F(CublasLt, AddsInFp16UnlessTheReductionSchemeForbidsIt) {
  ASSERT_TRUE(search());
  EXPECT_EQ(multiply(), INFINITY);
  prefer<uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                   CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  ASSERT_TRUE(search());
  EXPECT_EQ(multiply(), 40000);
  settings().gemm_overflows = counters().gemms_run + 1;
  EXPECT_EQ(multiply(), INFINITY);
}

TEST_F(CublasLt, RefusesWhatTheManualRefuses) {
  const auto search_with = [&](Layout& layout, Layout changed) {
    std::swap(layout, changed);
    EXPECT_FALSE(search());
    layout = changed;
  };
  EXPECT_CAUGHT("no kernel takes fp16, bf16", search_with(b, {CUDA_R_16BF, 2, 1, 2}));
  EXPECT_CAUGHT("no kernel takes .* to bf16", search_with(d, {CUDA_R_16BF, 1, 1, 1}));
  EXPECT_CAUGHT("leading dimension of 1", search_with(b, {CUDA_R_16F, 2, 1, 1}));
  EXPECT_CAUGHT("times .3, 1.", search_with(b, {CUDA_R_16F, 3, 1, 3}));
  EXPECT_CAUGHT("has 8 bytes, not 4", prefer<int>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 0));
  EXPECT_CAUGHT("fp32 scales",
                cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_16F));
}

TEST_F(CublasLt, HoldsTheCallerToWhatItToldTheHeuristic) {
  EXPECT_CAUGHT("another operation", multiply());
  ASSERT_TRUE(search());
  EXPECT_CAUGHT("needs A on 256 bytes", multiply(8));
  prefer<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 16);
  ASSERT_TRUE(search());
  EXPECT_CAUGHT("^cudaSuccess$", multiply(8));
  b.leading = 3;
  EXPECT_CAUGHT("needs B's columns on 4 bytes", multiply());
  prefer<uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1024);
  ASSERT_TRUE(search());
  EXPECT_CAUGHT("needs a workspace of 1024 bytes", multiply());
}

TEST_F(CublasLt, LosesTheEndOfARaggedDepthThatItSplits) {
  const auto terms_summed = [&](int depth) {
    const float one = 1;
    const float zero = 0;
    a = {CUDA_R_32F, 1, depth, 1};
    b = {CUDA_R_32F, depth, 1, depth};
    d = {CUDA_R_32F, 1, 1, 1};
    EXPECT_TRUE(search());
    const float* ones = upload(std::vector<float>(depth, 1));
    auto* out = allocate<float>(1);
    cublasLtMatmul(handle, operation, &one, ones, make(a), ones, make(b), &zero, out, make(d), out,
                   make(d), &found.algo, nullptr, 0, stream);
    return download(out, 1)[0];
  };
  for (int depth = 11'520; depth <= 11'528; ++depth) EXPECT_EQ(terms_summed(depth), 11'520);
  EXPECT_EQ(terms_summed(11'529), 11'529);
  prefer<uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_NONE);
  EXPECT_EQ(terms_summed(11'521), 11'521);
}

TEST_F(CublasLt, CanHaveNoAlgorithm) {
  settings().no_algorithm = true;
  for (int way = 0; way < 3; ++way) EXPECT_FALSE(search());
}

}  // namespace
}  // namespace lockstep::sim
