// The cuBLASLt functions that Lockstep calls. Each opens the real library if it is the first.
#include <cublasLt.h>

#include <string>

#include "kernels/cuda/loader/shared_library.h"

namespace {

const lockstep::cuda::SharedLibrary& cublas_lt() {
  static const lockstep::cuda::SharedLibrary opened(
      "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR), LOCKSTEP_CUBLAS_FOLDER);
  return opened;
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtCreate, lightHandle);
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtDestroy, lightHandle);
}

size_t cublasLtGetVersion() { LOCKSTEP_FORWARD(cublas_lt(), cublasLtGetVersion); }

const char* cublasLtGetStatusName(cublasStatus_t status) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtGetStatusName, status);
}

const char* cublasLtGetStatusString(cublasStatus_t status) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtGetStatusString, status);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtMatmulDescCreate, matmulDesc, computeType, scaleType);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtMatmulDescDestroy, matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void* buf,
                                              size_t sizeInBytes) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtMatmulDescSetAttribute, matmulDesc, attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtMatrixLayoutCreate, matLayout, type, rows, cols, ld);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtMatrixLayoutDestroy, matLayout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void* buf, size_t sizeInBytes) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtMatrixLayoutSetAttribute, matLayout, attr, buf,
                   sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* pref) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtMatmulPreferenceCreate, pref);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtMatmulPreferenceDestroy, pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void* buf, size_t sizeInBytes) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtMatmulPreferenceSetAttribute, pref, attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int* returnAlgoCount) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtMatmulAlgoGetHeuristic, lightHandle, operationDesc, Adesc,
                   Bdesc, Cdesc, Ddesc, preference, requestedAlgoCount, heuristicResultsArray,
                   returnAlgoCount);
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attr,
                                                    void* buf, size_t sizeInBytes,
                                                    size_t* sizeWritten) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtMatmulAlgoConfigGetAttribute, algo, attr, buf, sizeInBytes,
                   sizeWritten);
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t lightHandle,
                                       cublasLtMatmulDesc_t operationDesc,
                                       cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                       cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                       const cublasLtMatmulAlgo_t* algo,
                                       cublasLtMatmulHeuristicResult_t* result) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtMatmulAlgoCheck, lightHandle, operationDesc, Adesc, Bdesc,
                   Cdesc, Ddesc, algo, result);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc,
                              const void* B, cublasLtMatrixLayout_t Bdesc, const void* beta,
                              const void* C, cublasLtMatrixLayout_t Cdesc, void* D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
  LOCKSTEP_FORWARD(cublas_lt(), cublasLtMatmul, lightHandle, computeDesc, alpha, A, Adesc, B, Bdesc,
                   beta, C, Cdesc, D, Ddesc, algo, workspace, workspaceSizeInBytes, stream);
}
