#include <algorithm>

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
  ArrayLayout array{.present = true,
                    .is_signed = H5Tget_sign(type) == H5T_SGN_2,
                    .value_bytes = static_cast<int>(H5Tget_size(type)),
                    .size = H5Sget_simple_extent_npoints(space)};
  if (array.size < 0 || array.size > int64_t{1} << 48) {
    throw InputError("{}: its size is damaged", where);
  }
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

void check_sizes(const ShardLayout& layout, const ByArray<std::string>& names,
                 const fs::path& path) {
  for (const Array array : {Array::tokens, Array::offsets}) {
    if (!layout[array].present) {
      throw InputError("{}: {}: the dataset is missing; a shard needs tokens and offsets",
                       path.string(), names[array]);
    }
  }
  if (layout.examples() < 1) {
    throw InputError("{}: {}: the shard is empty", path.string(),
                     names[layout.counter_of(row_arrays)]);
  }
  for (const Array array : {Array::labels, Array::type_ids}) {
    if (layout[array].present && layout[array].size != layout.tokens()) {
      throw InputError("{}: {}: has {} values, but tokens has {}", path.string(), names[array],
                       layout[array].size, layout.tokens());
    }
  }
}

void check_column(const ShardLayout& layout, const ListArrays& lists,
                  const ByArray<std::string>& names, const fs::path& path) {
  if (!layout[lists.values].present) {
    throw InputError("{}: {}: the dataset is missing, though {} is there", path.string(),
                     names[lists.values], names[lists.offsets]);
  }
  if (layout.examples(lists) != layout.examples()) {
    throw InputError("{}: {}: it is for {} examples, but {} is for {}", path.string(),
                     names[layout.counter_of(lists)], layout.examples(lists),
                     names[layout.counter_of(row_arrays)], layout.examples());
  }
}

}  // namespace

std::vector<std::string> array_names(std::string_view column) {
  const std::string name(column);
  return {name + "s", name + "_offsets", name + "_groups"};
}

ByArray<std::string> array_names(const Columns& columns) {
  std::vector<std::string> names{"tokens", "offsets", "groups", "labels", "type_ids"};
  for (const Column& column : columns)
    std::ranges::move(array_names(column.name), std::back_inserter(names));
  return {std::move(names)};
}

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
  const ByArray<std::string> names = array_names(columns);
  layout.arrays.resize(names.size());
  const auto read = [&](std::initializer_list<Array> arrays) {
    for (const Array array : arrays)
      layout.arrays[array] = read_array(file, names[array].c_str(), path);
  };
  read({Array::tokens, Array::offsets, Array::labels, Array::type_ids});
  std::vector<ListArrays> found;
  for (size_t i = 0; i < columns.size(); ++i) {
    // Its offsets tell a column from a user's own datasets of the same names.
    const ListArrays lists = column_arrays(i);
    if (H5Lexists(file, names[lists.offsets].c_str(), H5P_DEFAULT) == 0) continue;
    read({lists.values, lists.offsets, lists.groups});
    found.push_back(lists);
    layout.has_grouped_rows |= !columns[i].row_name.empty();
  }
  if (layout.has_grouped_rows) read({Array::groups});
  check_sizes(layout, names, path);
  for (const ListArrays& lists : found) check_column(layout, lists, names, path);
  return layout;
}

}  // namespace lockstep
