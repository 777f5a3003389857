#include "data/shards/reader.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/error.h"
#include "core/progress.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

using hdf5::Handle;

constexpr int64_t values_per_read = int64_t{1} << 17;
constexpr size_t least_cache_bytes = size_t{256} << 10;
constexpr size_t cache_slots = 521;

// Widens the narrow values at the front of `values` in place, from the back.
template <class Unsigned>
void widen_in_place(std::span<int64_t> values, bool is_signed) {
  const auto* bytes = reinterpret_cast<const char*>(values.data());
  for (size_t i = values.size(); i-- > 0;) {
    Unsigned value = 0;
    std::memcpy(&value, bytes + i * sizeof value, sizeof value);
    values[i] = is_signed ? int64_t{static_cast<std::make_signed_t<Unsigned>>(value)}
                          : static_cast<int64_t>(std::min<uint64_t>(value, INT64_MAX));
  }
}

}  // namespace

// Where the items of some neighbouring examples lie. Examples count from the first of them here,
// and items from the start of the shard.
struct ShardReader::Lists {
  std::vector<int64_t> groups;
  std::vector<int64_t> offsets;

  int64_t item_start(int64_t item) const { return offsets[item - groups[0]]; }
  int64_t start(int64_t example) const { return item_start(groups[example]); }
};

// A stretch of one column.
struct ShardReader::Values {
  Column column;
  int64_t first;
  std::vector<int64_t> values;

  std::span<const int64_t> of(const Lists& lists, int64_t item) const {
    if (values.empty()) return {};
    const int64_t start = lists.item_start(item);
    return std::span(values).subspan(start - first, lists.item_start(item + 1) - start);
  }
};

ShardReader::ShardReader(const Shard& shard, RowLimits limits)
    : shard_(shard), limits_(std::move(limits)), plain_file_(shard.path) {
  expect_size(plain_file_.size());
}

void ShardReader::expect_size(int64_t bytes) const {
  if (bytes != shard_.layout.file_bytes) {
    throw InputError("{}: the file has changed since it was checked", shard_.path.string());
  }
}

std::vector<int64_t> ShardReader::read(Column column, int64_t first, int64_t count) {
  const ColumnLayout& layout = shard_.layout[column];
  if (!layout.present || count == 0) return {};
  std::vector<int64_t> values(count);
  if (layout.address < 0) {
    read_through_hdf5(column, first, values);
    return values;
  }
  plain_file_.read(layout.address + first * layout.value_bytes, values.data(),
                   count * layout.value_bytes);
  switch (layout.value_bytes) {
    case 1: widen_in_place<uint8_t>(values, layout.is_signed); break;
    case 2: widen_in_place<uint16_t>(values, layout.is_signed); break;
    case 4: widen_in_place<uint32_t>(values, layout.is_signed); break;
    default: widen_in_place<uint64_t>(values, layout.is_signed); break;
  }
  return values;
}

void ShardReader::read_through_hdf5(Column column, int64_t first, std::span<int64_t> to) {
  const auto held = hdf5::lock();
  if (!file_.valid()) file_ = hdf5::open_for_reading(shard_.path);
  Handle& dataset = datasets_[static_cast<int>(column)];
  if (!dataset.valid()) {
    // A packed chunk that does not fit the cache is unpacked for every read. Plain chunks are best
    // not cached: HDF5 then reads only what is asked for.
    const size_t chunk_bytes = shard_.layout[column].packed_chunk_bytes;
    const Handle access(H5Pcreate(H5P_DATASET_ACCESS));
    H5Pset_chunk_cache(access, cache_slots,
                       chunk_bytes == 0 ? 0 : std::max(chunk_bytes, least_cache_bytes), 0);
    dataset = Handle(H5Dopen2(file_, name_of(column), access));
  }
  const hsize_t start = first;
  const hsize_t count = to.size();
  const Handle stored(H5Dget_space(dataset));
  const Handle wanted(H5Screate_simple(1, &count, nullptr));
  // By default, every read that converts types would clear a buffer of a megabyte.
  const Handle transfer(H5Pcreate(H5P_DATASET_XFER));
  H5Pset_buffer(transfer, to.size_bytes() + 64, nullptr, nullptr);
  if (H5Sselect_hyperslab(stored, H5S_SELECT_SET, &start, nullptr, &count, nullptr) < 0 ||
      H5Dread(dataset, H5T_NATIVE_INT64, wanted, stored, transfer, to.data()) < 0) {
    throw InputError("{}: {}[{}:{}]: the data is damaged: {}", shard_.path.string(),
                     name_of(column), start, start + count, hdf5::last_error());
  }
  // HDF5 reads past the end of a file that has shrunk as zeros.
  std::error_code error;
  expect_size(static_cast<int64_t>(fs::file_size(shard_.path, error)));
  progress::beat();
}

