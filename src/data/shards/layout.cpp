#include "core/error.h"
#include "core/tensor.h"
#include "data/shards/hdf5.h"
#include "data/shards/shard.h"

namespace lockstep {
namespace {

using hdf5::Handle;

std::optional<uint64_t> read_attribute(hid_t file, const char* name, const fs::path& path) {
  if (H5Aexists(file, name) == 0) return {};
  const Handle attribute(H5Aopen(file, name, H5P_DEFAULT));
  uint64_t value = 0;
  if (H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute))) != 1 ||
      H5Aread(attribute, H5T_NATIVE_UINT64, &value) < 0) {
    throw InputError("{}: attribute {}: expected one integer", path.string(), name);
  }
  return value;
}

bool is_native(hid_t type) {
  return H5Tequal(type, Handle(H5Tget_native_type(type, H5T_DIR_ASCEND))) > 0;
}

// HDF5 reads what was never written as zeros, so a writer that died would go unnoticed.
void read_storage(hid_t dataset, hid_t space, ColumnLayout& column, const std::string& where) {
  const Handle creation(H5Dget_create_plist(dataset));
  const H5D_layout_t storage = H5Pget_layout(creation);
  if (storage == H5D_VIRTUAL || H5Pget_external_count(creation) > 0) {
    throw InputError("{}: its values are in other files, which is not supported", where);
  }
  if (storage != H5D_CHUNKED) {
    if (column.size > 0 && H5Dget_storage_size(dataset) == 0) {
      throw InputError("{}: its values were never written", where);
    }
    return;
  }
  hsize_t chunk = 0;
  hsize_t written = 0;
  if (H5Pget_chunk(creation, 1, &chunk) != 1 || chunk == 0 ||
      (column.size > 0 && H5Dget_num_chunks(dataset, space, &written) < 0)) {
    throw InputError("{}: its chunks are damaged: {}", where, hdf5::last_error());
  }
  const int64_t chunks = ceil_div(column.size, static_cast<int64_t>(chunk));
  if (static_cast<int64_t>(written) < chunks) {
    throw InputError("{}: only {} of its {} chunks were written", where, written, chunks);
  }
  for (int i = 0; i < H5Pget_nfilters(creation); ++i) {
    std::array<char, 32> name{};
    const H5Z_filter_t filter = H5Pget_filter2(creation, i, nullptr, nullptr, nullptr,
                                               name.size() - 1, name.data(), nullptr);
    if (H5Zfilter_avail(filter) <= 0) {
      throw InputError("{}: HDF5 lacks its filter {} ({}); use gzip, or set HDF5_PLUGIN_PATH",
                       where, filter, name.data());
    }
    column.packed_chunk_bytes = static_cast<int64_t>(chunk) * column.value_bytes;
  }
}

ColumnLayout read_column(hid_t file, const char* name, const fs::path& path) {
  const std::string where = fmt::format("{}: {}", path.string(), name);
  if (H5Lexists(file, name, H5P_DEFAULT) == 0) return {};
  const Handle dataset(H5Dopen2(file, name, H5P_DEFAULT));
  if (!dataset.valid()) {
    throw InputError("{}: not a readable dataset: {}", where, hdf5::last_error());
  }
  const Handle type(H5Dget_type(dataset));
  if (H5Tget_class(type) != H5T_INTEGER) {
    throw InputError("{}: expected integers{}", where,
                     H5Tget_class(type) == H5T_FLOAT ? ", but found floating-point numbers" : "");
  }
  const Handle space(H5Dget_space(dataset));
  if (const int dimensions = H5Sget_simple_extent_ndims(space); dimensions != 1) {
    throw InputError("{}: has {} dimensions; expected 1, with all rows end to end", where,
                     dimensions);
  }
  ColumnLayout column{.present = true,
                      .is_signed = H5Tget_sign(type) == H5T_SGN_2,
                      .value_bytes = static_cast<int>(H5Tget_size(type)),
                      .size = H5Sget_simple_extent_npoints(space)};
  if (column.size < 0 || column.size > int64_t{1} << 48) {
    throw InputError("{}: its size is damaged", where);
  }
  read_storage(dataset, space, column, where);

  // Behind a link, the address could be one in another file.
  H5L_info_t link{};
  const bool is_here =
      H5Lget_info(file, name, &link, H5P_DEFAULT) >= 0 && link.type == H5L_TYPE_HARD;
  const haddr_t address = H5Dget_offset(dataset);
  if (is_here && address != HADDR_UNDEF && is_native(type)) {
    column.address = static_cast<int64_t>(address);
  }
  return column;
}

void check_sizes(const ShardLayout& layout, const fs::path& path) {
  for (const Column column : {Column::tokens, Column::offsets}) {
    if (!layout[column].present) {
      throw InputError("{}: {}: the dataset is missing; a shard needs tokens and offsets",
                       path.string(), name_of(column));
    }
  }
  if (layout.examples() < 1) {
    throw InputError("{}: {}: the shard is empty", path.string(),
                     layout[Column::groups].present ? "groups" : "offsets");
  }
  for (const Column column : {Column::labels, Column::type_ids}) {
    if (layout[column].present && layout[column].size != layout.tokens()) {
      throw InputError("{}: {}: has {} values, but tokens has {}", path.string(), name_of(column),
                       layout[column].size, layout.tokens());
    }
  }
}

// Their offsets tell these columns from a user's own datasets of the same names.
void read_lists(hid_t file, const ListColumns& lists, const fs::path& path, ShardLayout& layout) {
  if (H5Lexists(file, name_of(lists.offsets), H5P_DEFAULT) == 0) return;
  for (const Column column : {lists.values, lists.offsets, lists.groups}) {
    layout.columns[static_cast<int>(column)] = read_column(file, name_of(column), path);
  }
  if (!layout[lists.values].present) {
    throw InputError("{}: {}: the dataset is missing, though {} is there", path.string(),
                     name_of(lists.values), name_of(lists.offsets));
  }
  if (layout.examples(lists) != layout.examples()) {
    const auto counted_by = [&](const ListColumns& columns) {
      return name_of(layout[columns.groups].present ? columns.groups : columns.offsets);
    };
    throw InputError("{}: {}: it is for {} examples, but {} is for {}", path.string(),
                     counted_by(lists), layout.examples(lists), counted_by(row_columns),
                     layout.examples());
  }
}

}  // namespace

ShardLayout read_layout(const fs::path& path) {
  ShardLayout layout{.file_bytes = InputFile(path).size()};
  if (layout.file_bytes == 0) throw InputError("{}: the file is empty", path.string());
  const auto held = hdf5::lock();
  const Handle file = hdf5::open_for_reading(path);
  const uint64_t format = read_attribute(file, format_attribute, path).value_or(shard_format);
  if (format > shard_format) {
    throw InputError("{}: its format is version {}, and this Lockstep reads up to version {}",
                     path.string(), format, shard_format);
  }
  layout.tokenizer = read_attribute(file, tokenizer_attribute, path);
  layout.checksum = read_attribute(file, checksum_attribute, path);
  for (const Column column :
       {Column::tokens, Column::offsets, Column::groups, Column::labels, Column::type_ids}) {
    if (column == Column::groups &&
        H5Lexists(file, name_of(Column::target_offsets), H5P_DEFAULT) == 0)
      continue;
    layout.columns[static_cast<int>(column)] = read_column(file, name_of(column), path);
  }
  check_sizes(layout, path);
  for (const ListColumns& lists : {target_columns, sentence_columns, reference_columns}) {
    read_lists(file, lists, path, layout);
  }
  return layout;
}

}  // namespace lockstep
