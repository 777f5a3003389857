#include "kernels/cuda/self_check/self_check.h"

#include <algorithm>
#include <thread>

#include "core/log.h"
#include "core/progress.h"
#include "core/stopwatch.h"
#include "kernels/cost.h"
#include "kernels/cuda/ops/matmul.h"
#include "kernels/cuda/runtime/gpu.h"
#include "kernels/cuda/self_check/problems.h"

namespace lockstep::cuda {
namespace {

using Kind = Verdict::Kind;

const Provider& provider_of(const Candidate& candidate) {
  return providers_of(candidate.like)[candidate.provider];
}

std::string title_of(const Candidate& candidate) {
  return fmt::format("{} by {}", variant_to_check(candidate.like).value(),
                     provider_of(candidate).name);
}

// Only the naps count, and no long ones: a suspended process has not seen a hang.
void await(cudaStream_t stream, const kernels::Kernel& kernel) {
  const auto* product = std::get_if<kernels::Matmul>(&kernel);
  const double patience = 10 + (product != nullptr ? kernels::cost_of(kernel).flops / 1e12 : 0);
  for (double waited = 0; waited < patience; progress::beat()) {
    const cudaError_t status = cudaStreamQuery(stream);
    if (status != cudaErrorNotReady) return check(status, "it trapped");
    const Stopwatch nap;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    waited += std::min(nap.seconds(), 0.1);
  }
  throw RunError("it did not end in {:.0f} s", patience);
}

}  // namespace

std::vector<KernelFault> SelfChecks::check(std::span<const kernels::Kernel> largest,
                                           const ProviderChoice& choice,
                                           const std::string& program) {
  std::vector<Candidate> candidates;
  std::set<std::string> known = passed_;
  for (const kernels::Kernel& kernel : largest) {
    const Candidate candidate{kernel, choice.first_for(kernel)};
    const bool is_plainest = candidate.provider + 1 == providers_of(kernel).size();
    if (is_plainest || !variant_to_check(kernel)) continue;
    if (known.insert(title_of(candidate)).second) candidates.push_back(candidate);
  }
  if (candidates.empty()) return {};

  std::vector<Verdict> verdicts;
  if (!program.empty()) verdicts = check_in_child(program, index_, candidates);
  const bool goes_on = verdicts.empty() || verdicts.back().kind != Kind::fatal;
  if (goes_on && verdicts.size() < candidates.size() && !program.empty()) {
    log::info("no second process could use {}, so its kernels are tried in this one",
              device_.info().name);
  }
  while (goes_on && verdicts.size() < candidates.size()) {
    const Candidate& candidate = candidates[verdicts.size()];
    if (verdicts.emplace_back(check(candidate)).kind != Kind::fatal) continue;
    const char* variable = provider_of(candidate).variable;
    throw RunError("{}{}", fault_of(candidate, verdicts.back()).message,
                   variable != nullptr ? fmt::format(". Set {}=0 to do without it", variable) : "");
  }

  std::vector<KernelFault> faults;
  for (size_t i = 0; i < verdicts.size(); ++i) {
    if (verdicts[i].kind == Kind::passed) {
      passed_.insert(title_of(candidates[i]));
    } else {
      faults.push_back(fault_of(candidates[i], verdicts[i]));
    }
  }
  return faults;
}

Verdict SelfChecks::check(const Candidate& candidate) {
  try {
    const std::string difference = difference_in(candidate);
    return {difference.empty() ? Kind::passed : Kind::wrong, difference};
  } catch (const OutOfMemory&) {
    throw;
  } catch (const RunError& error) {
    // A launch that was refused leaves the context sound.
    return {cudaStreamQuery(context_.stream) == cudaSuccess ? Kind::wrong : Kind::fatal,
            error.what()};
  }
}

std::string SelfChecks::difference_in(const Candidate& candidate) {
  Context context = context_;
  context.name = "a self-check";
  context.quiet = true;
  const TrialRun run = [&](const kernels::Kernel& kernel, bool plain) {
    const Buffer workspace = device_.allocate(gpu_workspace_bytes(kernel), "a self-check");
    context.workspace = workspace.get();
    run_by(plain ? providers_of(kernel).size() - 1 : candidate.provider, context, kernel);
    await(context.stream, kernel);
  };
  const auto* product = std::get_if<kernels::Matmul>(&candidate.like);
  if (product == nullptr) return compare_with_plain(device_, candidate.like, run);

  const auto choice = static_cast<int>(candidate.provider);
  for (const auto& size : context.matmul_plans->one_size_for_each_algorithm(*product, choice)) {
    std::string difference = compare_with_known_product(device_, context, size, run);
    if (!difference.empty()) return difference;
  }
  return {};
}

KernelFault SelfChecks::fault_of(const Candidate& candidate, const Verdict& verdict) const {
  const DeviceInfo info = device_.info();
  return {op_of(candidate.like), std::string(provider_of(candidate).name),
          fmt::format("the self-check of {} failed on {} ({}): {}", title_of(candidate), info.model,
                      info.toolkit, verdict.detail)};
}

}  // namespace lockstep::cuda
