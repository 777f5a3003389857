#include "kernels/cuda/runtime/providers.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/switches.h"
#include "kernels/cost.h"
#include "kernels/cuda/ops/attention/attention.h"
#include "kernels/cuda/ops/matmul.h"

namespace lockstep::cuda {
namespace {

using kernels::Kernel;

template <class K>
constexpr bool is_product = std::is_same_v<K, kernels::Matmul>;
template <class K>
constexpr bool is_grouped = std::is_same_v<K, kernels::GroupedMatmul>;
template <class K>
constexpr bool is_attention =
    std::is_same_v<K, kernels::Attention> || std::is_same_v<K, kernels::AttentionBackward>;

bool always(const Hardware& /*hardware*/, const Kernel& /*kernel*/) { return true; }

template <bool plain>
void run_elementwise(Context context, const Kernel& kernel) {
  context.plain = plain;
  std::visit(
      [&]<class K>(const K& k) {
        if constexpr (!is_product<K> && !is_grouped<K> && !is_attention<K>) run(context, k);
      },
      kernel);
}

constexpr Provider elementwise_providers[] = {
    {"128-bit accesses", nullptr, always, run_elementwise<false>},
    {"the plain kernel", nullptr, always, run_elementwise<true>}};

template <int choice>
void run_cublas_lt(Context context, const Kernel& kernel) {
  multiply(context, std::get<kernels::Matmul>(kernel), choice);
}

void run_plain_product(Context context, const Kernel& kernel) {
  note_slow_path(context, "cuBLASLt failed its self-checks, and the plain kernel is far slower");
  run_plain(context, std::get<kernels::Matmul>(kernel));
}

// A provider's place here is its `choice` for MatmulPlans.
constexpr Provider matmul_providers[] = {
    {"cuBLASLt's first algorithm", nullptr, always, run_cublas_lt<0>},
    {"cuBLASLt's second algorithm", nullptr, always, run_cublas_lt<1>},
    {"cuBLASLt's third algorithm", nullptr, always, run_cublas_lt<2>},
    {"the plain kernel", nullptr, always, run_plain_product}};

bool suits_one_launch(const Hardware& hardware, const Kernel& kernel) {
  const auto& k = std::get<kernels::GroupedMatmul>(kernel);
  const kernels::Matmul& all = k.all;
  // A larger matrix fills the GPU by itself, and cuBLASLt is then faster.
  constexpr int64_t largest_matrix = 8 << 20;
  return hardware.has_warpgroups && all.a.dtype != DType::f32 &&
         all.out.dtype == (all.transpose_a ? DType::f32 : all.a.dtype) &&
         (all.transpose_a ? all.out : all.b).count() <= largest_matrix * k.groups() &&
         std::ranges::all_of(std::array{all.a, all.b, all.out},
                             [](const Tensor& t) { return has_aligned_heads(t.cols, {t}); });
}

void run_in_one_launch(Context context, const Kernel& kernel) {
  run_hopper(context, std::get<kernels::GroupedMatmul>(kernel));
}

// For self-checks. In a run, the device gives each group to the providers of a single product.
void run_each_group(Context context, const Kernel& kernel) {
  std::get<kernels::GroupedMatmul>(kernel).for_each_group(
      [&](const Kernel& one) { providers_of(one).back().run(context, one); });
}

constexpr Provider grouped_providers[] = {
    {"wgmma", "LOCKSTEP_CUDA_WARPGROUPS", suits_one_launch, run_in_one_launch},
    {"a product for each group", nullptr, always, run_each_group}};

template <class Use>
auto with_attention(const Kernel& kernel, Use use) {
  const auto* backward = std::get_if<kernels::AttentionBackward>(&kernel);
  if (backward != nullptr) return use(*backward, backward->forward);
  const auto& forward = std::get<kernels::Attention>(kernel);
  return use(forward, forward);
}

template <Instruction by>
bool suits(const Hardware& hardware, const Kernel& kernel) {
  return with_attention(kernel, [&](const auto& pass, const kernels::Attention& k) {
    const int oldest = by == Instruction::wmma && k.q.dtype == DType::f16 ? 70 : 80;
    if (k.q.dtype == DType::f32 || hardware.architecture < oldest) return false;
    if (by == Instruction::wmma) return true;
    if (!has_aligned_heads(pass) || !(k.scale > 0)) return false;
    if (by == Instruction::mma) return k.head_size <= 128;
    // A warpgroup reads rows of 128 bytes, and has no registers for both a wide head and a bias.
    return hardware.has_warpgroups && k.head_size > 32 && (!k.bias || k.head_size <= 64);
  });
}

template <Instruction by>
void run_attention(Context context, const Kernel& kernel) {
  with_attention(kernel, [&](const auto& pass, const kernels::Attention& k) {
    if (by == Instruction::wgmma) return run_hopper(context, pass);
    if (by == Instruction::mma) return run_flash(context, pass);
    if (by == Instruction::fma) {
      note_slow_path(context,
                     suits<Instruction::wmma>(context.hardware, kernel)
                         ? "its tensor-core kernels are off"
                         : fmt::format("tensor cores do not take {} on this card and build",
                                       name_of(k.q.dtype)));
    }
    run_tiled(context, pass, by);
  });
}

template <Instruction by>
constexpr Provider on_tensor_cores(std::string_view name, const char* variable) {
  return {name, variable, suits<by>, run_attention<by>};
}

constexpr Provider attention_providers[] = {
    on_tensor_cores<Instruction::wgmma>("wgmma", "LOCKSTEP_CUDA_WARPGROUPS"),
    on_tensor_cores<Instruction::mma>("mma", "LOCKSTEP_CUDA_MMA"),
    on_tensor_cores<Instruction::wmma>("wmma", "LOCKSTEP_CUDA_WMMA"),
    {"the plain kernel", nullptr, always, run_attention<Instruction::fma>}};

}  // namespace

std::span<const Provider> providers_of(const Kernel& kernel) {
  return std::visit(
      []<class K>(const K& /*k*/) -> std::span<const Provider> {
        if (is_product<K>) return matmul_providers;
        if (is_grouped<K>) return grouped_providers;
        if (is_attention<K>) return attention_providers;
        return elementwise_providers;
      },
      kernel);
}

std::string op_of(const Kernel& kernel) {
  if (const auto* product = std::get_if<kernels::Matmul>(&kernel)) {
    return fmt::format("matmul {} from {} to {}{}", kernels::variant_of(kernel),
                       name_of(product->a.dtype), name_of(product->out.dtype),
                       product->bias ? " with a bias" : "");
  }
  const std::string_view name = name_of(kernel);
  return std::string(name.substr(0, name.rfind(" backward")));
}

size_t ProviderChoice::first_for(const Kernel& kernel) const {
  const std::span<const Provider> providers = providers_of(kernel);
  const auto is_usable = [&](const Provider& provider) {
    return provider.supports(hardware_, kernel) &&
           (provider.variable == nullptr || is_switched_on(provider.variable, true)) &&
           (dropped_.empty() || !dropped_.contains({op_of(kernel), std::string(provider.name)}));
  };
  return std::find_if(providers.begin(), providers.end() - 1, is_usable) - providers.begin();
}

void run_by(size_t provider, Context context, const Kernel& kernel) {
  context.name = name_of(kernel);
  providers_of(kernel)[provider].run(context, kernel);
}

}  // namespace lockstep::cuda
