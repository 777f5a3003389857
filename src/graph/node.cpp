#include "graph/node.h"

#include <fmt/format.h>

namespace lockstep {

std::string_view name_of(Phase phase) {
  switch (phase) {
    case Phase::forward: return "forward";
    case Phase::recompute: return "recomputation";
    case Phase::backward: return "backward";
    case Phase::update: break;
  }
  return "update";
}

std::string Node::place() const {
  if (phase == Phase::update) return "the update";
  if (block == no_block) return fmt::format("{} of {}", name_of(phase), name);
  return fmt::format("{} of block {}", name_of(phase), block);
}

}  // namespace lockstep
