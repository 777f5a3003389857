#pragma once

#include <set>
#include <span>
#include <string>
#include <utility>

#include "kernels/cuda/runtime/context.h"

namespace lockstep::cuda {

// One way to run an op. An op's providers share one workspace, which workspace.cpp sizes.
struct Provider {
  std::string_view name;
  const char* variable;  // that switches it off with 0, if any
  bool (*supports)(const Hardware& hardware, const kernels::Kernel& kernel);
  void (*run)(Context context, const kernels::Kernel& kernel);
};

// Fastest first. The last is the plainest, and supports everything. The order is fixed, so that
// fresh runs repeat to the bit.
std::span<const Provider> providers_of(const kernels::Kernel& kernel);

// What steps down as one: an op's forward and backward kernels, or the products of one layout.
std::string op_of(const kernels::Kernel& kernel);

// The providers that a device may still use.
class ProviderChoice {
 public:
  explicit ProviderChoice(const Hardware& hardware) : hardware_(hardware) {}

  // The place in providers_of of the first that is on, supports the kernel and was not dropped.
  size_t first_for(const kernels::Kernel& kernel) const;
  void drop(const std::string& op, const std::string& provider) { dropped_.emplace(op, provider); }

 private:
  Hardware hardware_;
  std::set<std::pair<std::string, std::string>> dropped_;
};

void run_by(size_t provider, Context context, const kernels::Kernel& kernel);

}  // namespace lockstep::cuda
