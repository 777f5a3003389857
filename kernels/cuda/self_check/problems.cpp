// For each kernel with a fast variant: what tells its variants apart, and a small problem that
// reaches the same code.
#include "kernels/cuda/self_check/problems.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <optional>

#include "kernels/cost.h"
#include "kernels/cuda/runtime/workspace.h"
#include "kernels/cuda/self_check/trial.h"

namespace lockstep::cuda {
namespace {

using namespace kernels;
using enum DType;

constexpr int64_t rows = 11;
constexpr int64_t width = 72;     // whole chunks, but not whole warps of them
constexpr int64_t length = 1003;  // of a vector with a tail

struct Check {
  DType precision;
  std::string variant;  // beyond kernel and precision
  std::function<Kernel(Trial&)> build;
};

const char* word_if(bool holds, const char* word) { return holds ? word : ""; }

// These have one variant each.
std::optional<Check> check_of(const Sinusoids&) { return std::nullopt; }
std::optional<Check> check_of(const PointwiseLoss&) { return std::nullopt; }
std::optional<Check> check_of(const PairwiseLoss&) { return std::nullopt; }
std::optional<Check> check_of(const ChooseTokens&) { return std::nullopt; }
std::optional<Check> check_of(const Zero&) { return std::nullopt; }
std::optional<Check> check_of(const RelativeBias&) { return std::nullopt; }
std::optional<Check> check_of(const RelativeBiasBackward&) { return std::nullopt; }
std::optional<Check> check_of(const ExactSquares&) { return std::nullopt; }
std::optional<Check> check_of(const Dequantize&) { return std::nullopt; }
std::optional<Check> check_of(const Route&) { return std::nullopt; }
std::optional<Check> check_of(const RouteBackward&) { return std::nullopt; }
std::optional<Check> check_of(const SortByExpert&) { return std::nullopt; }

Check check_of(const Affine& like) {
  return {like.out.dtype, fmt::format(", from {}", name_of(like.x.dtype)), [&](Trial& t) {
            return Affine{t.input(like.x.dtype, 1, length),
                          t.output("out", like.out.dtype, 1, length), 3, 1};
          }};
}

CausalConvolution convolution_inputs(Trial& t, const CausalConvolution& like) {
  return {t.input(like.x.dtype, rows, width), t.input(like.x.dtype, width, like.weight.cols),
          t.column({0, 1, 2, 3, 4, 5, 0, 0, 1, 2, -1})};
}

Check check_of(const CausalConvolution& like) {
  return {like.x.dtype, "", [&](Trial& t) {
            CausalConvolution k = convolution_inputs(t, like);
            k.out = t.output("out", like.x.dtype, rows, width);
            return k;
          }};
}

Check check_of(const CausalConvolutionBackward& like) {
  return {like.grad_x.dtype, "", [&, dtype = like.grad_x.dtype](Trial& t) {
            return CausalConvolutionBackward{
                convolution_inputs(t, like.forward),
                t.input(dtype, rows, width),
                t.output("grad_x", dtype, rows, width),
                {t.output("grad_weight", f32, width, like.forward.weight.cols)}};
          }};
}

// Two heads, which share their keys and fade slowly.
DeltaRule delta_inputs(Trial& t, const DeltaRule& like) {
  constexpr int32_t tokens = DeltaRule::chunk + 5;
  const DType dtype = like.qkv.dtype;
  return {.qkv = t.input(dtype, tokens, 2 * (like.key_size + like.value_size())),
          .gates = t.input(dtype, tokens, 4),
          .log_rates = t.input(dtype, 1, 2, -3, -2),
          .step_biases = t.input(dtype, 1, 2),
          .offsets = t.column({0, 2, tokens}),
          .key_heads = 1,
          .key_size = like.key_size};
}

std::optional<Check> check_of(const DeltaRule& like) {
  if (!suits_sweeps(like)) return std::nullopt;
  return Check{like.qkv.dtype, "", [&](Trial& t) {
                 DeltaRule k = delta_inputs(t, like);
                 k.out = t.output("out", k.qkv.dtype, k.qkv.rows, 2 * like.value_size());
                 k.states = t.output("states", f32, 1, k.key_size * k.out.cols);
                 return k;
               }};
}

std::optional<Check> check_of(const DeltaRuleBackward& like) {
  if (!suits_sweeps(like.forward)) return std::nullopt;
  return Check{like.grad_qkv.dtype, "", [&, dtype = like.grad_qkv.dtype](Trial& t) {
                 DeltaRule k = delta_inputs(t, like.forward);
                 const int64_t tokens = k.qkv.rows;
                 k.out = t.input(dtype, tokens, 2 * like.forward.value_size());
                 k.states = t.input(f32, 1, k.key_size * k.out.cols);
                 t.run_plain(k);
                 return DeltaRuleBackward{k,
                                          t.input(dtype, tokens, k.out.cols),
                                          t.output("grad_qkv", dtype, tokens, k.qkv.cols),
                                          t.output("grad_gates", dtype, tokens, k.gates.cols),
                                          t.output("rate_terms", f32, tokens, 2),
                                          t.output("bias_terms", f32, tokens, 2)};
               }};
}

Combine combine_inputs(Trial& t, DType dtype) {
  const Tensor places = t.column({3, -1, 0, 2, -1, 1});
  return {t.input(dtype, 4, width), {places.data, i32, 3, 2}, t.input(f32, 3, 2)};
}

Check check_of(const Combine& like) {
  return {like.out.dtype, "", [&](Trial& t) {
            Combine k = combine_inputs(t, like.x.dtype);
            k.out = t.output("out", like.out.dtype, 3, width);
            return k;
          }};
}

Check check_of(const CombineBackward& like) {
  return {like.grad_x.dtype, "", [dtype = like.grad_x.dtype](Trial& t) {
            return CombineBackward{combine_inputs(t, dtype), t.input(dtype, 3, width),
                                   t.output("grad_x", dtype, 4, width),
                                   t.output("grad_weights", f32, 3, 2)};
          }};
}

Check check_of(const Copy& like) {
  const bool flat = like.x.contiguous() && like.out.contiguous() && !like.places;
  return {like.out.dtype,
          fmt::format(", from {}{}", name_of(like.x.dtype), word_if(flat, ", flat")),
          [&like, flat](Trial& t) {
            return Copy{t.input(like.x.dtype, rows, flat ? width : 2 * width).slice_cols(0, width),
                        t.output("out", like.out.dtype, rows, width)};
          }};
}

// Its problem is compare_with_known_product's.
Check check_of(const Matmul& like) {
  return {
      like.out.dtype,
      fmt::format(", from {}, {}{}{}{}{}{}", name_of(like.a.dtype), shape_of(like),
                  word_if(like.transpose_a, ", a^T"), word_if(like.transpose_b, ", b^T"),
                  word_if(like.bias.cols > 0, ", bias"), word_if(like.accumulate, ", accumulating"),
                  word_if(like.addend.cols > 0, ", addend"))};
}

Check check_of(const GroupedMatmul& grouped) {
  const Matmul& like = grouped.all;
  return {
      like.a.dtype,
      fmt::format("{}{}", word_if(like.transpose_a, ", a^T"), word_if(like.transpose_b, ", b^T")),
      [&](Trial& t) {
        static constexpr std::array offsets{0, 7, 7, 140};
        constexpr int64_t groups = 3, tokens = 140, outputs = 264;
        const DType dtype = like.a.dtype;
        Matmul k{.a = t.input(dtype, tokens, width),
                 .transpose_a = like.transpose_a,
                 .transpose_b = like.transpose_b,
                 .accumulate = like.transpose_a};
        k.b = like.transpose_b
                  ? t.input(dtype, groups * outputs, width)
                  : t.input(dtype, like.transpose_a ? tokens : groups * width, outputs);
        k.out =
            t.output("out", like.out.dtype, like.transpose_a ? groups * width : tokens, outputs);
        return GroupedMatmul{k, t.column({offsets.begin(), offsets.end()}), offsets};
      }};
}

Check check_of(const ColumnSum& like) {
  return {
      like.x.dtype, "", [&](Trial& t) {
        return ColumnSum{t.input(like.x.dtype, 300, width), t.output("out", f32, 1, width), true};
      }};
}

Check check_of(const Embedding& like) {
  return {like.out.dtype, "", [&](Trial& t) {
            Embedding k{.out = t.output("out", like.out.dtype, rows, width)};
            for (Lookup& lookup : k.lookups) {
              lookup = {t.input(like.out.dtype, 5, width), t.column(t.draw_integers(rows, -1, 5))};
            }
            return k;
          }};
}

Check check_of(const EmbeddingBackward& like) {
  return {like.grad_out.dtype, "", [&](Trial& t) {
            const std::vector<int32_t> ids = t.draw_integers(150, -1, 3);
            std::vector<int32_t> order(ids.size());
            std::iota(order.begin(), order.end(), 0);
            std::ranges::stable_sort(order, {}, [&](int32_t row) { return ids[row]; });
            return EmbeddingBackward{t.input(like.grad_out.dtype, std::ssize(ids), width),
                                     t.column(ids), t.column(order),
                                     t.output("grad_table", f32, 3, width), true};
          }};
}

Check check_of(const Dropout& like) {
  return {like.x.dtype, word_if(like.mask.active(), ", dropout"), [&](Trial& t) {
            const DType dtype = like.x.dtype;
            return Dropout{t.input(dtype, rows, width), t.input(dtype, rows, width),
                           t.mask_like(like.mask, rows), t.output("out", dtype, rows, width)};
          }};
}

// The norms and the loss shape their blocks after the row, so they are tried at its real width.
std::string row_variant(const Tensor& x, const DropoutMask& mask, const Tensor& residual) {
  return fmt::format(", width {}{}{}", x.cols, word_if(mask.active(), ", dropout"),
                     word_if(residual.cols > 0, ", residual"));
}

std::string norm_variant(const Tensor& sum, DType dtype, bool centred) {
  return fmt::format("{}{}", word_if(!centred, ", RMS"), word_if(sum.dtype != dtype, ", fp32 sum"));
}

Gradient gradient_like(Trial& t, const char* name, const Gradient& like, int64_t cols) {
  return {like.tensor ? t.output(name, f32, 1, cols) : Tensor{}, true};
}

Check check_of(const Norm& like) {
  const DType dtype = like.out.dtype;
  return {dtype,
          row_variant(like.x, like.mask, like.residual) +
              norm_variant(like.sum ? like.sum : like.x, dtype, like.centred),
          [&like, dtype](Trial& t) {
            const int64_t cols = like.x.cols;
            return Norm{
                .x = t.input(like.x.dtype, 3, cols, 0, 2),
                .residual = like.residual ? t.input(like.residual.dtype, 3, cols) : Tensor{},
                .mask = t.mask_like(like.mask, 3),
                .weight = t.input(dtype, 1, cols),
                .bias = like.bias ? t.input(dtype, 1, cols) : Tensor{},
                .epsilon = 1e-2f,
                .centred = like.centred,
                .sum = like.sum ? t.output("sum", like.sum.dtype, 3, cols) : Tensor{},
                .out = t.output("out", dtype, 3, cols),
                .moments = t.output("moments", f32, 3, 2)};
          }};
}

Check check_of(const NormBackward& like) {
  const DType dtype = like.grad_out.dtype;
  return {dtype,
          row_variant(like.sum, like.mask, like.grad_sum) +
              norm_variant(like.sum, dtype, like.centred) +
              word_if(like.grad_x_bias.tensor.cols > 0, ", x's bias"),
          [&like, dtype](Trial& t) {
            const int64_t cols = like.sum.cols;
            return NormBackward{
                .grad_out = t.input(dtype, rows, cols, 0, 1),
                .grad_sum = like.grad_sum ? t.input(dtype, rows, cols) : Tensor{},
                .sum = t.input(like.sum.dtype, rows, cols),
                .moments = t.input(f32, rows, 2, 0.5f, 1),
                .weight = t.input(dtype, 1, cols, 0, 2),
                .centred = like.centred,
                .mask = t.mask_like(like.mask, rows),
                .grad_residual = t.output("grad_residual", dtype, rows, cols),
                .grad_x = like.mask.active() ? t.output("grad_x", dtype, rows, cols) : Tensor{},
                .grad_weight = gradient_like(t, "grad_weight", like.grad_weight, cols),
                .grad_bias = gradient_like(t, "grad_bias", like.grad_bias, cols),
                .grad_x_bias = gradient_like(t, "grad_x_bias", like.grad_x_bias, cols)};
          }};
}

std::string activation_variant(const auto& like) {
  constexpr const char* names[] = {"tanh GELU", "GELU", "ReLU", "SiLU", "sigmoid", "tanh"};
  return fmt::format(", {}{}{}", names[static_cast<int>(like.function)],
                     word_if(like.gated(), ", gated"), word_if(like.mask.active(), ", dropout"));
}

Check check_of(const Activation& like) {
  return {like.x.dtype, activation_variant(like), [&](Trial& t) {
            const int64_t cols = like.gated() ? 2 * width : width;
            return Activation{like.function, t.input(like.x.dtype, rows, cols, -4, 4),
                              t.output("out", like.x.dtype, rows, width),
                              t.mask_like(like.mask, rows)};
          }};
}

Check check_of(const ActivationBackward& like) {
  return {like.x.dtype, activation_variant(like), [&](Trial& t) {
            const DType dtype = like.x.dtype;
            const int64_t cols = like.gated() ? 2 * width : width;
            return ActivationBackward{like.function,
                                      t.input(dtype, rows, cols, -4, 4),
                                      t.input(dtype, rows, width),
                                      t.output("grad_x", dtype, rows, cols),
                                      t.mask_like(like.mask, rows),
                                      gradient_like(t, "grad_x_bias", like.grad_x_bias, cols)};
          }};
}

std::string rotary_variant(const Rotary& like) {
  return fmt::format(", head size {}{}{}", like.head_size(),
                     word_if(like.unturned > 0, ", partial"),
                     word_if(like.query_weight.cols > 0, ", norm"));
}

Rotary rotary_inputs(Trial& t, const Rotary& like) {
  const int64_t size = like.head_size();
  const auto weight = [&] { return like.query_weight ? t.input(like.x.dtype, 1, size) : Tensor{}; };
  return {t.input(like.x.dtype, rows, 3 * size),
          t.input(f32, rows, like.sinusoids.cols),
          2,
          weight(),
          weight(),
          1e-2f,
          {},
          like.unturned};
}

Check check_of(const Rotary& like) {
  return {like.x.dtype, rotary_variant(like), [&](Trial& t) {
            Rotary k = rotary_inputs(t, like);
            k.out = t.output("out", k.x.dtype, rows, k.x.cols);
            return k;
          }};
}

Check check_of(const RotaryBackward& like) {
  return {like.grads.dtype, rotary_variant(like.forward), [&](Trial& t) {
            const Rotary f = rotary_inputs(t, like.forward);
            return RotaryBackward{
                f, t.output("grads", f.x.dtype, rows, f.x.cols),
                gradient_like(t, "grad_query_weight", like.grad_query_weight, f.head_size()),
                gradient_like(t, "grad_key_weight", like.grad_key_weight, f.head_size())};
          }};
}

// One sequence is short and one is empty. The last crosses two edges of the largest blocks, and so
// takes every loop through several tiles. Padding follows it.
Attention attention_inputs(Trial& t, const Attention& like) {
  constexpr int32_t queries = 275, keys = 280, padding = 3;
  const DType dtype = like.q.dtype;
  const int64_t size = like.head_size, group = like.heads() / like.key_heads();
  const int64_t key_heads = std::min<int64_t>(like.key_heads(), 2), heads = key_heads * group;
  const int64_t bias_cols = heads * (2 * std::min<int64_t>(like.reach(), 70) + 1);
  return {.q = t.input(dtype, queries + padding, heads * size, -2, 2),
          .k = t.input(dtype, keys + padding, key_heads * size, -2, 2),
          .v = t.input(dtype, keys + padding, key_heads * size),
          .query_offsets = t.column({0, 6, 6, queries}),
          .key_offsets = t.column({0, 9, 9, keys}),
          .longest_query = queries,
          .longest_key = keys,
          .head_size = size,
          .scale = 1 / std::sqrt(static_cast<float>(size)),
          .causal = like.causal,
          .prefix = like.prefix ? t.column({0, 0, 70}) : Tensor{},
          .window = like.window > 0 ? 100 : 0,
          .bias = like.bias ? t.input(f32, like.bias.rows == 1 ? 1 : queries + padding, bias_cols)
                            : Tensor{},
          .mask = t.mask_like(like.mask, queries + padding, like.mask.rate)};
}

std::string attention_variant(const Attention& like) {
  const int64_t group = like.heads() / like.key_heads();
  return fmt::format(
      ", head size {}{}{}{}{}{}{}", like.head_size, word_if(like.window > 0, ", window"),
      group > 1 ? fmt::format(", groups of {}", group) : "", word_if(like.causal, ", causal"),
      word_if(like.prefix.cols > 0, ", prefix"), word_if(like.bias.cols > 0, ", bias"),
      like.mask.active() ? fmt::format(", dropout {}", like.mask.rate) : "");
}

Check check_of(const Attention& like) {
  return {like.q.dtype, attention_variant(like), [&](Trial& t) {
            Attention k = attention_inputs(t, like);
            k.out = t.output("out", k.q.dtype, k.q.rows, k.q.cols);
            k.log_sum_exp = t.output("log_sum_exp", f32, k.q.rows, k.heads());
            return k;
          }};
}

Check check_of(const AttentionBackward& like) {
  return {like.forward.q.dtype, attention_variant(like.forward), [&](Trial& t) {
            Attention f = attention_inputs(t, like.forward);
            const DType dtype = f.q.dtype;
            f.out = t.input(dtype, f.q.rows, f.q.cols);
            f.log_sum_exp = t.input(f32, f.q.rows, f.heads());
            t.run_plain(f);
            return AttentionBackward{
                .forward = f,
                .grad_out = t.input(dtype, f.q.rows, f.q.cols),
                .grad_q = t.output("grad_q", dtype, f.q.rows, f.q.cols),
                .grad_k = t.output("grad_k", dtype, f.k.rows, f.k.cols),
                .grad_v = t.output("grad_v", dtype, f.v.rows, f.v.cols),
                .grad_bias = f.bias ? t.output("grad_bias", f32, f.q.rows, f.bias.cols) : Tensor{}};
          }};
}

Check check_of(const AddBias& like) {
  return {like.x.dtype, "", [&](Trial& t) {
            const DType dtype = like.x.dtype;
            return AddBias{t.input(dtype, rows, width), t.input(dtype, 1, width),
                           t.output("out", dtype, rows, width)};
          }};
}

Check check_of(const CrossEntropy& like) {
  return {like.logits.dtype, row_variant(like.logits, {}, {}), [&](Trial& t) {
            const auto classes = static_cast<int32_t>(like.classes);
            return CrossEntropy{.logits = t.peaked_output("gradient", like.logits.dtype, 2,
                                                          like.logits.cols, -2, 2),
                                .labels = t.column({classes / 3, classes - 1}),
                                .classes = classes,
                                .losses = t.output("losses", f32, 2, 1),
                                .grad_scale = t.input(f32, 1, 1, 64, 128)};
          }};
}

Check check_of(const SummariseLogits& like) {
  return {like.logits.dtype, row_variant(like.logits, {}, {}), [&](Trial& t) {
            const auto classes = static_cast<int32_t>(like.classes);
            return SummariseLogits{
                .logits = t.input(like.logits.dtype, 2, like.logits.cols, -2, 2),
                .labels = t.column({classes / 3, classes}),
                .classes = classes,
                .summary = t.peaked_output("summary", f32, 2, SummariseLogits::columns, -1, 1)};
          }};
}

Check check_of(const SplitCrossEntropy& like) {
  Check check = check_of(like.own);
  check.build = [own = check.build](Trial& t) {
    return SplitCrossEntropy{std::get<CrossEntropy>(own(t)), 0,
                             t.input(f32, 4, SummariseLogits::columns, 2, 3)};
  };
  return check;
}

Check check_of(const Sum& like) {
  return {like.x.dtype, word_if(like.squares, ", squares"), [&](Trial& t) {
            return Sum{t.input(like.x.dtype, 1, length, 0, 1), 0.5f, like.squares,
                       t.output("total", f64, 1, 1)};
          }};
}

Check check_of(const Accumulate& like) {
  return {
      like.total.dtype,
      fmt::format(", from {}{}", name_of(like.x.dtype), word_if(like.exact_below > 0, ", exact")),
      [&](Trial& t) {
        return Accumulate{t.input(like.x.dtype, 1, length),
                          t.output("total", like.total.dtype, 1, length), 0.5,
                          like.exact_below > 0 ? 1.0 : 0.0, true};
      }};
}

Check check_of(const AdamW& like) {
  const DType working = like.working ? like.working.dtype : f32;
  const DType moments = like.first_moment.dtype;
  return {working, word_if(moments != f32, ", bf16 moments"), [=](Trial& t) {
            return AdamW{
                .weights = t.output("weights", f32, 1, length),
                .grads = t.input(f32, 1, length),
                .first_moment = t.output("first_moment", moments, 1, length),
                .second_moment = t.output("second_moment", moments, 1, length, 0.5f, 1),
                .working = working == f32 ? Tensor{} : t.output("working", working, 1, length),
                .grad_squares = t.input(f64, 1, 2, 1, 2),
                .decayed = length / 2,
                .clip = 1,
                .learning_rate = 0.5,
                .beta1 = 0.5,
                .beta2 = 0.5,
                .epsilon = 1e-8,
                .weight_decay = 0.5};
          }};
}

Check check_of(const MuonMomentum& like) {
  return {like.direction.dtype, "", [&](Trial& t) {
            return MuonMomentum{.grads = t.input(f32, 1, length),
                                .momentum = t.output("momentum", f32, 1, length),
                                .direction = t.output("direction", like.direction.dtype, 1, length),
                                .grad_squares = t.input(f64, 1, 2, 1, 2),
                                .clip = 1,
                                .beta = 0.5f};
          }};
}

Check check_of(const Normalize& like) {
  return {like.out.dtype, fmt::format(", from {}", name_of(like.x.dtype)), [&](Trial& t) {
            constexpr int64_t cols = 20'000;  // for two blocks
            return Normalize{t.input(like.x.dtype, 2, cols),
                             t.output("out", like.out.dtype, 2, cols), like.epsilon};
          }};
}

Check check_of(const MuonStep& like) {
  const DType working = like.working ? like.working.dtype : f32;
  return {working, fmt::format(", from {}", name_of(like.step.dtype)), [&like, working](Trial& t) {
            return MuonStep{
                .weights = t.output("weights", f32, 1, length),
                .step = t.input(like.step.dtype, 1, length),
                .working = working == f32 ? Tensor{} : t.output("working", working, 1, length),
                .grad_squares = t.input(f64, 1, 2, 1, 2),
                .learning_rate = 0.5,
                .weight_decay = 0.5};
          }};
}

std::optional<Check> check_for(const Kernel& like) {
  return std::visit([](const auto& k) { return std::optional(check_of(k)); }, like);
}

}  // namespace

std::optional<std::string> variant_to_check(const Kernel& like) {
  const std::optional<Check> check = check_for(like);
  if (!check) return std::nullopt;
  return fmt::format("{} ({}{})", name_of(like), name_of(check->precision), check->variant);
}

std::string compare_with_plain(Device& device, const Kernel& like, const TrialRun& run) {
  Trial trial(device, run);
  return trial.compare(check_for(like).value().build(trial));
}

}  // namespace lockstep::cuda
