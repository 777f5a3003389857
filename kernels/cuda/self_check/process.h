#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/kernels.h"

// Self-checks in a child process. A trap or a hang ruins a CUDA context for good, and only the end
// of its process clears it.
namespace lockstep::cuda {

struct Candidate {
  kernels::Kernel like;
  size_t provider = 0;  // in providers_of
};

struct Verdict {
  enum class Kind : char {
    passed = 'p',
    wrong = 'w',
    fatal = 'f',  // it trapped or hung, so nothing more runs in that process
  };
  Kind kind = Kind::passed;
  std::string detail;
};

// The verdicts on the first candidates. They end early with a fatal one, or where the child could
// not work at all, as on a GPU that takes one process at a time.
std::vector<Verdict> check_in_child(const std::string& program, int gpu,
                                    std::span<const Candidate> candidates);

// The GPU to open, if this process is such a child.
std::optional<int> gpu_to_check();
// The child's side, once it has opened that GPU.
void answer_parent(const std::function<Verdict(const Candidate&)>& check);

}  // namespace lockstep::cuda
