// cuBLASLt is column-major, and sees each of our matrices as its transpose. So it is asked for
// out^T = b^T a^T: its A is our b, its B is our a, and the bias runs along the rows of its D.
#include "kernels/cuda/matmul.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <optional>

#include "core/error.h"
#include "kernels/cuda/stamps.h"
#include "kernels/cuda/workspace.h"

namespace lockstep::cuda {
namespace {

using kernels::Matmul;
using Algorithm = std::optional<cublasLtMatmulAlgo_t>;

constexpr uint64_t workspace_bytes = matmul_workspace_bytes;

void check(cublasStatus_t status, std::string_view what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw RunError("cuBLASLt: {}: {}", what, cublasLtGetStatusString(status));
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

template <class Handle, class... Parameters>
Owned<Handle> create(cublasStatus_t (*make)(Handle*, Parameters...),
                     cublasStatus_t (*destroy)(Handle), std::string_view what,
                     std::type_identity_t<Parameters>... arguments) {
  Handle handle = nullptr;
  check(make(&handle, arguments...), what);
  return {handle, destroy};
}

cudaDataType type_of(const Tensor& tensor) {
  if (tensor.dtype == DType::f16) return CUDA_R_16F;
  return tensor.dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F;
}

// A single row's stride means nothing, but cuBLASLt wants it no shorter than the row.
int64_t leading_dimension(const Tensor& tensor) { return std::max(tensor.stride, tensor.cols); }

// Of every row, in bytes. No algorithm gains from more than 16.
uint32_t alignment_of(const Tensor& tensor) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(tensor.data) |
                         leading_dimension(tensor) * size_of(tensor.dtype) | 16;
  return uint32_t{1} << std::countr_zero(bits);
}

Owned<cublasLtMatrixLayout_t> layout_of(const Tensor& tensor, int64_t batch) {
  const int64_t rows = tensor.rows / batch;
  auto layout =
      create(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, "describing a matrix",
             type_of(tensor), tensor.cols, rows, leading_dimension(tensor));
  if (batch == 1) return layout;
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check(cublasLtMatrixLayoutSetAttribute(layout.get(), attribute, &value, sizeof value),
          "describing a batch");
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * leading_dimension(tensor));
  return layout;
}

// cuBLASLt's C, which it wants described even if nothing is added.
Tensor addend_of(const Matmul& matmul) { return matmul.addend ? matmul.addend : matmul.out; }

// A product in cuBLASLt's terms. CUBLAS_COMPUTE_32F keeps fp32 operands away from TF32.
struct Problem {
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> a, b, c, d;

  explicit Problem(const Matmul& matmul)
      : operation(create(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy,
                         "describing a product", CUBLAS_COMPUTE_32F, CUDA_R_32F)),
        a(layout_of(matmul.b, matmul.batch)),
        b(layout_of(matmul.a, matmul.batch)),
        c(layout_of(addend_of(matmul), matmul.batch)),
        d(layout_of(matmul.out, matmul.batch)) {
    set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, matmul.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, matmul.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (!matmul.bias) return;
    set<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, matmul.bias.data);
  }

  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, std::type_identity_t<T> value) {
    check(cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof value),
          "describing a product");
  }
};

// Four buckets for each power of two.
int64_t bucket_of(int64_t rows) {
  const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows)));
  return round_up(rows, std::max<int64_t>(octave / 4, 1));
}

// Rounds up the extent that counts tokens: the one that is rows, never columns, in every tensor.
Matmul bucketed(Matmul matmul) {
  if (matmul.batch > 1 || matmul.addend) return matmul;  // an optimizer's, whose sizes are fixed
  if (!matmul.transpose_a) {
    matmul.a.rows = matmul.out.rows = bucket_of(matmul.out.rows);
  } else if (!matmul.transpose_b) {
    matmul.a.rows = matmul.b.rows = bucket_of(matmul.a.rows);
  }
  return matmul;
}

// All that the choice of an algorithm depends on.
using Key = std::array<int64_t, 28>;

Key key_of(const Matmul& matmul) {
  Key key{matmul.transpose_a, matmul.transpose_b, matmul.batch};
  auto next = key.begin() + 3;
  for (const Tensor& t : {matmul.a, matmul.b, matmul.bias, matmul.addend, matmul.out}) {
    const std::array<int64_t, 5> facts{type_of(t), t.rows, t.cols, t.stride, alignment_of(t)};
    next = std::copy(facts.begin(), facts.end(), next);
  }
  return key;
}

}  // namespace

