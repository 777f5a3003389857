#pragma once

#include <functional>

#include "data/shards/hdf5.h"
#include "data/shards/shard.h"

namespace lockstep {

// An open shard. It checks all that it reads, and its errors name the file, the row and the value.
class ShardReader {
 public:
  ShardReader(const Shard& shard, RowLimits limits);

  int64_t length(int64_t example);
  // Visits the `count` examples from `first` on, in order.
  void read_examples(int64_t first, int64_t count, const std::function<void(Example&)>& visit);

 private:
  struct Lists;
  struct Values;

  Lists find_lists(const ListNames& names, const Column& column, int64_t first, int64_t count);
  std::vector<int64_t> positions(std::string_view name, std::string_view into, int64_t first,
                                 int64_t count);
  std::vector<int64_t> read(std::string_view name, int64_t first, int64_t count);
  void read_through_hdf5(const ArrayLayout& array, int64_t first, std::span<int64_t> to);
  void append_ids(const Values& from, const Lists& lists, int64_t item,
                  std::vector<int32_t>& to) const;
  std::string text_of(const Values& from, const Lists& lists, int64_t item) const;
  void expect_size(int64_t bytes) const;

  const Shard& shard_;
  RowLimits limits_;
  InputFile plain_file_;
  hdf5::Handle file_;  // opened when an array first needs it
  std::map<const ArrayLayout*, hdf5::Handle> datasets_;
};

}  // namespace lockstep
