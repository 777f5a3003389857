#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "data/dataset.h"
#include "files/files.h"

namespace lockstep {

inline constexpr uint64_t shard_format = 2;
inline constexpr const char* format_attribute = "lockstep_format";
inline constexpr const char* tokenizer_attribute = "lockstep_tokenizer";
inline constexpr const char* checksum_attribute = "lockstep_checksum";

// A shard's HDF5 datasets, by number. These come first, and then three for each known column.
enum class Array : uint16_t { tokens, offsets, groups, labels, type_ids, first_of_columns };

// A list of items for each example. `offsets` bounds the items in `values`, and `groups` bounds the
// examples in `offsets`; without `groups`, each example has one item.
struct ListArrays {
  Array values, offsets, groups;
};
inline constexpr ListArrays row_arrays{Array::tokens, Array::offsets, Array::groups};
constexpr ListArrays column_arrays(size_t column) {
  const size_t first = static_cast<size_t>(Array::first_of_columns) + 3 * column;
  return {Array(first), Array(first + 1), Array(first + 2)};
}

// One for each of a shard's arrays.
template <class T>
struct ByArray : std::vector<T> {
  T& operator[](Array array) { return this->at(static_cast<size_t>(array)); }
  const T& operator[](Array array) const { return this->at(static_cast<size_t>(array)); }
};

ByArray<std::string> array_names(const Columns& columns);
// A column's values, offsets and groups.
std::vector<std::string> array_names(std::string_view column);

struct ArrayLayout {
  bool present = false;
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
  ByArray<ArrayLayout> arrays;

  const ArrayLayout& operator[](Array array) const { return arrays[array]; }
  Array counter_of(const ListArrays& lists) const {
    return arrays[lists.groups].present ? lists.groups : lists.offsets;
  }
  int64_t examples(const ListArrays& lists = row_arrays) const {
    return arrays[counter_of(lists)].size - 1;
  }
  int64_t tokens() const { return arrays[Array::tokens].size; }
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
