#include "graph/padding.h"

#include <algorithm>

#include "core/tensor.h"

namespace lockstep {
namespace {

constexpr int64_t row_multiple = 64;
constexpr Extent row_extents[] = {Extent::tokens, Extent::typed_tokens, Extent::targets,
                                  Extent::queries};

// Batches spread as the root of their size, and so do these steps: a run meets only a few sizes,
// and the padding falls from a tenth at 1,024 rows to a hundredth at 65,536.
int64_t padded_rows(int64_t rows) {
  int64_t step = row_multiple;
  while (4 * step * step <= row_multiple * rows) step *= 2;
  return round_up(rows, step);
}

// An empty sequence costs next to nothing. The sizes lie between the usual counts of examples.
int64_t padded_boundaries(int64_t boundaries) {
  int64_t size = 28;
  while (size < boundaries) size *= 4;
  return size;
}

}  // namespace

Sizes padded_capacity(Sizes capacity) {
  for (const Extent rows : row_extents) capacity[rows] = round_up(capacity[rows], row_multiple);
  return capacity;
}

Sizes padded_sizes(const Sizes& sizes, const Sizes& capacity) {
  using enum Extent;
  Sizes padded;
  const auto set = [&](Extent extent, int64_t size) {
    if (sizes[extent] > 0) padded[extent] = std::min(size, capacity[extent]);
  };
  for (const Extent rows : row_extents) set(rows, padded_rows(sizes[rows]));
  for (const Extent ends : {boundaries, example_boundaries})
    set(ends, padded_boundaries(sizes[ends]));
  // These are only bounds.
  for (const Extent bound : {longest, longest_query, longest_example}) set(bound, capacity[bound]);
  set(both_streams, padded[tokens] + padded[queries]);
  set(distances, round_up(sizes[distances], 2 * row_multiple));
  return padded;
}

}  // namespace lockstep
