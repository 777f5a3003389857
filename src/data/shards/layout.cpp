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
void read_storage(hid_t dataset, hid_t space, ArrayLayout& array, const std::string& where) {
  const Handle creation(H5Dget_create_plist(dataset));
  const H5D_layout_t storage = H5Pget_layout(creation);
  if (storage == H5D_VIRTUAL || H5Pget_external_count(creation) > 0) {
    throw InputError("{}: its values are in other files, which is not supported", where);
  }
  if (storage != H5D_CHUNKED) {
    if (array.size > 0 && H5Dget_storage_size(dataset) == 0) {
      throw InputError("{}: its values were never written", where);
    }
    return;
  }
  hsize_t chunk = 0;
  hsize_t written = 0;
  if (H5Pget_chunk(creation, 1, &chunk) != 1 || chunk == 0 ||
      (array.size > 0 && H5Dget_num_chunks(dataset, space, &written) < 0)) {
    throw InputError("{}: its chunks are damaged: {}", where, hdf5::last_error());
  }
  const int64_t chunks = ceil_div(array.size, static_cast<int64_t>(chunk));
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
    array.packed_chunk_bytes = static_cast<int64_t>(chunk) * array.value_bytes;
  }
}

ArrayLayout read_array(hid_t file, const char* name, const fs::path& path) {
  const std::string where = fmt::format("{}: {}", path.string(), name);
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
  ArrayLayout array{.is_signed = H5Tget_sign(type) == H5T_SGN_2,
                    .value_bytes = static_cast<int>(H5Tget_size(type)),
                    .size = H5Sget_simple_extent_npoints(space)};
  if (array.size < 0 || array.size > int64_t{1} << 48) {
    throw InputError("{}: its size is damaged", where);
  }
  std::string_view(name).copy(array.name.data(), array.name.size() - 1);
  read_storage(dataset, space, array, where);

  // Behind a link, the address could be one in another file.
  H5L_info_t link{};
  const bool is_here =
      H5Lget_info(file, name, &link, H5P_DEFAULT) >= 0 && link.type == H5L_TYPE_HARD;
  const haddr_t address = H5Dget_offset(dataset);
  if (is_here && address != HADDR_UNDEF && is_native(type)) {
    array.address = static_cast<int64_t>(address);
  }
  return array;
}

void check_sizes(const ShardLayout& layout, const fs::path& path) {
  for (const char* name : {"tokens", "offsets"}) {
    if (layout.has(name)) continue;
    throw InputError("{}: {}: the dataset is missing; a shard needs tokens and offsets",
                     path.string(), name);
  }
  if (layout.examples() < 1) {
    throw InputError("{}: {}: the shard is empty", path.string(), layout.counter_of(row_names));
  }
  for (const char* name : {"labels", "type_ids"}) {
    if (!layout.has(name) || layout.find(name)->size == layout.tokens()) continue;
    throw InputError("{}: {}: has {} values, but tokens has {}", path.string(), name,
                     layout.find(name)->size, layout.tokens());
  }
}

void check_column(const ShardLayout& layout, const ListNames& lists, const fs::path& path) {
  if (!layout.has(lists.values)) {
    throw InputError("{}: {}: the dataset is missing, though {} is there", path.string(),
                     lists.values, lists.offsets);
  }
  if (layout.examples(lists) != layout.examples()) {
    throw InputError("{}: {}: it is for {} examples, but {} is for {}", path.string(),
                     layout.counter_of(lists), layout.examples(lists), layout.counter_of(row_names),
                     layout.examples());
  }
}

}  // namespace

ShardLayout read_layout(const fs::path& path, const Columns& columns) {
  ShardLayout layout{{.file_bytes = InputFile(path).size()}};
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
  const auto is_there = [&](const std::string& name) {
    return H5Lexists(file, name.c_str(), H5P_DEFAULT) != 0;
  };
  const auto read = [&](const std::string& name) {
    if (is_there(name)) layout.arrays.push_back(read_array(file, name.c_str(), path));
  };
  // Its offsets tell a column from a user's own datasets of the same names.
  const auto has_column = [&](const Column& column) {
    return is_there(names_of(column.name).offsets);
  };
  layout.has_grouped_rows = std::ranges::any_of(columns, [&](const Column& column) {
    return !column.row_name.empty() && has_column(column);
  });
  for (const std::string name : {"tokens", "offsets", "groups", "labels", "type_ids"}) {
    if (name != "groups" || layout.has_grouped_rows) read(name);
  }
  check_sizes(layout, path);
  for (const Column& column : columns) {
    if (!has_column(column)) continue;
    const ListNames lists = names_of(column.name);
    for (const std::string& name : {lists.values, lists.offsets, lists.groups}) read(name);
    check_column(layout, lists, path);
  }
  return layout;
}

}  // namespace lockstep
