#pragma once

#include <cstdint>
#include <span>
#include <vector>

// Shares a global batch among ranks, and cuts each share into micro-batches of at most `capacity`
// tokens. Every rank computes the same answer. No example may be longer than `capacity`.
namespace lockstep {

// Places in the batch, in rising order.
using MicroBatch = std::vector<int64_t>;
// [rank][turn]. All ranks get the same number of turns, at least one, and a rank's empty
// micro-batches come last.
using Deal = std::vector<std::vector<MicroBatch>>;

// Balances tokens over ranks, then fills each rank's micro-batches evenly.
Deal deal(std::span<const int64_t> lengths, int ranks, int64_t capacity);

// Cuts the batch without regard to `ranks`: micro-batch i is [i % ranks][i / ranks].
Deal deal_reproducibly(std::span<const int64_t> lengths, int ranks, int64_t capacity);

}  // namespace lockstep
