#pragma once

#include <cstdlib>
#include <string_view>

#include "core/error.h"

namespace lockstep {

// An environment variable that is 0 or 1. Unset or empty, it has its default.
inline bool is_switched_on(const char* variable, bool by_default) {
  const char* text = std::getenv(variable);
  const std::string_view setting = text == nullptr ? "" : text;
  if (setting.empty()) return by_default;
  if (setting != "0" && setting != "1") {
    throw InputError("{}: '{}' is neither 0 nor 1", variable, setting);
  }
  return setting == "1";
}

}  // namespace lockstep
