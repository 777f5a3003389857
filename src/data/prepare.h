#pragma once

#include "data/records/discards.h"
#include "data/records/survey.h"
#include "tokenizer/tokenizer.h"

namespace lockstep {

// Raw files on their way to shards.
struct Preparation {
  std::vector<TextFile> files;
  Formats formats;
  std::vector<Partition> partitions;
  const Tokenizer* tokenizer = nullptr;
  std::string recipe;
  int64_t max_length = 0;
  int threads = 1;

  const Format& format_of(const Segment& segment) const {
    return formats.offered[segment.reading.format];
  }
  // Of all that decides the shards.
  uint64_t digest() const;
  // Turns one rank's partitions into examples on its threads. They reach `add` in the order of the
  // files, and `end_partition` is called after each partition's last.
  Discards convert(std::span<const Partition> own, const std::function<void(const Example&)>& add,
                   const std::function<void()>& end_partition) const;
  // Makes the folder of shards, whole or not at all. Collective. Errors about the whole start with
  // `where`.
  void write(World& world, const fs::path& folder, const std::string& where) const;
};

// What write() put into a folder.
struct Prepared {
  std::vector<fs::path> shards;  // even those that have been lost since
  Discards discards;

  // Collective.
  static Prepared in(World& world, const fs::path& folder);
  // A copy, so that people can read the shards. Training never needs it.
  static fs::path tokenizer_in(const fs::path& folder) { return folder / ".tokenizer"; }
};

}  // namespace lockstep
