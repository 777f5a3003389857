#pragma once

#include "comm/world.h"
#include "data/shards/shard.h"

namespace lockstep {

// Both are collective, and shared over the ranks.
std::vector<Shard> read_layouts(World& world, const std::vector<fs::path>& files,
                                const Columns& columns);
// Reads and checks every row.
DataSummary scan(World& world, const std::vector<Shard>& shards, const RowLimits& limits);

// `checksum` is the sum of hash_at over its examples.
void check_whole_shard(const Shard& shard, uint64_t checksum);
// All shards must have type ids, or none.
void check_alike(const std::vector<Shard>& shards);

}  // namespace lockstep
