// The real cuBLASLt and NCCL, as far as they work without a GPU: the loader reaches them, and they
// agree with what the simulator assumes.
#include <cublasLt.h>
#include <gmock/gmock.h>
#ifdef LOCKSTEP_NCCL_LIBRARY
#include <nccl.h>
#endif

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "core/error.h"
#include "kernels/cuda/loader/shared_library.h"

namespace lockstep::cuda {
namespace {

using testing::HasSubstr;

bool is_loaded(const std::string& library) {
  std::ifstream maps("/proc/self/maps");
  return std::string(std::istreambuf_iterator<char>(maps), {}).find(library) != std::string::npos;
}

TEST(Vendor, CublasLtTakesAttributesOfTheSimulatedSizes) {
  EXPECT_FALSE(is_loaded("libcublasLt"));
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  ASSERT_EQ(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), 0);
  ASSERT_EQ(cublasLtMatmulPreferenceCreate(&preference), 0);
  const auto accepted_sizes = [](auto set, auto descriptor, auto attribute) {
    const uint64_t one = 1;
    std::vector<int> sizes;
    for (const int size : {4, 8}) {
      if (set(descriptor, attribute, &one, size) == CUBLAS_STATUS_SUCCESS) sizes.push_back(size);
    }
    return sizes;
  };
  for (const auto& [attribute, size] : {std::pair(CUBLASLT_MATMUL_DESC_TRANSA, 4),
                                        {CUBLASLT_MATMUL_DESC_TRANSB, 4},
                                        {CUBLASLT_MATMUL_DESC_EPILOGUE, 4},
                                        {CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8}}) {
    EXPECT_THAT(accepted_sizes(cublasLtMatmulDescSetAttribute, operation, attribute),
                testing::ElementsAre(size));
  }
  for (const auto& [attribute, size] : {std::pair(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 8),
                                        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 4},
                                        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 4}}) {
    EXPECT_THAT(accepted_sizes(cublasLtMatmulPreferenceSetAttribute, preference, attribute),
                testing::ElementsAre(size));
  }
}

#ifdef LOCKSTEP_NCCL_LIBRARY
TEST(Vendor, NcclIsLoadedAtItsFirstCall) {
  EXPECT_FALSE(is_loaded("libnccl"));
  EXPECT_THAT(ncclGetErrorString(ncclSystemError), HasSubstr("unhandled system error"));
  EXPECT_TRUE(is_loaded("libnccl"));
  EXPECT_NE(ncclGetLastError(nullptr), nullptr);
}

TEST(Vendor, ALibraryIsFoundAmongPipsPackages) {
  const auto open = [] { return SharedLibrary("libplanted.so.2", "/nowhere"); };
  EXPECT_THAT(open, testing::ThrowsMessage<InputError>(HasSubstr("libplanted.so.2")));

  std::string packages = testing::TempDir() + "packages-XXXXXX";
  ASSERT_NE(mkdtemp(packages.data()), nullptr);
  std::filesystem::create_directories(packages + "/nvidia/nccl/lib");
  std::filesystem::create_symlink(LOCKSTEP_NCCL_LIBRARY,
                                  packages + "/nvidia/nccl/lib/libplanted.so.2");
  setenv("PYTHONPATH", packages.c_str(), 1);
  const SharedLibrary found = open();
  EXPECT_NE(found.symbol("ncclAllReduce"), nullptr);
  EXPECT_THROW(found.symbol("ncclSomethingNewer"), InputError);
  std::filesystem::remove_all(packages);
}
#endif

}  // namespace
}  // namespace lockstep::cuda
