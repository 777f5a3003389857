#include "kernels/cuda/runtime/workspace.h"

#include "kernels/delta_rule.h"
#include "kernels/device.h"

namespace lockstep {
namespace {

using namespace cuda;

constexpr int64_t float_bytes = sizeof(float);
constexpr int64_t double_bytes = sizeof(double);

struct WorkspaceBytes {
  int64_t operator()(const kernels::Matmul&) const { return matmul_workspace_bytes; }
  int64_t operator()(const kernels::ColumnSum& sum) const {
    const int64_t slices = column_sum_slices(sum.x.rows);
    return slices > 1 ? slices * sum.x.cols * float_bytes : 0;
  }
  int64_t operator()(const kernels::EmbeddingBackward& backward) const {
    const Tensor& rows = backward.grad_out;
    return ceil_div(rows.rows, embedding_segment) * rows.cols * float_bytes;
  }
  int64_t operator()(const kernels::NormBackward& backward) const {
    return norm_backward_blocks(backward.sum.rows) * 3 * backward.sum.cols * float_bytes;
  }
  int64_t operator()(const kernels::ActivationBackward& backward) const {
    return activation_slices(backward.x.rows) * backward.grad_x_bias.tensor.cols * float_bytes;
  }
  int64_t operator()(const kernels::RotaryBackward& backward) const {
    return rotary_blocks(backward.grads.rows) * 2 * backward.forward.head_size() * float_bytes;
  }
  int64_t operator()(const kernels::AttentionBackward& backward) const {
    return backward.forward.q.rows * backward.forward.heads() * int64_t{sizeof(QueryRecord)};
  }
  int64_t operator()(const kernels::DeltaRule& rule) const {
    return delta_blocks(rule.sequences() * rule.heads()) * kernels::delta::Layout(rule).floats() *
           float_bytes;
  }
  int64_t operator()(const kernels::DeltaRuleBackward& backward) const {
    const kernels::DeltaRule& rule = backward.forward;
    const int64_t rows = rule.qkv.rows;
    const int64_t floats =
        rows * sweep_sheets * sweep_size + rows / kernels::DeltaRule::chunk * sweep_warps;
    return std::max((*this)(rule), suits_sweeps(rule) ? floats * rule.heads() * float_bytes : 0);
  }
  int64_t operator()(const kernels::CausalConvolutionBackward& backward) const {
    return convolution_slices(backward.grad_x.rows) * backward.forward.weight.count() * float_bytes;
  }
  int64_t operator()(const kernels::Sum&) const { return most_sum_blocks * double_bytes; }
  int64_t operator()(const kernels::ExactSquares&) const {
    return most_sum_blocks * 2 * double_bytes;
  }
  int64_t operator()(const kernels::Normalize& normalize) const {
    return normalize.x.rows * normalize_blocks(normalize.x.cols) * double_bytes;
  }
  int64_t operator()(const auto&) const { return 0; }
};

}  // namespace

int64_t gpu_workspace_bytes(const kernels::Kernel& largest) {
  return std::visit(WorkspaceBytes{}, largest);
}

}  // namespace lockstep
