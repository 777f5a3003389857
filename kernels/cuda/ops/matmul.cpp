// cuBLASLt is column-major, and sees each of our matrices as its transpose. So it is asked for
// out^T = b^T a^T: its A is our b, its B is our a, and the bias runs along the rows of its D.
#include "kernels/cuda/ops/matmul.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <set>
#include <span>

#include "core/error.h"
#include "kernels/cuda/runtime/stamps.h"
#include "kernels/cuda/runtime/workspace.h"

namespace lockstep::cuda {
namespace {

using kernels::Matmul;
using Algorithm = cublasLtMatmulAlgo_t;

constexpr uint64_t workspace_bytes = matmul_workspace_bytes;

void check_cublas(cublasStatus_t status, std::string_view what) {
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
  check_cublas(make(&handle, arguments...), what);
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
    check_cublas(cublasLtMatrixLayoutSetAttribute(layout.get(), attribute, &value, sizeof value),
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
    check_cublas(cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof value),
                 "describing a product");
  }
};

// Four buckets for each power of two.
int64_t bucket_of(int64_t rows) {
  const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows)));
  return round_up(rows, std::max<int64_t>(octave / 4, 1));
}

// Whether a's rows count tokens. An optimizer's products have fixed sizes.
bool counts_tokens(const Matmul& matmul) {
  return matmul.batch == 1 && !matmul.addend && !(matmul.transpose_a && matmul.transpose_b);
}

Matmul with_tokens(Matmul matmul, int64_t tokens) {
  matmul.a.rows = (matmul.transpose_a ? matmul.b : matmul.out).rows = tokens;
  return matmul;
}

Matmul bucketed(const Matmul& matmul) {
  return counts_tokens(matmul) ? with_tokens(matmul, bucket_of(matmul.a.rows)) : matmul;
}

// On Hopper and Blackwell, cuBLASLt 12.8 to 13.2 can lose the last depth % 64 terms of a product
// whose depth it splits among blocks (facebookexperimental/triton, pull request 2767).
bool may_split_depth(const Matmul& matmul) { return matmul.depth() % 64 == 0; }

int32_t setting_of(const Algorithm& algorithm, cublasLtMatmulAlgoConfigAttributes_t attribute) {
  int32_t value = 0;
  size_t written = 0;
  check_cublas(
      cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value, sizeof value, &written),
      "reading an algorithm");
  return value;
}

// All that the choice of an algorithm depends on.
using Key = std::array<int64_t, 29>;

Key key_of(const Matmul& matmul, bool may_split) {
  Key key{matmul.transpose_a, matmul.transpose_b, matmul.batch, may_split};
  auto next = key.begin() + 4;
  for (const Tensor& t : {matmul.a, matmul.b, matmul.bias, matmul.addend, matmul.out}) {
    const std::array<int64_t, 5> facts{type_of(t), t.rows, t.cols, t.stride, alignment_of(t)};
    next = std::copy(facts.begin(), facts.end(), next);
  }
  return key;
}

// For where cuBLASLt has no algorithm that adds the bias: the product is added to it instead.
Matmul onto_bias(Matmul matmul) {
  matmul.bias = {};
  matmul.accumulate = true;
  matmul.keep = 1;
  return matmul;
}

}  // namespace

struct MatmulPlans::State {
  Owned<cublasLtHandle_t> handle = create(cublasLtCreate, cublasLtDestroy, "starting");
  std::map<Key, std::vector<Algorithm>> algorithms;

  // The best of each family come first, since an algorithm's relatives would share its faults.
  std::vector<Algorithm> search(const Matmul& matmul, bool may_split) const {
    const auto preference =
        create(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy, "searching");
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_cublas(
          cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value),
          "searching");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
    if (!may_split) {
      prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE});
    } else if (matmul.out.dtype != DType::f32) {
      // The other ways to split the depth add the parts in the output's type.
      prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
             uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    }
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(matmul.b));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(matmul.a));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend_of(matmul)));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(matmul.out));

    const Problem p(matmul);
    std::array<cublasLtMatmulHeuristicResult_t, 16> results{};
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle.get(), p.operation.get(), p.a.get(), p.b.get(), p.c.get(), p.d.get(),
        preference.get(), results.size(), results.data(), &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
    check_cublas(status, "searching");

    std::vector<Algorithm> best, relatives;
    std::set<int32_t> families;
    for (const auto& result : std::span(results).first(found)) {
      if (result.state != CUBLAS_STATUS_SUCCESS) continue;
      if (!may_split && setting_of(result.algo, CUBLASLT_ALGO_CONFIG_SPLITK_NUM) > 1) continue;
      const bool is_first =
          families.insert(setting_of(result.algo, CUBLASLT_ALGO_CONFIG_ID)).second;
      (is_first ? best : relatives).push_back(result.algo);
    }
    best.insert(best.end(), relatives.begin(), relatives.end());
    return best;
  }

  // Null if there are not so many.
  const Algorithm* find(const Matmul& matmul, bool may_split, int choice) {
    const Key key = key_of(matmul, may_split);
    auto known = algorithms.find(key);
    if (known == algorithms.end()) known = algorithms.emplace(key, search(matmul, may_split)).first;
    return choice < std::ssize(known->second) ? &known->second[choice] : nullptr;
  }

  // The search is for the bucket's own size, not for the first size met in it: the choice, and so
  // the bits of the result, must not depend on what ran before.
  const Algorithm* choose(const Matmul& matmul, const Problem& p, int choice) {
    const Matmul rounded = bucketed(matmul);
    const Algorithm* of_bucket = find(rounded, may_split_depth(matmul), choice);
    if (of_bucket == nullptr || rounded.a.rows == matmul.a.rows || suits(*of_bucket, p)) {
      return of_bucket;
    }
    return find(matmul, may_split_depth(matmul), choice);
  }

  bool suits(const Algorithm& algorithm, const Problem& p) const {
    cublasLtMatmulHeuristicResult_t result{};
    const cublasStatus_t status =
        cublasLtMatmulAlgoCheck(handle.get(), p.operation.get(), p.a.get(), p.b.get(), p.c.get(),
                                p.d.get(), &algorithm, &result);
    return status == CUBLAS_STATUS_SUCCESS && result.workspaceSize <= workspace_bytes;
  }
};

