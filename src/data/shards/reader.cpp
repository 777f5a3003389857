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
constexpr Column token_rows{"row", Column::Kind::ids};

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
  std::string values;
  const Column& column;
  std::vector<int64_t> groups;
  std::vector<int64_t> offsets;

  int64_t item_start(int64_t item) const { return offsets[item - groups[0]]; }
  int64_t start(int64_t example) const { return item_start(groups[example]); }
};

// A range of one array.
struct ShardReader::Values {
  std::string_view name;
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

std::vector<int64_t> ShardReader::read(std::string_view name, int64_t first, int64_t count) {
  const ArrayLayout* array = shard_.layout.find(name);
  if (array == nullptr || count == 0) return {};
  std::vector<int64_t> values(count);
  if (array->address < 0) {
    read_through_hdf5(*array, first, values);
    return values;
  }
  plain_file_.read(array->address + first * array->value_bytes, values.data(),
                   count * array->value_bytes);
  switch (array->value_bytes) {
    case 1: widen_in_place<uint8_t>(values, array->is_signed); break;
    case 2: widen_in_place<uint16_t>(values, array->is_signed); break;
    case 4: widen_in_place<uint32_t>(values, array->is_signed); break;
    default: widen_in_place<uint64_t>(values, array->is_signed); break;
  }
  return values;
}

void ShardReader::read_through_hdf5(const ArrayLayout& array, int64_t first,
                                    std::span<int64_t> to) {
  const auto held = hdf5::lock();
  if (!file_.valid()) file_ = hdf5::open_for_reading(shard_.path);
  Handle& dataset = datasets_[&array];
  if (!dataset.valid()) {
    // A packed chunk that does not fit the cache is unpacked for every read. Plain chunks are best
    // not cached: HDF5 then reads only what is asked for.
    const size_t chunk_bytes = array.packed_chunk_bytes;
    const Handle access(H5Pcreate(H5P_DATASET_ACCESS));
    H5Pset_chunk_cache(access, cache_slots,
                       chunk_bytes == 0 ? 0 : std::max(chunk_bytes, least_cache_bytes), 0);
    dataset = Handle(H5Dopen2(file_, array.name.data(), access));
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
                     array.name.data(), start, start + count, hdf5::last_error());
  }
  // HDF5 reads past the end of a file that has shrunk as zeros.
  std::error_code error;
  expect_size(static_cast<int64_t>(fs::file_size(shard_.path, error)));
  progress::beat();
}