// The `count` + 1 positions in the column `into` that bound the entries from `first` on.
std::vector<int64_t> ShardReader::positions(Column column, Column into, int64_t first,
                                            int64_t count) {
  std::vector<int64_t> bounds = read(column, first, count + 1);
  const bool are_groups = std::string_view(name_of(column)).ends_with("groups");
  const int64_t total = shard_.layout[into].size - (are_groups ? 1 : 0);
  const auto fail = [&](int64_t i, const std::string& cause) {
    throw InputError("{}: {} {}: {} {}", shard_.path.string(), are_groups ? "example" : "row",
                     first + i, name_of(column), cause);
  };
  if (first == 0 && bounds[0] != 0) fail(0, fmt::format("start at {}; expected 0", bounds[0]));
  for (int64_t i = 0; i < count; ++i) {
    if (bounds[i] < 0 || bounds[i + 1] < bounds[i]) {
      fail(i, fmt::format("are out of order: {} is followed by {}", bounds[i], bounds[i + 1]));
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t end = bounds[i + 1];
    if (end > total || (first + i + 2 == shard_.layout[column].size && end < total)) {
      fail(i, fmt::format("end it at {}, but {} has {} {}", end, name_of(into), total,
                          are_groups ? "rows" : "values"));
    }
  }
  return bounds;
}

ShardReader::Lists ShardReader::find_lists(const ListColumns& columns, int64_t first,
                                           int64_t count) {
  Lists lists{std::vector<int64_t>(count + 1), {0}};
  if (!shard_.layout[columns.offsets].present) return lists;
  if (shard_.layout[columns.groups].present) {
    lists.groups = positions(columns.groups, columns.offsets, first, count);
  } else {
    std::iota(lists.groups.begin(), lists.groups.end(), first);
  }
  lists.offsets = positions(columns.offsets, columns.values, lists.groups[0],
                            lists.groups[count] - lists.groups[0]);
  if (columns.values != Column::tokens && columns.values != Column::targets) return lists;
  for (int64_t item = lists.groups[0]; item < lists.groups[count]; ++item) {
    const int64_t length = lists.item_start(item + 1) - lists.item_start(item);
    if (length <= limits_.max_length) continue;
    throw InputError("{}: {} {}: its length, {} tokens, is over the limit of {} (data.max_length)",
                     shard_.path.string(), columns.values == Column::tokens ? "row" : "target",
                     item, length, limits_.max_length);
  }
  return lists;
}

int64_t ShardReader::length(int64_t example) {
  const Lists rows = find_lists(row_columns, example, 1);
  return rows.start(1) - rows.start(0);
}

void ShardReader::append_ids(const Values& from, const Lists& lists, int64_t item,
                             std::vector<int32_t>& to) const {
  const std::span<const int64_t> ids = from.of(lists, item);
  const bool is_label = from.column == Column::labels;
  const bool is_type = from.column == Column::type_ids;
  const int64_t limit = is_type ? limits_.type_vocabulary : limits_.vocabulary;
  const auto bad = std::ranges::find_if(
      ids, [&](int64_t id) { return (id < 0 || id >= limit) && !(is_label && id == no_label); });
  if (bad != ids.end()) {
    throw InputError("{}: {} {}, position {}: {} {} is outside the model's vocabulary of {}{}",
                     shard_.path.string(), from.column == Column::targets ? "target" : "row", item,
                     bad - ids.begin(),
                     is_label  ? "label"
                     : is_type ? "type id"
                               : "token id",
                     *bad, limit, is_label ? " (no label is -100, in a signed type)" : "");
  }
  to.insert(to.end(), ids.begin(), ids.end());
}

std::vector<std::string> ShardReader::texts_of(const Values& from, const Lists& lists,
                                               int64_t example) const {
  std::vector<std::string> texts;
  for (int64_t item = lists.groups[example]; item < lists.groups[example + 1]; ++item) {
    const std::span<const int64_t> bytes = from.of(lists, item);
    const std::string& text = texts.emplace_back(bytes.begin(), bytes.end());
    const auto is_byte = [](int64_t value) { return value >= INT8_MIN && value <= UINT8_MAX; };
    if (!std::ranges::all_of(bytes, is_byte) || valid_utf8_length(text) < text.size()) {
      throw InputError("{}: {}: item {}: expected the bytes of UTF-8 text", shard_.path.string(),
                       name_of(from.column), item);
    }
  }
  return texts;
}

void ShardReader::read_examples(int64_t first, int64_t count,
                                const std::function<void(Example&)>& visit) {
  const Lists rows = find_lists(row_columns, first, count);
  const Lists targets = find_lists(target_columns, first, count);
  const Lists sentences = find_lists(sentence_columns, first, count);
  const Lists references = find_lists(reference_columns, first, count);
  const auto values_before = [&](int64_t i) {
    return rows.start(i) + targets.start(i) + sentences.start(i) + references.start(i);
  };
  for (int64_t i = 0; i < count;) {
    // As many examples as make a read of a good size, and at least one.
    int64_t end = i + 1;
    while (end < count && values_before(end + 1) - values_before(i) <= values_per_read) ++end;
    const auto stretch = [&](Column column, const Lists& lists) {
      return Values{column, lists.start(i),
                    read(column, lists.start(i), lists.start(end) - lists.start(i))};
    };
    const Values tokens = stretch(Column::tokens, rows);
    const Values labels = stretch(Column::labels, rows);
    const Values type_ids = stretch(Column::type_ids, rows);
    const Values target_ids = stretch(Column::targets, targets);
    const Values sentence_bytes = stretch(Column::sentences, sentences);
    const Values reference_bytes = stretch(Column::references, references);
    for (; i < end; ++i) {
      Example example{.sentences = texts_of(sentence_bytes, sentences, i),
                      .references = texts_of(reference_bytes, references, i)};
      for (int64_t row = rows.groups[i]; row < rows.groups[i + 1]; ++row) {
        append_ids(tokens, rows, row, example.tokens);
        append_ids(labels, rows, row, example.labels);
        append_ids(type_ids, rows, row, example.type_ids);
        if (limits_.has_passages)
          example.passages.push_back(static_cast<int32_t>(tokens.of(rows, row).size()));
      }
      for (int64_t target = targets.groups[i]; target < targets.groups[i + 1]; ++target) {
        append_ids(target_ids, targets, target, example.targets.emplace_back());
      }
      visit(example);
    }
  }
}

}  // namespace lockstep
