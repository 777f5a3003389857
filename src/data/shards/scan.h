#pragma once

#include "data/findings.h"
#include "data/shards/shard.h"

namespace lockstep {

// Some examples of one shard, so that ranks can share even a single file.
struct RowRange {
  size_t shard;
  int64_t first_row;
  int64_t end_row;
  int64_t rows_before_shard;
};
std::vector<RowRange> ranges_of(const std::vector<Shard>& shards);
std::vector<Findings::Unit> units_of(const std::vector<RowRange>& ranges,
                                     const std::vector<Shard>& shards);

// Both are collective, and shared over the ranks. Shards without an example are left out.
std::vector<Shard> read_layouts(Findings& findings, const std::vector<fs::path>& files,
                                const RowLimits& limits);
// Reads and checks every row, and sets the shards' checksums.
DataSummary scan(Findings& findings, std::vector<Shard>& shards, const RowLimits& limits);

uint64_t checksum_of_rows(const Shard& shard, const RowLimits& limits);

// `checksum` is the sum of hash_at over its examples.
void check_whole_shard(const Shard& shard, uint64_t checksum);
// Its columns must be the task's.
void check_columns(const Shard& shard, const RowLimits& limits);
// All shards must have type ids, or none.
void check_alike(const std::vector<Shard>& shards);

// Streams one file on this rank.
void for_each_example(const fs::path& file, const RowLimits& limits,
                      const std::function<void(const Example&)>& visit);

}  // namespace lockstep
