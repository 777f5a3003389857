// The cuBLASLt functions that Lockstep calls. The heuristic takes the caller at its word: it picks
// the most demanding algorithm that the preferences and the layouts allow.
#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "tests/simulator/gemm.h"
#include "tests/simulator/memory.h"
#include "tests/simulator/numbers.h"
#include "tests/simulator/settings.h"
#include "tests/simulator/streams.h"

struct cublasLtContext {};

namespace lockstep::sim {
namespace {

constexpr cublasStatus_t invalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr cublasStatus_t unsupported = CUBLAS_STATUS_NOT_SUPPORTED;
constexpr std::string_view operand_names = "ABCD";

// The heuristic's first offer has this id, which planted faults are in. Those after it are slower.
constexpr int32_t best_id = 66;
constexpr int offers = 3;

struct Description {
  int32_t transpose_a = CUBLAS_OP_N;
  int32_t transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};
};

struct Algorithm {
  uint64_t made_for = 0;  // a problem's kind()
  uint32_t workspace_bytes = 0;
  std::array<uint32_t, 4> pointer_alignments{};
  std::array<uint32_t, 4> column_alignments{};
  uint32_t bias_alignment = 0;
  int32_t id = 0;
  int32_t splits = 1;
  uint64_t rounds_partial_sums = 0;
};
static_assert(std::has_unique_object_representations_v<Algorithm>);  // callers compare the bytes
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

template <class T, class Handle>
T& behind(Handle handle) {
  if (handle == nullptr) refuse(invalid, "a descriptor is null");
  return *reinterpret_cast<T*>(handle);
}

template <class T, class Handle>
cublasStatus_t destroy(Handle handle) {
  delete reinterpret_cast<T*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
void set(T& attribute, const void* value, size_t bytes) {
  if (value == nullptr || bytes != sizeof(T)) {
    refuse(invalid, "the attribute has {} bytes, not {}", sizeof(T), bytes);
  }
  std::memcpy(static_cast<void*>(&attribute), value, bytes);
}

// The greatest power of two, up to 16, that divides it.
uint32_t alignment_of(uint64_t number) { return 1U << __builtin_ctzll(number | 16); }

uint32_t column_alignment(const Matrix& matrix) {
  return alignment_of((matrix.rows | matrix.leading | matrix.batch_offset) * size_of(matrix.dtype));
}

// A multiplication that the manual allows, as yet without pointers and scales.
struct Problem {
  Problem(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
          const std::array<cublasLtMatrixLayout_t, 4>& layouts)
      : description(behind<Description>(operation)) {
    if (handle == nullptr) refuse(CUBLAS_STATUS_NOT_INITIALIZED, "the handle is null");
    for (size_t i = 0; i < layouts.size(); ++i) {
      const Matrix& matrix = matrices[i] = behind<Matrix>(layouts[i]);
      if (matrix.rows < 1 || matrix.cols < 1 || matrix.leading < matrix.rows) {
        refuse(invalid, "{} is {} x {} with a leading dimension of {}", operand_names[i],
               matrix.rows, matrix.cols, matrix.leading);
      }
    }
    const auto& [a, b, c, d] = matrices;
    const auto [m, k] = transposes_a() ? std::pair(a.cols, a.rows) : std::pair(a.rows, a.cols);
    const auto [k2, n] = transposes_b() ? std::pair(b.cols, b.rows) : std::pair(b.rows, b.cols);
    if (k != k2 || c.rows != m || c.cols != n || d.rows != m || d.cols != n) {
      refuse(invalid, "[{}, {}] times [{}, {}] plus [{}, {}] is not [{}, {}]", m, k, k2, n, c.rows,
             c.cols, d.rows, d.cols);
    }
    if (a.dtype != b.dtype || c.dtype != d.dtype || (d.dtype != a.dtype && d.dtype != DType::f32)) {
      refuse(unsupported, "no kernel takes {}, {} and {} to {}", name_of(a.dtype), name_of(b.dtype),
             name_of(c.dtype), name_of(d.dtype));
    }
    if (d.batch < 1 || a.batch != d.batch || b.batch != d.batch || c.batch != d.batch) {
      refuse(invalid, "the batches have {}, {}, {} and {} matrices", a.batch, b.batch, c.batch,
             d.batch);
    }
    if (description.epilogue != CUBLASLT_EPILOGUE_DEFAULT && !has_bias()) {
      refuse(unsupported, "epilogue {} is not simulated", description.epilogue);
    }
  }

  bool transposes_a() const { return description.transpose_a != CUBLAS_OP_N; }
  bool transposes_b() const { return description.transpose_b != CUBLAS_OP_N; }
  int64_t depth() const { return transposes_a() ? matrices[0].rows : matrices[0].cols; }
  bool has_bias() const { return description.epilogue == CUBLASLT_EPILOGUE_BIAS; }
  uint32_t bias_alignment() const {
    return has_bias() ? alignment_of(reinterpret_cast<uintptr_t>(description.bias)) : 16;
  }
  bool has_algorithm() const {
    return !settings().no_algorithm && !(settings().no_bias_algorithm && has_bias()) &&
           (matrices[0].dtype != DType::bf16 || settings().architecture >= 80);
  }
  // All that an algorithm is tied to. Never 0, which is an algorithm that nobody filled in.
  uint64_t kind() const {
    return 1 | transposes_a() << 1 | transposes_b() << 2 | has_bias() << 3 |
           static_cast<int>(matrices[0].dtype) << 8 | static_cast<int>(matrices[3].dtype) << 16;
  }

  Description description;
  std::array<Matrix, 4> matrices;
};

Algorithm choose(const Problem& problem, const Preference& preference, int place = 0) {
  constexpr uint32_t in_output_type =
      CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE;
  Algorithm chosen{.made_for = problem.kind(),
                   .workspace_bytes =
                       static_cast<uint32_t>(std::min<uint64_t>(preference.workspace_bytes, 65536)),
                   .pointer_alignments = preference.alignments,
                   .bias_alignment = problem.bias_alignment(),
                   .id = best_id - place,
                   .splits = preference.reduction_schemes != 0 && problem.depth() >= 512 ? 9 : 1,
                   .rounds_partial_sums = (preference.reduction_schemes & in_output_type) != 0};
  std::ranges::transform(problem.matrices, chosen.column_alignments.begin(), column_alignment);
  return chosen;
}

// Why the algorithm cannot serve the problem, as far as the layouts show; empty if it can.
std::string objection(const Algorithm& algorithm, const Problem& problem) {
  if (algorithm.made_for != problem.kind()) return "the algorithm is for another operation";
  for (size_t i = 0; i < problem.matrices.size(); ++i) {
    if (column_alignment(problem.matrices[i]) < algorithm.column_alignments[i]) {
      return fmt::format("the algorithm needs {}'s columns on {} bytes", operand_names[i],
                         algorithm.column_alignments[i]);
    }
  }
  return "";
}

// The reported fault of the real algorithm 66 (facebookexperimental/triton, pull request 2767).
int64_t terms_lost(const Algorithm& algorithm, int64_t depth) {
  const bool loses = settings().architecture >= 90 && algorithm.id == 66 &&
                     depth / 64 % algorithm.splits == 0 && algorithm.splits > depth % 64;
  return loses ? depth % 64 : 0;
}

Algorithm unpack(const cublasLtMatmulAlgo_t* opaque) {
  Algorithm algorithm;
  std::memcpy(static_cast<void*>(&algorithm), &behind<const char>(opaque), sizeof algorithm);
  return algorithm;
}

void require_operand(std::string_view name, const void* start, int64_t bytes, int64_t alignment) {
  if (!memory::on_device(start, bytes)) {
    refuse(invalid, "the {} bytes of {} are not in one device allocation", bytes, name);
  }
  if (reinterpret_cast<uintptr_t>(start) % alignment != 0) {
    refuse(invalid, "the algorithm needs {} on {} bytes", name, alignment);
  }
}

float host_scale(const void* scale) {
  if (scale == nullptr || memory::is_device_address(scale)) {
    refuse(invalid, "alpha and beta must be on the host");
  }
  return *static_cast<const float*>(scale);
}

}  // namespace
}  // namespace lockstep::sim

