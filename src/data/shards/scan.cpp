#include "data/shards/scan.h"

#include <algorithm>

#include "core/digest.h"
#include "core/progress.h"
#include "core/tensor.h"
#include "data/shards/reader.h"

namespace lockstep {
namespace {

constexpr int64_t tokens_per_range = int64_t{1} << 24;
constexpr int64_t rows_per_read = int64_t{1} << 12;

struct Tally {
  int64_t targets = 0;
  int64_t longest = 0;
  uint64_t checksum = 0;
  uint64_t digest = 0;
  int64_t labels = 0;        // but for those at the end of an example
  int64_t labels_ahead = 0;  // that are the next token, and not their own
};

void count_labels_ahead(const Example& example, Tally& tally) {
  for (size_t i = 0; i + 1 < example.labels.size(); ++i) {
    const int32_t label = example.labels[i];
    if (label == no_label || example.tokens[i] == example.tokens[i + 1]) continue;
    ++tally.labels;
    tally.labels_ahead += label == example.tokens[i + 1] ? 1 : 0;
  }
}

// Megatron and nanoGPT shift labels when they write them. Shifted again, they would teach the token
// after next.
void refuse_shifted_labels(const Shard& shard, const Tally& tally) {
  if (tally.labels_ahead < 4 || tally.labels_ahead < 0.9 * static_cast<double>(tally.labels))
    return;
  throw InputError(
      "{}: labels: they are already shifted, each being the next token; put each label at its own "
      "token's position, as transformers does, or leave them out with data.columns={{unused: "
      "labels}}",
      shard.path.string());
}

int64_t targets_of(const Example& example, const RowLimits& limits, const Shard& shard,
                   int64_t index) {
  try {
    return limits.count_targets(example);
  } catch (const InputError& error) {
    throw InputError("{}: {} {}: {}", shard.path.string(),
                     shard.layout.has_grouped_rows ? "example" : "row", index, error.what());
  }
}

Tally scan_range(const Shard& shard, const RowRange& range, const RowLimits& limits) {
  check_columns(shard, limits);
  ShardReader reader(shard, limits);
  Tally tally;
  for (int64_t row = range.first_row; row < range.end_row;) {
    reader.read_examples(row, std::min(rows_per_read, range.end_row - row), [&](Example& example) {
      const uint64_t hash = hash_of(example);
      tally.targets += targets_of(example, limits, shard, row);
      tally.longest = std::max(tally.longest, std::ssize(example.tokens));
      tally.checksum += hash_at(hash, row);
      tally.digest += hash_at(hash, range.rows_before_shard + row);
      count_labels_ahead(example, tally);
      ++row;
    });
  }
  if (!limits.first_edition) refuse_shifted_labels(shard, tally);
  return tally;
}

}  // namespace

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

std::vector<Findings::Unit> units_of(const std::vector<RowRange>& ranges,
                                     const std::vector<Shard>& shards) {
  std::vector<Findings::Unit> units;
  units.reserve(ranges.size());
  for (const RowRange& range : ranges) {
    units.push_back({&shards[range.shard].path,
                     Digest().add(range.first_row).add(range.rows_before_shard).value()});
  }
  return units;
}

void check_columns(const Shard& shard, const RowLimits& limits) {
  for (const KnownColumn& column : limits.columns) {
    const ListNames names = names_of(column.name);
    const bool is_there = shard.layout.has(names.offsets);
    if (column.kind == Column::Kind::text || is_there == column.is_own) continue;
    if (is_there) {
      throw InputError("{}: it has {}, so it is for the task {}", shard.path.string(),
                       names.offsets, column.task);
    }
    throw InputError("{0}: {1}: the dataset is missing; this task needs {2}{3} and {1}",
                     shard.path.string(), names.offsets, column.row_name.empty() ? "" : "groups, ",
                     names.values);
  }
  const bool groups_rows = std::ranges::any_of(limits.columns, [](const KnownColumn& column) {
    return column.is_own && !column.row_name.empty();
  });
  if (shard.layout.has_grouped_rows && !groups_rows && !limits.packs && !limits.pairs_rows) {
    throw InputError("{}: its documents are packed, so it needs data.pack=true",
                     shard.path.string());
  }
}

void check_whole_shard(const Shard& shard, uint64_t checksum) {
  if (shard.layout.checksum.value_or(checksum) != checksum) {
    throw InputError("{}: its rows do not match its checksum: the file is damaged or was edited",
                     shard.path.string());
  }
}

void check_alike(const std::vector<Shard>& shards) {
  const Shard& first = shards.front();
  for (const Shard& shard : shards) {
    const bool has_types = shard.layout.has("type_ids");
    if (has_types == first.layout.has("type_ids")) continue;
    throw InputError("{}: has no type_ids, but {} has", (has_types ? first : shard).path.string(),
                     (has_types ? shard : first).path.string());
  }
}

std::vector<Shard> read_layouts(Findings& findings, const std::vector<fs::path>& files,
                                const RowLimits& limits) {
  std::vector<Findings::Unit> units;
  units.reserve(files.size());
  std::vector<uint64_t> stamps;
  stamps.reserve(files.size());
  for (const fs::path& file : files) {
    units.push_back({&file});
    stamps.push_back(stamp_of(file));
    progress::beat();
  }
  const Fields layouts = findings.share_out(
      "opening the shards", units, [&](int64_t i, std::string& found, const WantsStop&) {
        progress::at("opening " + files[i].string());
        const ShardLayout layout = read_layout(files[i], limits);
        found = bytes_of<ShardHeader>({&static_cast<const ShardHeader&>(layout), 1}) +
                bytes_of<ArrayLayout>(layout.arrays);
        return true;
      });
  std::vector<Shard> shards;
  shards.reserve(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    const std::string_view bytes = layouts[i];
    shards.push_back({files[i],
                      {values_in<ShardHeader>(bytes).at(0),
                       values_in<ArrayLayout>(bytes.substr(sizeof(ShardHeader)))},
                      0,
                      stamps[i]});
  }
  std::erase_if(shards, [](const Shard& shard) { return shard.layout.examples() < 1; });
  if (shards.empty())
    throw SharedError(ExitCode::bad_input, files[0].string() + ": the shard is empty");
  return shards;
}

uint64_t checksum_of_rows(const Shard& shard, const RowLimits& limits) {
  return scan_range(shard, {0, 0, shard.layout.examples(), 0}, limits).checksum;
}

void for_each_example(const fs::path& file, const RowLimits& limits,
                      const std::function<void(const Example&)>& visit) {
  const Shard shard{file, read_layout(file, limits)};
  if (!shard.layout.is_ready()) return;  // bare token ids
  ShardReader reader(shard, limits);
  for (int64_t row = 0; row < shard.layout.examples(); row += rows_per_read) {
    reader.read_examples(row, std::min(rows_per_read, shard.layout.examples() - row), visit);
  }
}

DataSummary scan(Findings& findings, std::vector<Shard>& shards, const RowLimits& limits) {
  const std::vector<RowRange> ranges = ranges_of(shards);
  const Fields tallies = findings.share_out("checking the shards", units_of(ranges, shards),
                                            [&](int64_t i, std::string& found, const WantsStop&) {
                                              const Shard& shard = shards[ranges[i].shard];
                                              progress::at("checking " + shard.path.string());
                                              const Tally tally =
                                                  scan_range(shard, ranges[i], limits);
                                              found = bytes_of<Tally>({&tally, 1});
                                              return true;
                                            });

  DataSummary summary;
  for (size_t i = 0; i < tallies.size(); ++i) {
    const Tally tally = values_in<Tally>(tallies[i]).at(0);
    shards[ranges[i].shard].checksum += tally.checksum;
    summary.digest += tally.digest;
    summary.targets += tally.targets;
    summary.longest = std::max(summary.longest, tally.longest);
  }
  findings.world().together([&] {
    check_alike(shards);
    for (size_t i = 0; i < shards.size(); ++i) {
      check_whole_shard(shards[i], shards[i].checksum);
      summary.examples += shards[i].layout.examples();
      summary.tokens += shards[i].layout.tokens();
    }
  });
  return summary;
}

}  // namespace lockstep
