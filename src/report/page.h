#pragma once

#include <span>

#include "report/history.h"

namespace lockstep::report {

// One HTML page that loads nothing and runs nothing.
std::string page_of(std::span<const History> runs);

}  // namespace lockstep::report