using namespace lockstep;
using namespace lockstep::sim;

const char* cublasLtGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "the library was not initialized";
    case invalid: return "an unsupported value or parameter was passed to the function";
    case unsupported: return "the requested functionality is not supported";
    default: return "the function failed to launch on the GPU";
  }
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  *lightHandle = new cublasLtContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
  return vendor_call<cublasStatus_t>(__func__, [&] {
    streams::block_until(streams::all_drained);  // the manual promises a cudaDeviceSynchronize
    delete lightHandle;
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
  return vendor_call<cublasStatus_t>(__func__, [&] {
    if (computeType != CUBLAS_COMPUTE_32F) refuse(unsupported, "only fp32 compute is simulated");
    if (scaleType != CUDA_R_32F) refuse(invalid, "fp32 compute takes fp32 scales");
    *matmulDesc = reinterpret_cast<cublasLtMatmulDesc_t>(new Description);
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  return destroy<Description>(matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void* buf,
                                              size_t sizeInBytes) {
  return vendor_call<cublasStatus_t>(__func__, [&] {
    auto& description = behind<Description>(matmulDesc);
    switch (attr) {
      case CUBLASLT_MATMUL_DESC_TRANSA: return set(description.transpose_a, buf, sizeInBytes);
      case CUBLASLT_MATMUL_DESC_TRANSB: return set(description.transpose_b, buf, sizeInBytes);
      case CUBLASLT_MATMUL_DESC_EPILOGUE: return set(description.epilogue, buf, sizeInBytes);
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return set(description.bias, buf, sizeInBytes);
      default: refuse(unsupported, "attribute {} is not simulated", static_cast<int>(attr));
    }
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
  return vendor_call<cublasStatus_t>(__func__, [&] {
    if (type != CUDA_R_32F && type != CUDA_R_16F && type != CUDA_R_16BF) {
      refuse(unsupported, "type {} is not simulated", static_cast<int>(type));
    }
    const DType narrow = type == CUDA_R_16F ? DType::f16 : DType::bf16;
    *matLayout = reinterpret_cast<cublasLtMatrixLayout_t>(
        new Matrix{type == CUDA_R_32F ? DType::f32 : narrow, static_cast<int64_t>(rows),
                   static_cast<int64_t>(cols), ld});
  });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void* buf, size_t sizeInBytes) {
  return vendor_call<cublasStatus_t>(__func__, [&] {
    auto& matrix = behind<Matrix>(matLayout);
    switch (attr) {
      case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return set(matrix.batch, buf, sizeInBytes);
      case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
        return set(matrix.batch_offset, buf, sizeInBytes);
      default: refuse(unsupported, "attribute {} is not simulated", static_cast<int>(attr));
    }
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  return destroy<Matrix>(matLayout);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* pref) {
  *pref = reinterpret_cast<cublasLtMatmulPreference_t>(new Preference);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  return destroy<Preference>(pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void* buf, size_t sizeInBytes) {
  return vendor_call<cublasStatus_t>(__func__, [&] {
    auto& preference = behind<Preference>(pref);
    const int operand = attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) {
      set(preference.workspace_bytes, buf, sizeInBytes);
    } else if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) {
      set(preference.reduction_schemes, buf, sizeInBytes);
    } else if (operand >= 0 && operand < 4) {
      set(preference.alignments[operand], buf, sizeInBytes);
    } else {
      refuse(unsupported, "attribute {} is not simulated", static_cast<int>(attr));
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int* returnAlgoCount) {
  return vendor_call<cublasStatus_t>(__func__, [&] {
    const Problem problem(lightHandle, operationDesc, {Adesc, Bdesc, Cdesc, Ddesc});
    if (requestedAlgoCount < 1) refuse(invalid, "no result was asked for");
    cublasLtMatmulHeuristicResult_t& result = heuristicResultsArray[0] = {};
    *returnAlgoCount = 0;
    // The library has three ways to say that it has nothing, and they take turns.
    const int64_t way = counters().gemm_searches++ % 3;
    if (!problem.has_algorithm()) {
      if (way == 0) refuse(unsupported, "");
      if (way == 1) return;
      result.state = unsupported;
      *returnAlgoCount = 1;
      return;
    }
    for (int& count = *returnAlgoCount; count < std::min(requestedAlgoCount, offers); ++count) {
      const Algorithm algorithm = choose(problem, behind<Preference>(preference), count);
      heuristicResultsArray[count] = {.workspaceSize = algorithm.workspace_bytes};
      std::memcpy(&heuristicResultsArray[count].algo, &algorithm, sizeof algorithm);
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attr,
                                                    void* buf, size_t sizeInBytes,
                                                    size_t* sizeWritten) {
  return vendor_call<cublasStatus_t>(__func__, [&] {
    if (attr != CUBLASLT_ALGO_CONFIG_ID && attr != CUBLASLT_ALGO_CONFIG_SPLITK_NUM) {
      refuse(unsupported, "attribute {} is not simulated", static_cast<int>(attr));
    }
    const int32_t value = attr == CUBLASLT_ALGO_CONFIG_ID ? unpack(algo).id : unpack(algo).splits;
    set(*static_cast<int32_t*>(buf), &value, *sizeWritten = sizeInBytes);
  });
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t lightHandle,
                                       cublasLtMatmulDesc_t operationDesc,
                                       cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                       cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                       const cublasLtMatmulAlgo_t* algo,
                                       cublasLtMatmulHeuristicResult_t* result) {
  return vendor_call<cublasStatus_t>(__func__, [&] {
    const Problem problem(lightHandle, operationDesc, {Adesc, Bdesc, Cdesc, Ddesc});
    if (!objection(unpack(algo), problem).empty()) refuse(unsupported, "");
    result->state = CUBLAS_STATUS_SUCCESS;
    result->workspaceSize = unpack(algo).workspace_bytes;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc,
                              const void* B, cublasLtMatrixLayout_t Bdesc, const void* beta,
                              const void* C, cublasLtMatrixLayout_t Cdesc, void* D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
  return vendor_call<cublasStatus_t>(__func__, [&] {
    if (streams::failure() != cudaSuccess) refuse(CUBLAS_STATUS_EXECUTION_FAILED, "");
    if (!streams::exists(stream)) refuse(invalid, "there is no such stream");
    Problem problem(lightHandle, computeDesc, {Adesc, Bdesc, Cdesc, Ddesc});
    if (algo == nullptr && !problem.has_algorithm()) refuse(unsupported, "there is no algorithm");
    const Algorithm algorithm = algo != nullptr ? unpack(algo) : choose(problem, {});
    // Never "not supported" for the caller's own mistake, which a fallback would then hide.
    if (const auto why = objection(algorithm, problem); !why.empty()) refuse(invalid, "{}", why);

    const std::array<const void*, 4> pointers = {A, B, C, D};
    for (size_t i = 0; i < pointers.size(); ++i) {
      Matrix& matrix = problem.matrices[i];
      matrix.data = const_cast<void*>(pointers[i]);
      if (operand_names[i] == 'C' && C == nullptr && host_scale(beta) == 0) continue;
      require_operand(operand_names.substr(i, 1), matrix.data, matrix.bytes(),
                      std::max<int64_t>(algorithm.pointer_alignments[i], size_of(matrix.dtype)));
    }
    const auto& [a, b, c, d] = problem.matrices;
    if (D == A || D == B || (D == C && c.leading != d.leading)) {
      refuse(invalid, "D may share its memory only with a C of the same layout");
    }
    const void* bias = problem.has_bias() ? problem.description.bias : nullptr;
    if (problem.has_bias()) {
      require_operand("the bias", bias, d.rows * size_of(d.dtype), algorithm.bias_alignment);
    }
    if (workspaceSizeInBytes < algorithm.workspace_bytes) {
      refuse(invalid, "the algorithm needs a workspace of {} bytes", algorithm.workspace_bytes);
    }
    if (workspaceSizeInBytes > 0) {
      require_operand("the workspace", workspace, static_cast<int64_t>(workspaceSizeInBytes), 256);
    }

    const Gemm gemm{a,
                    b,
                    c,
                    d,
                    problem.transposes_a(),
                    problem.transposes_b(),
                    host_scale(alpha),
                    host_scale(beta),
                    bias,
                    algorithm.rounds_partial_sums != 0,
                    terms_lost(algorithm, problem.depth())};
    ++counters().gemms;
    streams::enqueue(stream, "cublasLtMatmul", [=] {
      memory::poison(workspace, algorithm.workspace_bytes);
      const bool is_wrong = algorithm.id == best_id && meets_fault(Faulty::gemm);
      for (int item = 0; item < gemm.d.batch; ++item) {
        Gemm one = gemm;
        if (is_wrong) one.terms_lost = 1;
        for (Matrix* m : {&one.a, &one.b, &one.c, &one.d}) {
          m->data = static_cast<std::byte*>(m->data) + item * m->batch_offset * size_of(m->dtype);
        }
        run(one);
      }
      if (++counters().gemms_run == settings().gemm_overflows) store(D, 0, gemm.d.dtype, INFINITY);
      return true;
    });
  });
}
