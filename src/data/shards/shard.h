#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "data/dataset.h"
#include "files/files.h"

namespace lockstep {

inline constexpr uint64_t shard_format = 2;
inline constexpr const char* format_attribute = "lockstep_format";
inline constexpr const char* tokenizer_attribute = "lockstep_tokenizer";
inline constexpr const char* checksum_attribute = "lockstep_checksum";

// A shard's HDF5 datasets.
enum class Column : uint8_t {
  // clang-format off
  tokens, offsets, groups, labels, type_ids,
  targets, target_offsets, target_groups,
  sentences, sentence_offsets, sentence_groups,
  references, reference_offsets, reference_groups,
};
inline constexpr std::array column_names{
    "tokens", "offsets", "groups", "labels", "type_ids",
    "targets", "target_offsets", "target_groups",
    "sentences", "sentence_offsets", "sentence_groups",
    "references", "reference_offsets", "reference_groups"};
// clang-format on
constexpr const char* name_of(Column column) { return column_names[static_cast<int>(column)]; }

// A list of items for each example. `offsets` bounds the items in `values`, and `groups` bounds the
// examples in `offsets`; without `groups`, each example has one item.
struct ListColumns {
  Column values, offsets, groups;
};
inline constexpr ListColumns row_columns{Column::tokens, Column::offsets, Column::groups};
inline constexpr ListColumns target_columns{Column::targets, Column::target_offsets,
                                            Column::target_groups};
inline constexpr ListColumns sentence_columns{Column::sentences, Column::sentence_offsets,
                                              Column::sentence_groups};
inline constexpr ListColumns reference_columns{Column::references, Column::reference_offsets,
                                               Column::reference_groups};

struct ColumnLayout {
  bool present = false;
  bool is_signed = false;
  int value_bytes = 0;
  int64_t size = 0;
  // Where the values lie in the file as a plain array, which needs no HDF5 call to read; or -1.
  int64_t address = -1;
  int64_t packed_chunk_bytes = 0;  // what any read must unpack; 0 without compression
};

// What a shard's header says. Plain bytes, so that ranks can exchange it.
struct ShardLayout {
  int64_t file_bytes = 0;
  std::array<ColumnLayout, column_names.size()> columns;
  std::optional<uint64_t> tokenizer;
  std::optional<uint64_t> checksum;

  const ColumnLayout& operator[](Column column) const { return columns[static_cast<int>(column)]; }
  int64_t examples(const ListColumns& lists = row_columns) const {
    return (*this)[(*this)[lists.groups].present ? lists.groups : lists.offsets].size - 1;
  }
  int64_t tokens() const { return (*this)[Column::tokens].size; }
};

struct Shard {
  fs::path path;
  ShardLayout layout;
};

// Checks all that can be checked without reading the rows.
ShardLayout read_layout(const fs::path& path);

// An example's part in a checksum or digest, which is the sum of the parts: so ranks can share the
// work in any way, and the order of the examples still counts.
uint64_t hash_of(const Example& example);
uint64_t hash_at(uint64_t example_hash, int64_t index);

}  // namespace lockstep
