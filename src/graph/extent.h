#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include "core/tensor.h"

namespace lockstep {

// A count that differs between micro-batches. Memory is planned for its largest size. A model or a
// task that needs one more declares it in namespace `extents`, and reserves its capacity.
struct Extent {
  enum class Kind {
    rows,
    offsets,  // where each sequence starts, and the last ends
    bound,    // may exceed what it bounds
    cache,    // rows that last from one generating run to the next
    results,  // rows that the host reads, and training has none of
  };

  std::string_view name;
  Kind kind = Kind::rows;

  bool operator==(const Extent& other) const { return name == other.name; }
  bool operator<(const Extent& other) const { return name < other.name; }
};

// Those of any micro-batch of sequences.
namespace extents {
inline constexpr Extent tokens{"tokens"};
// The most that any rank has in this turn, where ranks share their tokens with each other's
// experts.
inline constexpr Extent peer_tokens{"peer_tokens"};
inline constexpr Extent typed_tokens{"typed_tokens"};  // none if the data has no token types
inline constexpr Extent targets{"targets"};            // rows that have a label
inline constexpr Extent boundaries{"boundaries", Extent::Kind::offsets};
inline constexpr Extent longest{"longest", Extent::Kind::bound};  // tokens in one sequence
inline constexpr Extent predictions{"predictions", Extent::Kind::results};
// When generating: the cache's rows up to the last in use, and the most that one sequence has.
inline constexpr Extent context{"context", Extent::Kind::cache};
inline constexpr Extent longest_context{"longest_context", Extent::Kind::bound};
inline constexpr Extent adjustments{"adjustments", Extent::Kind::results};  // of logits
// Rows of the cache that a beam takes over from another.
inline constexpr Extent inherited{"inherited", Extent::Kind::results};
}  // namespace extents

// An extent that is not there is 0.
struct Sizes : std::map<Extent, int64_t> {
  using map::operator[];
  int64_t operator[](const Extent& extent) const {
    const auto found = find(extent);
    return found == end() ? 0 : found->second;
  }
};

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
};

// The rows that a rank holds: `count` of so many equal `parts`. The last may be short or empty.
struct Share {
  static constexpr int64_t row_multiple = 8;  // so that every part starts on 16 bytes

  int first = 0;
  int count = 1;
  int parts = 1;

  bool is_whole() const { return count == parts; }
  int64_t part_of(int64_t rows) const {
    return is_whole() ? rows : round_up(ceil_div(rows, parts), row_multiple);
  }
};

// A row count: a number, or one of the micro-batch's, or this rank's share of that.
struct Rows {
  Rows(int64_t fixed) : count(fixed) {}
  Rows(Extent varying, Share own = {}) : extent(varying), share(own) {}

  // Among all ranks' rows.
  Range range(const Sizes& sizes) const {
    const int64_t all = extent ? sizes[*extent] : count, part = share.part_of(all);
    const int64_t first = std::min(share.first * part, all);
    return {first, std::min(share.count * part, all - first)};
  }
  int64_t in(const Sizes& sizes) const { return range(sizes).count; }
  // The same on each rank, and so what a collective moves.
  int64_t room(const Sizes& sizes) const {
    return share.count * share.part_of(extent ? sizes[*extent] : count);
  }
  bool is(Extent::Kind kind) const { return extent && extent->kind == kind; }

  int64_t count = 0;
  std::optional<Extent> extent;
  Share share;
};

}  // namespace lockstep
