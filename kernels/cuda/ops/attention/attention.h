#pragma once

#include <algorithm>

#include "kernels/cuda/runtime/context.h"

// Attention's kernels, for the table of providers.
namespace lockstep::cuda {

// What does the products. The first two are flash attention, and the others pass tiles of 64 x 64
// through shared memory.
enum class Instruction { wgmma, mma, wmma, fma };

// Whether each head's rows start and end on 16 bytes, in a 16-bit type.
inline bool has_aligned_heads(int64_t head_size, std::initializer_list<Tensor> tensors) {
  return head_size % 8 == 0 && std::ranges::all_of(tensors, [](const Tensor& tensor) {
           return reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0 && tensor.stride % 8 == 0;
         });
}
inline bool has_aligned_heads(const kernels::Attention& k) {
  return has_aligned_heads(k.head_size, {k.q, k.k, k.v, k.out});
}
inline bool has_aligned_heads(const kernels::AttentionBackward& k) {
  return has_aligned_heads(k.forward) &&
         has_aligned_heads(k.forward.head_size, {k.grad_out, k.grad_q, k.grad_k, k.grad_v});
}

void run_hopper(const Context& context, const kernels::Attention& attention);
void run_hopper(const Context& context, const kernels::AttentionBackward& backward);
void run_flash(const Context& context, const kernels::Attention& attention);
void run_flash(const Context& context, const kernels::AttentionBackward& backward);
void run_tiled(const Context& context, const kernels::Attention& attention, Instruction by);
void run_tiled(const Context& context, const kernels::AttentionBackward& backward, Instruction by);

}  // namespace lockstep::cuda
