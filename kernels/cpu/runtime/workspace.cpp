#include "kernels/cpu/runtime/workspace.h"

#include <algorithm>
#include <utility>

#include "kernels/delta_rule.h"
#include "kernels/device.h"

namespace lockstep {
namespace cpu {

RowGroups::RowGroups(int64_t rows, int64_t width) : rows(rows) {
  constexpr int64_t most_partial_sums = 1 << 20;
  count = std::clamp<int64_t>(std::min(rows / 32, most_partial_sums / width), 1, 128);
}

MatmulBlocks::MatmulBlocks(const kernels::Matmul& product, int threads, float* workspace) {
  const bool waits = product.out.dtype != DType::f32 && product.depth() > terms;
  const int64_t b_floats = threads * terms * task_cols;
  const int64_t a_floats = (rows + 32) * a_pitch;  // prefetching runs ahead
  const int64_t sums_floats = std::min(rows, product.out.rows) * std::min(cols, product.out.cols);
  floats = b_floats + a_floats + (waits ? sums_floats : 0);
  if (workspace == nullptr) return;
  b = workspace;
  a = b + b_floats;
  sums = a + a_floats;
}

AttentionTiles::AttentionTiles(const kernels::Attention& attention, Pass pass, float* workspace,
                               int thread)
    : pitch(round_up(attention.head_size, 32)) {
  const bool backward = pass == Pass::backward;
  const int64_t all_keys = round_up(attention.longest_key, 32) * pitch;
  const int64_t tile = queries * pitch;
  const std::pair<float**, int64_t> parts[] = {
      {&k, all_keys},
      {&v, all_keys},
      {&q, tile},
      {&q_t, tile},
      {&sums_t, tile},
      {&scores, (backward ? keys : round_up(attention.longest_key, 4)) * queries},
      {&grad_k, backward ? all_keys : 0},
      {&grad_v, backward ? all_keys : 0},
      {&grad_out, backward ? tile : 0},
      {&grad_out_t, backward ? tile : 0},
      {&grad_scores, backward ? keys * queries : 0}};
  for (const auto& [part, size] : parts) floats += size;
  if (workspace == nullptr) return;
  float* next = workspace + thread * floats;
  for (const auto& [part, size] : parts) *part = std::exchange(next, next + size);
}

namespace {

struct FloatsNeeded {
  int threads;

  int64_t operator()(const kernels::Matmul& k) const {
    return std::max(MatmulBlocks(k, threads).floats, threads * product_floats_per_thread);
  }
  int64_t operator()(const kernels::ColumnSum& k) const {
    return RowGroups(k.x.rows, k.x.cols).count * k.x.cols;
  }
  int64_t operator()(const kernels::NormBackward& k) const {
    return RowGroups(k.sum.rows, k.sum.cols).count * 3 * k.sum.cols;
  }
  int64_t operator()(const kernels::ActivationBackward& k) const {
    return k.grad_x_bias.tensor ? RowGroups(k.x.rows, k.x.cols).count * k.x.cols : 0;
  }
  int64_t operator()(const kernels::RotaryBackward& k) const {
    const int64_t size = k.forward.head_size();
    return RowGroups(k.grads.rows, size).count * 2 * size;
  }
  int64_t operator()(const kernels::Attention& k) const {
    return threads * AttentionTiles(k, AttentionTiles::Pass::forward).floats;
  }
  int64_t operator()(const kernels::AttentionBackward& k) const {
    return threads * AttentionTiles(k.forward, AttentionTiles::Pass::backward).floats;
  }
  int64_t operator()(const kernels::DeltaRule& k) const {
    return threads * kernels::delta::Layout(k).floats();
  }
  int64_t operator()(const kernels::DeltaRuleBackward& k) const { return (*this)(k.forward); }
  int64_t operator()(const kernels::CrossEntropy& k) const {
    return threads * exponentials_per_thread(k);
  }
  int64_t operator()(const kernels::ChooseTokens& k) const {
    return threads * k.classes * int64_t{sizeof(Candidate) / sizeof(float)};
  }
  int64_t operator()(const auto&) const { return 0; }
};

}  // namespace
}  // namespace cpu

int64_t cpu_workspace_bytes(const kernels::Kernel& largest, int threads) {
  return round_up(std::visit(cpu::FloatsNeeded{threads}, largest) * size_of(DType::f32), 256);
}

}  // namespace lockstep
