#pragma once

#include <set>
#include <span>
#include <string>

#include "kernels/cuda/runtime/providers.h"
#include "kernels/cuda/self_check/process.h"
#include "kernels/device.h"

namespace lockstep::cuda {

// Holds each provider that a run would use to a known answer, so that a wrong compiler, library or
// card costs speed and never the result.
class SelfChecks {
 public:
  SelfChecks(Device& device, int index, const Context& context)
      : device_(device), index_(index), context_(context) {}

  // As Device::self_check.
  std::vector<KernelFault> check(std::span<const kernels::Kernel> largest,
                                 const ProviderChoice& choice, const std::string& program);
  // In this process.
  Verdict check(const Candidate& candidate);

 private:
  std::string difference_in(const Candidate& candidate);
  KernelFault fault_of(const Candidate& candidate, const Verdict& verdict) const;

  Device& device_;
  int index_;
  const Context& context_;
  std::set<std::string> passed_;
};

}  // namespace lockstep::cuda
