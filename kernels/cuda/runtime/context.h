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
  bool plain = false;         // take one element at a time
  bool quiet = false;         // in a self-check, whose slow paths cost the run nothing
};

using lockstep::name_of;
std::string_view name_of(const kernels::Kernel& kernel);

// Warns once that this kernel runs slowly.
void note_slow_path(const Context& context, std::string_view reason);

// Finds the newest architecture in this program that the current device can run.
cudaError_t load_kernels(int& architecture);

// Products and attention have several providers each: see matmul.h and attention.h.
void run(const Context& context, const kernels::Zero& zero);
void run(const Context& context, const kernels::Copy& copy);
void run(const Context& context, const kernels::Affine& k);
void run(const Context& context, const kernels::Dequantize& k);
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
void run(const Context& context, const kernels::CausalConvolution& k);
void run(const Context& context, const kernels::CausalConvolutionBackward& backward);
void run(const Context& context, const kernels::DeltaRule& k);
void run(const Context& context, const kernels::DeltaRuleBackward& b);
void run(const Context& context, const kernels::Route& k);
void run(const Context& context, const kernels::RouteBackward& k);
void run(const Context& context, const kernels::SortByExpert& k);
void run(const Context& context, const kernels::Combine& k);
void run(const Context& context, const kernels::CombineBackward& b);
void run(const Context& context, const kernels::AddBias& add);
void run(const Context& context, const kernels::RelativeBias& bias);
void run(const Context& context, const kernels::RelativeBiasBackward& backward);
void run(const Context& context, const kernels::CrossEntropy& loss);
void run(const Context& context, const kernels::SummariseLogits& summarise);
void run(const Context& context, const kernels::SplitCrossEntropy& loss);
void run(const Context& context, const kernels::PointwiseLoss& loss);
void run(const Context& context, const kernels::PairwiseLoss& loss);
void run(const Context& context, const kernels::ChooseTokens& choice);
void run(const Context& context, const kernels::Sum& sum);
void run(const Context& context, const kernels::Accumulate& accumulate);
void run(const Context& context, const kernels::ExactSquares& squares);
void run(const Context& context, const kernels::AdamW& adamw);
void run(const Context& context, const kernels::MuonMomentum& momentum);
void run(const Context& context, const kernels::Normalize& normalize);
void run(const Context& context, const kernels::MuonStep& step);

}  // namespace lockstep::cuda