// The `count` + 1 positions in the array `into` that bound the entries from `first` on.
std::vector<int64_t> ShardReader::positions(std::string_view name, std::string_view into,
                                            int64_t first, int64_t count) {
  std::vector<int64_t> bounds = read(name, first, count + 1);
  const bool are_groups = name.ends_with("groups");
  const int64_t total = shard_.layout.find(into)->size - (are_groups ? 1 : 0);
  const auto fail = [&](int64_t i, const std::string& cause) {
    throw InputError("{}: {} {}: {} {}", shard_.path.string(), are_groups ? "example" : "row",
                     first + i, name, cause);
  };
  if (first == 0 && bounds[0] != 0) fail(0, fmt::format("start at {}; expected 0", bounds[0]));
  for (int64_t i = 0; i < count; ++i) {
    if (bounds[i] < 0 || bounds[i + 1] < bounds[i]) {
      fail(i, fmt::format("are out of order: {} is followed by {}", bounds[i], bounds[i + 1]));
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t end = bounds[i + 1];
    if (end > total || (first + i + 2 == shard_.layout.find(name)->size && end < total)) {
      fail(i, fmt::format("end it at {}, but {} has {} {}", end, into, total,
                          are_groups ? "rows" : "values"));
    }
  }
  return bounds;
}

ShardReader::Lists ShardReader::find_lists(const ListNames& names, const Column& column,
                                           int64_t first, int64_t count) {
  Lists lists{names.values, column, std::vector<int64_t>(count + 1)};
  if (shard_.layout.has(names.groups)) {
    lists.groups = positions(names.groups, names.offsets, first, count);
  } else {
    std::iota(lists.groups.begin(), lists.groups.end(), first);
  }
  lists.offsets = positions(names.offsets, names.values, lists.groups[0],
                            lists.groups[count] - lists.groups[0]);
  if (column.kind != Column::Kind::ids) return lists;
  for (int64_t item = lists.groups[0]; item < lists.groups[count]; ++item) {
    const int64_t length = lists.item_start(item + 1) - lists.item_start(item);
    if (length <= limits_.max_length) continue;
    throw InputError("{}: {} {}: its length, {} tokens, is over the limit of {} (data.max_length)",
                     shard_.path.string(), column.name, item, length, limits_.max_length);
  }
  return lists;
}

int64_t ShardReader::length(int64_t example) {
  const Lists rows = find_lists(row_names, token_rows, example, 1);
  return rows.start(1) - rows.start(0);
}

void ShardReader::append_ids(const Values& from, const Lists& lists, int64_t item,
                             std::vector<int32_t>& to) const {
  const std::span<const int64_t> ids = from.of(lists, item);
  const bool is_label = from.name == "labels";
  const bool is_type = from.name == "type_ids";
  const int64_t limit = is_type ? limits_.type_vocabulary : limits_.vocabulary;
  const auto bad = std::ranges::find_if(
      ids, [&](int64_t id) { return (id < 0 || id >= limit) && !(is_label && id == no_label); });
  if (bad != ids.end()) {
    throw InputError("{}: {} {}, position {}: {} {} is outside the model's vocabulary of {}{}",
                     shard_.path.string(), lists.column.name, item, bad - ids.begin(),
                     is_label  ? "label"
                     : is_type ? "type id"
                               : "token id",
                     *bad, limit, is_label ? " (no label is -100, in a signed type)" : "");
  }
  to.insert(to.end(), ids.begin(), ids.end());
}

std::string ShardReader::text_of(const Values& from, const Lists& lists, int64_t item) const {
  const std::span<const int64_t> bytes = from.of(lists, item);
  std::string text(bytes.begin(), bytes.end());
  const auto is_byte = [](int64_t value) { return value >= INT8_MIN && value <= UINT8_MAX; };
  if (!std::ranges::all_of(bytes, is_byte) || valid_utf8_length(text) < text.size()) {
    throw InputError("{}: {}: item {}: expected the bytes of UTF-8 text", shard_.path.string(),
                     from.name, item);
  }
  return text;
}

void ShardReader::read_examples(int64_t first, int64_t count,
                                const std::function<void(Example&)>& visit) {
  const Lists rows = find_lists(row_names, token_rows, first, count);
  std::vector<Lists> columns;
  for (const Column& column : limits_.columns) {
    const ListNames names = names_of(column.name);
    if (shard_.layout.has(names.offsets))
      columns.push_back(find_lists(names, column, first, count));
  }
  const auto values_before = [&](int64_t i) {
    int64_t values = rows.start(i);
    for (const Lists& lists : columns) values += lists.start(i);
    return values;
  };
  for (int64_t i = 0; i < count;) {
    // As many examples as make a read of a good size, and at least one.
    int64_t end = i + 1;
    while (end < count && values_before(end + 1) - values_before(i) <= values_per_read) ++end;
    const auto load = [&](std::string_view name, const Lists& lists) {
      return Values{name, lists.start(i),
                    read(name, lists.start(i), lists.start(end) - lists.start(i))};
    };
    const Values tokens = load("tokens", rows);
    const Values labels = load("labels", rows);
    const Values type_ids = load("type_ids", rows);
    std::vector<Values> items;
    items.reserve(columns.size());
    for (const Lists& lists : columns) items.push_back(load(lists.values, lists));
    for (; i < end; ++i) {
      Example example;
      for (int64_t row = rows.groups[i]; row < rows.groups[i + 1]; ++row) {
        append_ids(tokens, rows, row, example.tokens);
        append_ids(labels, rows, row, example.labels);
        append_ids(type_ids, rows, row, example.type_ids);
        if (shard_.layout.has_grouped_rows)
          example.row_lengths.push_back(static_cast<int32_t>(tokens.of(rows, row).size()));
      }
      for (size_t c = 0; c < columns.size(); ++c) {
        const Lists& lists = columns[c];
        for (int64_t item = lists.groups[i]; item < lists.groups[i + 1]; ++item) {
          if (lists.column.kind == Column::Kind::ids) {
            append_ids(items[c], lists, item, example.ids[lists.column.name].emplace_back());
          } else {
            example.texts[lists.column.name].push_back(text_of(items[c], lists, item));
          }
        }
      }
      visit(example);
    }
  }
}

}  // namespace lockstep