MatmulPlans::MatmulPlans() : state_(std::make_unique<State>()) {}
MatmulPlans::~MatmulPlans() = default;

bool MatmulPlans::multiply(const Context& context, const Matmul& matmul, int choice) {
  const Problem p(matmul);
  const float alpha = matmul.scale;
  const float beta = matmul.added() ? matmul.keep : 0;
  const auto queue = [&](const Algorithm* algorithm) {
    if (algorithm == nullptr) return CUBLAS_STATUS_NOT_SUPPORTED;
    ++launch_count();
    return cublasLtMatmul(state_->handle.get(), p.operation.get(), &alpha, matmul.b.data, p.a.get(),
                          matmul.a.data, p.b.get(), &beta, addend_of(matmul).data, p.c.get(),
                          matmul.out.data, p.d.get(), algorithm, context.workspace, workspace_bytes,
                          context.stream);
  };

  const Algorithm* chosen = state_->choose(matmul, p, choice);
  cublasStatus_t status = queue(chosen);
  // cuBLASLt's check of a borrowed algorithm is no guarantee.
  if (chosen != nullptr && status == CUBLAS_STATUS_NOT_SUPPORTED) {
    status = queue(state_->find(matmul, may_split_depth(matmul), choice));
  }
  if (status == CUBLAS_STATUS_SUCCESS) return true;
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  throw RunError("cuBLASLt: {} product [{}, {}] of depth {}: {}", name_of(matmul.a.dtype),
                 matmul.out.rows, matmul.out.cols, matmul.depth(), cublasLtGetStatusString(status));
}

std::vector<Matmul> MatmulPlans::one_size_for_each_algorithm(const Matmul& largest, int choice) {
  std::vector<Matmul> sizes;
  if (largest.out.count() == 0 || largest.depth() == 0) return sizes;
  std::set<std::string> seen;
  // Training pads its tokens to multiples of 64. Generating takes a few, but sums over none.
  const int64_t fewest = largest.transpose_a ? 64 : 1;
  std::vector<Matmul> all{largest};
  for (int64_t tokens = largest.a.rows - 1; counts_tokens(largest) && tokens >= fewest; --tokens) {
    const bool is_bucket = !largest.transpose_a && bucket_of(tokens) == tokens;
    if (tokens < 64 || tokens % 64 == 0 || is_bucket) all.push_back(with_tokens(largest, tokens));
  }
  for (const Matmul& matmul : all) {
    const Algorithm* algorithm = state_->choose(matmul, Problem(matmul), choice);
    if (algorithm == nullptr && matmul.bias) {
      algorithm = state_->choose(onto_bias(matmul), Problem(onto_bias(matmul)), choice);
    }
    if (algorithm != nullptr &&
        seen.emplace(reinterpret_cast<const char*>(algorithm), sizeof *algorithm).second) {
      sizes.push_back(matmul);
    }
  }
  return sizes;
}

void multiply(const Context& context, const Matmul& matmul, int choice) {
  if (matmul.out.count() == 0 || (matmul.depth() == 0 && matmul.accumulate && matmul.keep == 1))
    return;
  if (matmul.depth() == 0) return run_plain(context, matmul);
  if (context.matmul_plans->multiply(context, matmul, choice)) return;

  if (matmul.bias) {
    // The bias goes first, so that cuBLASLt is free to add the product before it rounds.
    note_slow_path(context, "cuBLASLt has no algorithm that adds the bias");
    const Tensor in_every_row{matmul.bias.data, matmul.bias.dtype, matmul.out.rows, matmul.out.cols,
                              0};
    run(context, kernels::Copy{in_every_row, matmul.out});
    if (context.matmul_plans->multiply(context, onto_bias(matmul), choice)) return;
  }
  note_slow_path(context, "cuBLASLt has no algorithm for it, and the plain kernel is far slower");
  run_plain(context, matmul);
}

}  // namespace lockstep::cuda
