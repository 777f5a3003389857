#include "kernels/cost.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep::kernels {
namespace {

double bytes_of(const auto&... tensors) { return static_cast<double>((tensors.bytes() + ...)); }

// What is added to is read as well as written.
double written(const Tensor& out, bool accumulate) { return bytes_of(out) * (accumulate ? 2 : 1); }

// Queries stand at the last keys, so a causal mask hides a triangle.
double pairs_without_window(double queries, double keys, bool causal) {
  const double hidden_side = std::min(queries, keys);
  return causal ? hidden_side * (keys - (hidden_side - 1) / 2) : queries * keys;
}

// A window hides a smaller triangle behind them and, without that mask, one ahead.
double visible_pairs(double queries, double keys, const Attention& k) {
  const double all = pairs_without_window(queries, keys, k.causal);
  if (k.window == 0) return all;
  const auto window = static_cast<double>(k.window);
  const double ahead = k.causal ? 0 : std::max(std::min(queries, keys) - window, 0.0);
  return all - pairs_without_window(queries, std::max(keys - window, 0.0), true) -
         ahead * (ahead + 1) / 2;
}

double visible_pairs(const Attention& k, const HostCopy& host_copy) {
  const int32_t* queries = host_copy ? host_copy(k.query_offsets) : nullptr;
  const int32_t* keys = host_copy ? host_copy(k.key_offsets) : nullptr;
  if (queries == nullptr || keys == nullptr) {
    const auto length = static_cast<double>(std::max<int64_t>(k.longest_query, 1));
    return static_cast<double>(k.q.rows) / length *
           visible_pairs(length, static_cast<double>(k.longest_key), k);
  }
  double pairs = 0;
  for (int64_t i = 0; i < k.sequences(); ++i) {
    pairs += visible_pairs(queries[i + 1] - queries[i], keys[i + 1] - keys[i], k);
  }
  return pairs;
}

struct Measure {
  const HostCopy& host_copy;

