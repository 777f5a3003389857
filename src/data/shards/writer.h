#pragma once

#include "data/shards/shard.h"

namespace lockstep {

// Gathers examples in memory, and writes them as shards with the columns that they need.
class ShardWriter {
 public:
  ShardWriter(uint64_t tokenizer, bool has_passages)
      : tokenizer_(tokenizer), has_passages_(has_passages) {}

  void add(const Example& example);
  // Writes those added since the last call, atomically.
  void flush(const fs::path& path);

  int64_t examples() const { return std::ssize(rows_.groups) - 1; }
  int64_t values() const;

 private:
  // The columns of a ListColumns.
  struct Lists {
    std::vector<int32_t> values;
    std::vector<int64_t> offsets{0};
    std::vector<int64_t> groups{0};

    template <class Items>
    void add(const Items& items);
    bool write(int64_t file, const ListColumns& columns, bool with_groups) const;
    bool has_items() const { return offsets.size() > 1; }
    bool has_one_each() const;
  };

  uint64_t tokenizer_;
  bool has_passages_;
  uint64_t checksum_ = 0;
  Lists rows_, targets_, sentences_, references_;
  std::vector<int32_t> labels_, type_ids_;
};

}  // namespace lockstep
