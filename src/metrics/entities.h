#pragma once

#include <compare>
#include <span>
#include <string>
#include <vector>

namespace lockstep {

struct Entity {
  std::string type;
  size_t first = 0;  // of its words
  size_t end = 0;

  auto operator<=>(const Entity&) const = default;
};

// Whether it is O, or has a prefix of IOB, IOBES or BILOU.
bool marks_entities(const std::string& tag);
// In their order, as seqeval and conlleval find them: an I that continues nothing starts one.
std::vector<Entity> entities_in(std::span<const std::string> tags);

}  // namespace lockstep
