#include "data/shards/scan.h"

#include <algorithm>

#include "core/log.h"
#include "core/progress.h"
#include "core/stopwatch.h"
#include "core/tensor.h"
#include "data/shards/reader.h"
#include "data/sharing.h"

namespace lockstep {
namespace {

constexpr int64_t tokens_per_range = int64_t{1} << 24;
constexpr int64_t rows_per_read = int64_t{1} << 12;
constexpr int64_t slow_chunk_bytes = int64_t{4} << 20;
constexpr double seconds_worth_a_bar = 2;

// Some rows of one shard, so that ranks can share even a single file.
struct RowRange {
  size_t shard;
  int64_t first_row;
  int64_t end_row;
  int64_t rows_before_shard;
};

struct Tally {
  int64_t targets = 0;
  int64_t longest = 0;
  int64_t longest_target = 0;
  int64_t most_passages = 0;
  uint64_t checksum = 0;
  uint64_t digest = 0;
};

std::vector<RowRange> ranges_of(const std::vector<Shard>& shards) {
  std::vector<RowRange> ranges;
  int64_t rows_before = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const int64_t rows = shards[i].layout.examples();
    const int64_t step = ceil_div(rows, shards[i].layout.tokens() / tokens_per_range + 1);
    for (int64_t row = 0; row < rows; row += step) {
      ranges.push_back({i, row, std::min(row + step, rows), rows_before});
    }
    rows_before += rows;
  }
  return ranges;
}

int64_t next_token_targets(const Example& row) {
  if (row.tokens.empty()) return 0;
  const int64_t positions = std::ssize(row.tokens) - 1;
  if (row.labels.empty()) return positions;
  return positions - std::count(row.labels.begin() + 1, row.labels.end(), no_label);
}

int64_t targets_of(const Example& example, const RowLimits& limits, const Shard& shard,
                   int64_t index) {
  if (!limits.count_targets) return next_token_targets(example);
  try {
    return limits.count_targets(example);
  } catch (const InputError& error) {
    throw InputError("{}: {} {}: {}", shard.path.string(), limits.has_passages ? "example" : "row",
                     index, error.what());
  }
}

void check_kind(const Shard& shard, const RowLimits& limits) {
  if (shard.layout[Column::target_offsets].present == limits.has_passages) return;
  throw InputError("{}: {}", shard.path.string(),
                   limits.has_passages ? "target_offsets: the dataset is missing; this task needs "
                                         "groups, targets and target_offsets"
                                       : "it has target_offsets, so it is for the task fusion_qa");
}

Tally scan_range(const Shard& shard, const RowRange& range, const RowLimits& limits) {
  check_kind(shard, limits);
  ShardReader reader(shard, limits);
  Tally tally;
  for (int64_t row = range.first_row; row < range.end_row;) {
    reader.read_examples(row, std::min(rows_per_read, range.end_row - row), [&](Example& example) {
      const uint64_t hash = hash_of(example);
      tally.targets += targets_of(example, limits, shard, row);
      tally.longest = std::max(tally.longest, std::ssize(example.tokens));
      for (const std::vector<int32_t>& target : example.targets) {
        tally.longest_target = std::max(tally.longest_target, std::ssize(target));
      }
      tally.most_passages = std::max(tally.most_passages, std::ssize(example.passages));
      tally.checksum += hash_at(hash, row);
      tally.digest += hash_at(hash, range.rows_before_shard + row);
      ++row;
    });
  }
  return tally;
}

}  // namespace

void check_whole_shard(const Shard& shard, uint64_t checksum) {
  if (shard.layout.checksum.value_or(checksum) != checksum) {
    throw InputError("{}: its rows do not match its checksum: the file is damaged or was edited",
                     shard.path.string());
  }
  for (const ColumnLayout& column : shard.layout.columns) {
    if (column.packed_chunk_bytes > slow_chunk_bytes) {
      log::warn_once(
          "some shards have compressed chunks of over 4 MiB; reading an example unpacks a whole "
          "chunk, so smaller ones are much faster");
    }
  }
}

void check_alike(const std::vector<Shard>& shards) {
  const Shard& first = shards.front();
  for (const Shard& shard : shards) {
    const bool has_types = shard.layout[Column::type_ids].present;
    if (has_types == first.layout[Column::type_ids].present) continue;
    throw InputError("{}: has no type_ids, but {} has", (has_types ? first : shard).path.string(),
                     (has_types ? shard : first).path.string());
  }
}

std::vector<Shard> read_layouts(World& world, const std::vector<fs::path>& files) {
  const auto layouts = share_out<ShardLayout>(
      world, std::ssize(files), [&](int64_t first, int64_t end, std::vector<ShardLayout>& results) {
        for (int64_t i = first; i < end; ++i) {
          progress::at("opening " + files[i].string());
          results.push_back(read_layout(files[i]));
        }
      });
  std::vector<Shard> shards;
  shards.reserve(files.size());
  for (size_t i = 0; i < files.size(); ++i) shards.push_back({files[i], layouts[i]});
  return shards;
}

DataSummary scan(World& world, const std::vector<Shard>& shards, const RowLimits& limits) {
  const std::vector<RowRange> ranges = ranges_of(shards);
  const auto tallies = share_out<Tally>(
      world, std::ssize(ranges), [&](int64_t first, int64_t end, std::vector<Tally>& results) {
        const Stopwatch stopwatch;
        for (int64_t i = first; i < end; ++i) {
          const Shard& shard = shards[ranges[i].shard];
          progress::at("checking " + shard.path.string());
          results.push_back(scan_range(shard, ranges[i], limits));
          if (stopwatch.seconds() < seconds_worth_a_bar) continue;
          log::status(
              static_cast<double>(results.size()) / static_cast<double>(end - first),
              fmt::format("checking shards: {}%", 100 * std::ssize(results) / (end - first)));
        }
      });

  DataSummary summary{.has_type_ids = shards.front().layout[Column::type_ids].present,
                      .has_references = std::ranges::all_of(shards, [](const Shard& shard) {
                        return shard.layout[Column::references].present;
                      })};
  std::vector<uint64_t> checksums(shards.size());
  for (size_t i = 0; i < tallies.size(); ++i) {
    checksums[ranges[i].shard] += tallies[i].checksum;
    summary.digest += tallies[i].digest;
    summary.targets += tallies[i].targets;
    summary.longest = std::max(summary.longest, tallies[i].longest);
    summary.longest_target = std::max(summary.longest_target, tallies[i].longest_target);
    summary.most_passages = std::max(summary.most_passages, tallies[i].most_passages);
  }
  world.together([&] {
    check_alike(shards);
    for (size_t i = 0; i < shards.size(); ++i) {
      check_whole_shard(shards[i], checksums[i]);
      summary.examples += shards[i].layout.examples();
      summary.tokens += shards[i].layout.tokens();
    }
  });
  return summary;
}

}  // namespace lockstep