struct MatmulPlans::State {
  Owned<cublasLtHandle_t> handle = create(cublasLtCreate, cublasLtDestroy, "starting");
  std::map<Key, Algorithm> algorithms;

  Algorithm search(const Matmul& matmul) const {
    const auto preference =
        create(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy, "searching");
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value),
            "searching");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
    // The other ways to split the depth add the parts in the output's type.
    if (matmul.out.dtype != DType::f32) {
      prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
             uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    }
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(matmul.b));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(matmul.a));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend_of(matmul)));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(matmul.out));

    const Problem p(matmul);
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle.get(), p.operation.get(), p.a.get(), p.b.get(),
                                       p.c.get(), p.d.get(), preference.get(), 1, &best, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return std::nullopt;
    check(status, "searching");
    if (found == 0 || best.state != CUBLAS_STATUS_SUCCESS) return std::nullopt;
    return best.algo;
  }

  const Algorithm& cached_search(const Matmul& matmul) {
    const Key key = key_of(matmul);
    const auto known = algorithms.find(key);
    if (known != algorithms.end()) return known->second;
    return algorithms.emplace(key, search(matmul)).first->second;
  }

  bool suits(const cublasLtMatmulAlgo_t& algorithm, const Problem& p) const {
    cublasLtMatmulHeuristicResult_t result{};
    const cublasStatus_t status =
        cublasLtMatmulAlgoCheck(handle.get(), p.operation.get(), p.a.get(), p.b.get(), p.c.get(),
                                p.d.get(), &algorithm, &result);
    return status == CUBLAS_STATUS_SUCCESS && result.workspaceSize <= workspace_bytes;
  }
};

MatmulPlans::MatmulPlans() : state_(std::make_unique<State>()) {}
MatmulPlans::~MatmulPlans() = default;

bool MatmulPlans::multiply(const Context& context, const Matmul& matmul) {
  const Problem p(matmul);
  const float alpha = matmul.scale;
  const float beta = matmul.added() ? matmul.keep : 0;
  const auto queue = [&](const Algorithm& algorithm) {
    if (!algorithm) return CUBLAS_STATUS_NOT_SUPPORTED;
    ++launch_count();
    return cublasLtMatmul(state_->handle.get(), p.operation.get(), &alpha, matmul.b.data, p.a.get(),
                          matmul.a.data, p.b.get(), &beta, addend_of(matmul).data, p.c.get(),
                          matmul.out.data, p.d.get(), &*algorithm, context.workspace,
                          workspace_bytes, context.stream);
  };

  // The search is for the bucket's own size, not for the first size met in it: the choice, and so
  // the bits of the result, must not depend on what ran before.
  const Matmul rounded = bucketed(matmul);
  const Algorithm& of_bucket = state_->cached_search(rounded);
  cublasStatus_t status = CUBLAS_STATUS_NOT_SUPPORTED;
  if (of_bucket && rounded.a.rows != matmul.a.rows && state_->suits(*of_bucket, p)) {
    status = queue(of_bucket);  // which may still be refused: the check is no guarantee
  }
  if (of_bucket && status == CUBLAS_STATUS_NOT_SUPPORTED)
    status = queue(state_->cached_search(matmul));
  if (status == CUBLAS_STATUS_SUCCESS) return true;
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  throw RunError("cuBLASLt: {} product [{}, {}] of depth {}: {}", name_of(matmul.a.dtype),
                 matmul.out.rows, matmul.out.cols, matmul.depth(), cublasLtGetStatusString(status));
}

void run(const Context& context, const Matmul& matmul) {
  if (matmul.out.count() == 0 || (matmul.depth() == 0 && matmul.accumulate && matmul.keep == 1))
    return;
  if (context.plain || matmul.depth() == 0) return run_plain(context, matmul);
  if (context.matmul_plans->multiply(context, matmul)) return;

  if (matmul.bias) {
    // The bias goes first, so that cuBLASLt is free to add the product before it rounds.
    note_slow_path(context, "cuBLASLt has no algorithm that adds the bias");
    const Tensor in_every_row{matmul.bias.data, matmul.bias.dtype, matmul.out.rows, matmul.out.cols,
                              0};
    run(context, kernels::Copy{in_every_row, matmul.out});
    Matmul product = matmul;
    product.bias = {};
    product.accumulate = true;
    product.keep = 1;
    if (context.matmul_plans->multiply(context, product)) return;
  }
  note_slow_path(context, "cuBLASLt has no algorithm for it, and the plain kernel is far slower");
  run_plain(context, matmul);
}

}  // namespace lockstep::cuda
