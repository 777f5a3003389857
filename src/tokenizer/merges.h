#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace lockstep {

// Byte-pair merging: the pair of the lowest rank merges first, and of equal ones the leftmost.
class Merges {
 public:
  struct Rule {
    int32_t left = -1;
    int32_t right = -1;
    int32_t merged = -1;
  };

  // A rule's rank is its place.
  explicit Merges(const std::vector<Rule>& rules);

  // Merges the word that is ids[first...] in place, in O(n log n).
  void apply(std::vector<int32_t>& ids, size_t first) const;

 private:
  struct Slot {
    Rule rule;
    int32_t rank = -1;  // none
  };

  // The pair's slot, or the free one where it would go.
  size_t slot_of(int32_t left, int32_t right) const;

  std::vector<Slot> slots_;  // open addressing, at most half full
};

}  // namespace lockstep
