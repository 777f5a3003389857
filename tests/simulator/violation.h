#pragma once

#include <fmt/format.h>

#include <string>
#include <utility>

namespace lockstep::sim {

// Something that hardware or a vendor's library would refuse, or punish with undefined results.
// The caller gets `status`, the code that the library would return, and the reason is printed.
template <class Status>
struct Violation {
  Status status;
  std::string reason;
};

template <class Status, class... Args>
[[noreturn]] void refuse(Status status, fmt::format_string<Args...> text, Args&&... args) {
  throw Violation<Status>{status, fmt::format(text, std::forward<Args>(args)...)};
}

// Writes "simulator: REASON" to standard error.
void complain(const std::string& reason);

}  // namespace lockstep::sim
