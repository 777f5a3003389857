#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "data/dataset.h"
#include "files/files.h"

namespace lockstep {

inline constexpr uint64_t shard_format = 2;
inline constexpr const char* format_attribute = "lockstep_format";
inline constexpr const char* tokenizer_attribute = "lockstep_tokenizer";
inline constexpr const char* checksum_attribute = "lockstep_checksum";

// The HDF5 datasets that hold a list of items for each example. `offsets` bounds the items in
// `values`, and `groups` bounds the examples in `offsets`; without it, each example has one item.
struct ListNames {
  std::string values, offsets, groups;
};
inline const ListNames row_names{"tokens", "offsets", "groups"};
inline ListNames names_of(std::string_view column) {
  const std::string name(column);
  return {name + "s", name + "_offsets", name + "_groups"};
}

// One HDF5 dataset.
struct ArrayLayout {
  std::array<char, 64> name{};
  bool is_signed = false;
  int value_bytes = 0;
  int64_t size = 0;
  // Where the values lie in the file as a plain array, which needs no HDF5 call to read; or -1.
  int64_t address = -1;
  int64_t packed_chunk_bytes = 0;  // what any read must unpack; 0 without compression
};

// Plain bytes, as ArrayLayout is, so that ranks can exchange it.
struct ShardHeader {
  int64_t file_bytes = 0;
  std::optional<uint64_t> tokenizer;
  std::optional<uint64_t> checksum;
  bool has_grouped_rows = false;  // it has a column with a row_name
};

struct ShardLayout : ShardHeader {
  std::vector<ArrayLayout> arrays;

  // Null if the shard lacks it.
  const ArrayLayout* find(std::string_view name) const {
    const auto found = std::ranges::find(
        arrays, name, [](const ArrayLayout& array) { return std::string_view(array.name.data()); });
    return found == arrays.end() ? nullptr : &*found;
  }
  bool has(std::string_view name) const { return find(name) != nullptr; }
  const std::string& counter_of(const ListNames& lists) const {
    return has(lists.groups) ? lists.groups : lists.offsets;
  }
  int64_t examples(const ListNames& lists = row_names) const {
    return find(counter_of(lists))->size - 1;
  }
  int64_t tokens() const { return find("tokens")->size; }
};

struct Shard {
  fs::path path;
  ShardLayout layout;
};

// Checks all that can be checked without reading the rows.
ShardLayout read_layout(const fs::path& path, const Columns& columns);

// An example's part in a checksum or digest, which is the sum of the parts: so ranks can share the
// work in any way, and the order of the examples still counts.
uint64_t hash_of(const Example& example);
uint64_t hash_at(uint64_t example_hash, int64_t index);

}  // namespace lockstep