  Cost operator()(const Zero& k) const { return {"zero", 0, bytes_of(k.out)}; }
  Cost operator()(const Copy& k) const {
    return {"copy", 0, bytes_of(k.x, k.out.slice_rows(0, k.x.rows))};
  }
  Cost operator()(const Affine& k) const { return {"affine", 0, bytes_of(k.x, k.out)}; }
  Cost operator()(const Dequantize& k) const {
    return {"dequantize", 0, bytes_of(k.packed, k.out)};
  }
  Cost operator()(const Matmul& k) const {
    return {"matmul", 2 * static_cast<double>(k.out.count()) * static_cast<double>(k.depth()),
            bytes_of(k.a, k.b, k.bias, k.added(), k.out)};
  }
  Cost operator()(const GroupedMatmul& k) const {
    const Matmul& all = k.all;
    return {"grouped matmul",
            2 * static_cast<double>(all.a.count()) * static_cast<double>(all.out.cols),
            bytes_of(all.a, all.b, all.added(), all.out)};
  }
  Cost operator()(const ColumnSum& k) const { return {"column sum", 0, bytes_of(k.x, k.out)}; }
  Cost operator()(const Embedding& k) const {
    const auto lookups = std::ranges::count_if(k.lookups, [](auto& l) { return l.ids.rows > 0; });
    return {"embedding", 0, bytes_of(k.out) * static_cast<double>(1 + lookups)};
  }
  Cost operator()(const EmbeddingBackward& k) const {
    const Tensor touched{nullptr, DType::f32, k.grad_out.rows, k.grad_out.cols};
    return {"embedding backward", 0,
            bytes_of(k.grad_out) + (k.accumulate ? 2 * bytes_of(touched) : bytes_of(k.grad_table))};
  }
  Cost operator()(const Dropout& k) const {
    return {"dropout", 0, bytes_of(k.x, k.residual, k.out)};
  }
  Cost operator()(const Norm& k) const {
    return {"norm", 0, bytes_of(k.x, k.residual, k.sum, k.out, k.moments)};
  }
  Cost operator()(const NormBackward& k) const {
    return {"norm backward", 0,
            bytes_of(k.grad_out, k.grad_sum, k.sum, k.moments, k.grad_residual, k.grad_x)};
  }
  Cost operator()(const Activation& k) const { return {"activation", 0, bytes_of(k.x, k.out)}; }
  Cost operator()(const ActivationBackward& k) const {
    return {"activation backward", 0, bytes_of(k.x, k.grad_out, k.grad_x)};
  }
  Cost operator()(const Sinusoids& k) const { return {"sinusoids", 0, bytes_of(k.out)}; }
  Cost operator()(const Rotary& k) const {
    return {"rotary", 0, bytes_of(k.x, k.sinusoids, k.out)};
  }
  Cost operator()(const RotaryBackward& k) const {
    const Tensor x = k.forward.query_weight ? k.forward.x : Tensor{};
    return {"rotary backward", 0, bytes_of(x, k.forward.sinusoids) + 2 * bytes_of(k.grads)};
  }
  Cost operator()(const Attention& k) const {
    return {"attention", 4 * visible_pairs(k, host_copy) * static_cast<double>(k.q.cols),
            bytes_of(k.q, k.k, k.v, k.bias, k.out, k.log_sum_exp)};
  }
  Cost operator()(const AttentionBackward& k) const {
    const Cost forward = (*this)(k.forward);
    return {"attention backward", 2 * forward.flops,
            forward.bytes + bytes_of(k.grad_out, k.grad_q, k.grad_k, k.grad_v, k.grad_bias)};
  }
  Cost operator()(const CausalConvolution& k) const {
    return {"convolution", 0, 2 * bytes_of(k.out)};
  }
  Cost operator()(const CausalConvolutionBackward& k) const {
    return {"convolution backward", 0, bytes_of(k.forward.x, k.grad_out, k.grad_x)};
  }
  // A token reads its memory twice, and writes to it once.
  Cost operator()(const DeltaRule& k) const {
    return {"delta rule", 6 * static_cast<double>(k.out.count() * k.key_size),
            bytes_of(k.qkv, k.out, k.states)};
  }
  Cost operator()(const DeltaRuleBackward& k) const {
    const Cost forward = (*this)(k.forward);
    return {"delta rule backward", 2 * forward.flops, forward.bytes + bytes_of(k.grad_qkv)};
  }
  Cost operator()(const Route& k) const {
    return {"route", 0, bytes_of(k.logits, k.probabilities)};
  }
  Cost operator()(const RouteBackward& k) const {
    return {"route backward", 0, bytes_of(k.forward.probabilities, k.grad_logits)};
  }
  Cost operator()(const SortByExpert& k) const {
    return {"sort by expert", 0, bytes_of(k.choices, k.places)};
  }
  Cost operator()(const Combine& k) const { return {"combine", 0, bytes_of(k.x, k.out)}; }
  Cost operator()(const CombineBackward& k) const {
    return {"combine backward", 0, bytes_of(k.forward.x, k.grad_out, k.grad_x)};
  }
  Cost operator()(const AddBias& k) const { return {"add bias", 0, bytes_of(k.x, k.out)}; }
  Cost operator()(const RelativeBias& k) const {
    return {"relative bias", 0, bytes_of(k.by_distance, k.q, k.out)};
  }
  Cost operator()(const RelativeBiasBackward& k) const {
    return {"relative bias backward", 0,
            bytes_of(k.forward.q, k.grad_out, k.grad_by_distance, k.grad_q, k.grad_segments)};
  }
  Cost operator()(const CrossEntropy& k) const {
    return {"cross-entropy", 0, written(k.logits, k.grad_scale.cols > 0)};
  }
  Cost operator()(const SummariseLogits& k) const {
    return {"summarise logits", 0, bytes_of(k.logits)};
  }
  Cost operator()(const SplitCrossEntropy& k) const {
    return {"split cross-entropy", 0, k.own.grad_scale ? written(k.own.logits, true) : 0};
  }
  Cost operator()(const PointwiseLoss& k) const {
    return {"pointwise loss", 0, written(k.logits, k.grad_scale.cols > 0)};
  }
  Cost operator()(const PairwiseLoss& k) const {
    return {"pairwise loss", 0, bytes_of(k.token_losses, k.grads)};
  }
  Cost operator()(const ChooseTokens& k) const { return {"choose tokens", 0, bytes_of(k.logits)}; }
  Cost operator()(const Sum& k) const { return {"sum", 0, bytes_of(k.x)}; }
  Cost operator()(const Accumulate& k) const {
    return {"accumulate", 0, bytes_of(k.x) + written(k.total, k.accumulate)};
  }
  Cost operator()(const ExactSquares& k) const { return {"exact squares", 0, bytes_of(k.x)}; }
  Cost operator()(const AdamW& k) const {
    return {
        "AdamW", 0,
        2 * bytes_of(k.weights, k.first_moment, k.second_moment) + bytes_of(k.grads, k.working)};
  }
  Cost operator()(const MuonMomentum& k) const {
    return {"Muon's momentum", 0, bytes_of(k.grads, k.direction) + 2 * bytes_of(k.momentum)};
  }
  Cost operator()(const Normalize& k) const { return {"normalize", 0, bytes_of(k.x, k.out)}; }
  Cost operator()(const MuonStep& k) const {
    return {"Muon's step", 0, 2 * bytes_of(k.weights) + bytes_of(k.step, k.working)};
  }
};

}  // namespace

Cost cost_of(const Kernel& kernel, const HostCopy& host_copy) {
  return std::visit(Measure{host_copy}, kernel);
}

std::string variant_of(const Kernel& kernel) {
  const auto* product = std::get_if<Matmul>(&kernel);
  if (product == nullptr) return "";
  return {product->transpose_a ? 'T' : 'N', product->transpose_b ? 'T' : 'N'};
}

std::string shape_of(const Kernel& kernel) {
  const auto* product = std::get_if<Matmul>(&kernel);
  if (product == nullptr) return "";
  return fmt::format("{}{} x {} x {}",
                     product->batch > 1 ? fmt::format("{} of ", product->batch) : "",
                     product->out.rows / product->batch, product->out.cols, product->depth());
}

}  // namespace lockstep::kernels
