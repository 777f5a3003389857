#pragma once

#include <functional>
#include <optional>
#include <string>

#include "kernels/cuda/runtime/context.h"
#include "kernels/device.h"

// The problems of the self-checks. `like` is one of the run's kernels, of which only shapes count.
// A difference is described for people, and is empty if there is none.
namespace lockstep::cuda {

// Runs a kernel to its end: by the provider on trial, or with `plain` by the plainest.
using TrialRun = std::function<void(const kernels::Kernel& kernel, bool plain)>;

// Kernels of one name need one check: "attention (bf16, head size 64, causal)". There is none if
// all providers run the same code.
std::optional<std::string> variant_to_check(const kernels::Kernel& like);

// Compares the two providers on a small input that reaches the same code as `like`.
std::string compare_with_plain(Device& device, const kernels::Kernel& like, const TrialRun& run);

// Tries a product at its real size, on which cuBLASLt's algorithm depends. The plain kernel would
// take too long there, so the operands are small integers whose product is known.
std::string compare_with_known_product(Device& device, const Context& context,
                                       const kernels::Matmul& like, const TrialRun& run);

}  // namespace lockstep::cuda
