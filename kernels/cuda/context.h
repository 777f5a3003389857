#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <string_view>

#include "kernels/kernels.h"

namespace lockstep::cuda {

class MatmulPlans;

struct Hardware {
  int architecture = 0;  // of the code that runs, which may be older than the card: 75, 80, 90...
  bool has_warpgroups = false;  // Hopper's matrix instructions, which later cards lack
  int multiprocessors = 0;
  int64_t shared_bytes = 0;  // the most that one block may have
};

// All that a kernel's launch needs.
struct Context {
  Hardware hardware;
  cudaStream_t stream = nullptr;
  MatmulPlans* matmul_plans = nullptr;
  void* workspace = nullptr;  // at least gpu_workspace_bytes(kernel)
  std::string_view name;      // the kernel's, for messages
  bool plain = false;         // run the simple twin instead of the fast variant
};

using lockstep::name_of;
std::string_view name_of(const kernels::Kernel& kernel);

// Warns once that this kernel runs slowly, unless the simple twin was asked for.
void note_slow_path(const Context& context, std::string_view reason);

// The newest architecture in this program that the current device can run.
int loaded_architecture();

// Whether flash attention is compiled for this type and head size.
inline bool has_flash_kernels(const kernels::Attention& attention) {
  const int64_t size = attention.head_size;
  return attention.q.dtype != DType::f32 && (size == 32 || size == 64 || size == 128);
}

void run_any(Context context, const kernels::Kernel& kernel);

void run(const Context& context, const kernels::Zero& zero);
void run(const Context& context, const kernels::Copy& copy);
void run(const Context& context, const kernels::Matmul& matmul);
void run(const Context& context, const kernels::ColumnSum& sum);
void run(const Context& context, const kernels::Embedding& embedding);
void run(const Context& context, const kernels::EmbeddingBackward& backward);
void run(const Context& context, const kernels::Dropout& dropout);
void run(const Context& context, const kernels::Norm& norm);
void run(const Context& context, const kernels::NormBackward& backward);
void run(const Context& context, const kernels::Activation& activation);
void run(const Context& context, const kernels::ActivationBackward& backward);
void run(const Context& context, const kernels::Sinusoids& sinusoids);
void run(const Context& context, const kernels::Rotary& rotary);
void run(const Context& context, const kernels::RotaryBackward& backward);
void run(const Context& context, const kernels::Attention& attention);
void run(const Context& context, const kernels::AttentionBackward& backward);
void run(const Context& context, const kernels::AddBias& add);
void run(const Context& context, const kernels::RelativeBias& bias);
void run(const Context& context, const kernels::RelativeBiasBackward& backward);
void run(const Context& context, const kernels::CrossEntropy& loss);
void run(const Context& context, const kernels::BinaryCrossEntropy& loss);
void run(const Context& context, const kernels::Sum& sum);
void run(const Context& context, const kernels::Accumulate& accumulate);
void run(const Context& context, const kernels::ExactSquares& squares);
void run(const Context& context, const kernels::AdamW& adamw);
void run(const Context& context, const kernels::MuonMomentum& momentum);
void run(const Context& context, const kernels::Normalize& normalize);
void run(const Context& context, const kernels::MuonStep& step);

}  // namespace lockstep::cuda
