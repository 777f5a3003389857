#include <set>

#include "core/error.h"
#include "core/log.h"
#include "core/strings.h"
#include "data/shards/hdf5.h"
#include "data/shards/layouts.h"
#include "files/quantities.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

using hdf5::Handle;

constexpr int64_t largest_chunk_bytes = int64_t{1} << 30;

// Our name for a dataset, and then those that transformers, TRL and NVIDIA's BERT use.
const std::vector<std::vector<std::string>> usual_names{
    {"tokens", "input_ids"},
    {"offsets"},
    {"labels"},
    {"type_ids", "token_type_ids"},
    {"attention_mask", "input_mask"},
    {"loss_mask", "completion_mask", "assistant_masks"},
    {"masked_lm_positions"},
    {"masked_lm_ids"}};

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
  std::array<hsize_t, 2> chunk{1, 1};
  hsize_t written = 0;
  if (H5Pget_chunk(creation, 2, chunk.data()) < 1 || chunk[0] == 0 || chunk[1] == 0 ||
      (array.size > 0 && H5Dget_num_chunks(dataset, space, &written) < 0)) {
    throw InputError("{}: its chunks are damaged: {}", where, hdf5::last_error());
  }
  // A row of a matrix can lie in several chunks.
  const int64_t width = std::max<int64_t>(array.width, 1);
  const int64_t across = ceil_div(width, static_cast<int64_t>(chunk[1]));
  const int64_t chunks = across * ceil_div(array.size / width, static_cast<int64_t>(chunk[0]));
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
    array.packed_chunk_bytes =
        across * static_cast<int64_t>(chunk[0] * chunk[1]) * array.value_bytes;
  }
  if (array.packed_chunk_bytes > largest_chunk_bytes) {
    throw InputError("{}: to read a row would unpack {}, and the limit is {}; use smaller chunks",
                     where, log::human_bytes(array.packed_chunk_bytes),
                     log::human_bytes(largest_chunk_bytes));
  }
}

ArrayLayout read_array(hid_t file, const char* name, const fs::path& path) {
  const std::string where = fmt::format("{}: {}", path.string(), name);
  const Handle dataset(H5Dopen2(file, name, H5P_DEFAULT));
  if (!dataset.valid()) {
    throw InputError("{}: not a readable dataset: {}", where, hdf5::last_error());
  }
  const Handle type(H5Dget_type(dataset));
  // h5py stores booleans as an enumeration.
  if (H5Tget_class(type) != H5T_INTEGER && H5Tget_class(type) != H5T_ENUM) {
    throw InputError("{}: expected integers{}", where,
                     H5Tget_class(type) == H5T_FLOAT ? ", but found floating-point numbers" : "");
  }
  const Handle space(H5Dget_space(dataset));
  const int dimensions = H5Sget_simple_extent_ndims(space);
  if (dimensions != 1 && dimensions != 2) {
    throw InputError("{}: has {} dimensions; expected rows end to end, or a matrix of them", where,
                     dimensions);
  }
  std::array<hsize_t, 2> shape{};
  H5Sget_simple_extent_dims(space, shape.data(), nullptr);
  ArrayLayout array{.name = ArrayLayout::name_of(name),
                    .stored_name = ArrayLayout::name_of(name),
                    .is_signed = H5Tget_sign(type) == H5T_SGN_2,
                    .value_bytes = static_cast<int>(H5Tget_size(type)),
                    .size = H5Sget_simple_extent_npoints(space),
                    .width = static_cast<int64_t>(shape[1])};
  if (array.size < 0 || array.size > int64_t{1} << 48 || shape[1] > hsize_t{1} << 48) {
    throw InputError("{}: its size is damaged", where);
  }
  read_storage(dataset, space, array, where);

  // Behind a link, the address could be one in another file.
  H5L_info_t link{};
  const bool is_here =
      H5Lget_info(file, name, &link, H5P_DEFAULT) >= 0 && link.type == H5L_TYPE_HARD;
  const haddr_t address = H5Dget_offset(dataset);
  if (is_here && address != HADDR_UNDEF && H5Tget_class(type) == H5T_INTEGER && is_native(type)) {
    array.address = static_cast<int64_t>(address);
  }
  return array;
}

void check_sizes(const ShardLayout& layout, const fs::path& path) {
  if (layout.bounds == Bounds::offsets &&
      layout.examples() < std::min<int64_t>(layout.tokens(), 1)) {
    throw InputError("{}: {}: the shard is empty", path.string(), layout.counter_of(row_names));
  }
  const ArrayLayout& tokens = *layout.find("tokens");
  for (const char* name : {"labels", "type_ids", "attention_mask", "loss_mask"}) {
    const ArrayLayout* array = layout.find(name);
    if (array == nullptr || (array->size == tokens.size && array->width == tokens.width)) continue;
    throw InputError("{}: {}: has {} values{}, but {} has {}", path.string(),
                     array->stored_name.data(), array->size,
                     array->size == tokens.size ? " in another shape" : "",
                     tokens.stored_name.data(), tokens.size);
  }
  const ArrayLayout* positions = layout.find("masked_lm_positions");
  const ArrayLayout* ids = layout.find("masked_lm_ids");
  if (positions == nullptr && ids == nullptr) return;
  if (positions == nullptr || ids == nullptr || layout.bounds != Bounds::matrix ||
      layout.has("labels") || ids->width != positions->width || ids->size != positions->size ||
      ids->size != layout.examples() * ids->width) {
    throw InputError(
        "{}: masked_lm_positions and masked_lm_ids must be matrices of one shape, with a row for "
        "each of {}, and in place of labels",
        path.string(), tokens.stored_name.data());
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

// Reads a shard's datasets under our names, and remembers which it has read.
class Datasets {
 public:
  Datasets(hid_t file, const fs::path& path, ShardLayout& layout)
      : file_(file), path_(path), layout_(layout) {}

  bool has(const std::string& stored) const {
    return H5Lexists(file_, stored.c_str(), H5P_DEFAULT) > 0;
  }
  void read(const std::string& name, const std::string& stored) {
    if (layout_.has(name) || !has(stored) || !used_.insert(stored).second) return;
    layout_.arrays.push_back(read_array(file_, stored.c_str(), path_));
    layout_.arrays.back().name = ArrayLayout::name_of(name);
  }

  void read_renamed(const std::string& name, const std::string& stored) {
    if (name == "unused") {
      for (const std::string& each : trimmed_parts(stored, ",", " ")) used_.insert(each);
      return;
    }
    if (std::ranges::none_of(usual_names, [&](const auto& names) { return names[0] == name; })) {
      throw InputError(
          "{}: data.columns names {}, but a shard has tokens, offsets, labels, type_ids, "
          "attention_mask and loss_mask",
          path_.string(), excerpt(name));
    }
    if (!has(stored) || stored.size() >= sizeof(ArrayLayout::Name)) {
      throw InputError("{}: data.columns names the dataset {}, which it lacks", path_.string(),
                       excerpt(stored));
    }
    read(name, stored);
  }

  std::vector<std::string> unread() const {
    std::vector<std::string> names;
    const auto add = [](hid_t, const char* name, const H5L_info_t*, void* to) -> herr_t {
      static_cast<std::vector<std::string>*>(to)->emplace_back(name);
      return 0;
    };
    H5Literate(file_, H5_INDEX_NAME, H5_ITER_INC, nullptr, add, &names);
    std::erase_if(names, [&](const std::string& name) { return used_.contains(name); });
    return names;
  }

  // Whether it may say what to learn, or where rows end. A user's own notes on the rows do not.
  bool may_matter(const std::string& stored) const {
    const Handle dataset(H5Dopen2(file_, stored.c_str(), H5P_DEFAULT));
    if (!dataset.valid()) return false;
    const int64_t size = H5Sget_simple_extent_npoints(Handle(H5Dget_space(dataset)));
    if (layout_.bounds == Bounds::stream) return size > 1;
    if (size == layout_.tokens() && size > layout_.examples() + 1) return true;
    const std::string name = lower_case(stored);
    const auto mentions = [&](const char* word) { return name.find(word) != std::string::npos; };
    return mentions("mask") || mentions("label") || mentions("weight") ||
           (layout_.bounds == Bounds::matrix && mentions("len"));
  }

 private:
  hid_t file_;
  const fs::path& path_;
  ShardLayout& layout_;
  std::set<std::string> used_;
};

void read_token_datasets(Datasets& datasets, const RowLimits& limits, bool is_prepared) {
  if (limits.first_edition || is_prepared) {
    for (const char* name : {"tokens", "offsets", "labels", "type_ids"}) datasets.read(name, name);
    return;
  }
  for (const auto& [name, stored] : limits.renamed) datasets.read_renamed(name, stored);
  for (const std::vector<std::string>& names : usual_names) {
    // Running text has no place for words that were masked beforehand.
    if (limits.cuts_documents && names[0].starts_with("masked_lm_")) continue;
    for (const std::string& stored : names) datasets.read(names[0], stored);
  }
  // In other files it numbers the documents of a row.
  if (!limits.cuts_documents) datasets.read("type_ids", "segment_ids");
}

void refuse_unread(const Datasets& datasets, const ShardLayout& layout, const fs::path& path) {
  for (const std::string& name : datasets.unread()) {
    if (name == "next_sentence_labels" && layout.has("masked_lm_ids")) {
      log::warn_once("next_sentence_labels is not learnt: the loss is that of the masked words");
    } else if (datasets.may_matter(name)) {
      throw InputError(
          "{}: this task does not read the dataset {}, which may say what to learn; give it a "
          "role, "
          "as in data.columns={{labels: NAME}}, or leave it out with data.columns={{unused: NAME}}",
          path.string(), excerpt(name));
    }
  }
}

}  // namespace

ShardLayout read_hdf5_layout(const fs::path& path, const RowLimits& limits) {
  ShardLayout layout;
  const auto held = hdf5::lock();
  const Handle file = hdf5::open_for_reading(path);
  const std::optional<uint64_t> format = read_attribute(file, format_attribute, path);
  if (format > shard_format) {
    throw InputError("{}: its format is version {}, and this Lockstep reads up to version {}",
                     path.string(), *format, shard_format);
  }
  layout.tokenizer = read_attribute(file, tokenizer_attribute, path);
  layout.checksum = read_attribute(file, checksum_attribute, path);
  Datasets datasets(file, path, layout);
  read_token_datasets(datasets, limits, layout.checksum.has_value());
  if (!layout.has("tokens")) {
    throw InputError(
        "{}: tokens: the dataset is missing; name the one that holds the ids, as in "
        "data.columns={{tokens: NAME}}",
        path.string());
  }
  const int64_t width = layout.find("tokens")->width;
  if (!layout.has("offsets")) {
    layout.bounds = width > 0 ? Bounds::matrix : Bounds::stream;
    layout.stride = width;
  } else if (width > 0) {
    throw InputError("{}: tokens: has 2 dimensions, but with offsets its rows must lie end to end",
                     path.string());
  }

  // Its offsets tell a column from a user's own datasets of the same names.
  const auto has_column = [&](const Column& column) {
    return layout.bounds == Bounds::offsets && datasets.has(names_of(column.name).offsets);
  };
  layout.has_grouped_rows =
      ((format || limits.pairs_rows) && layout.has("offsets") && datasets.has("groups")) ||
      std::ranges::any_of(limits.columns, [&](const Column& column) {
        return !column.row_name.empty() && has_column(column);
      });
  if (layout.has_grouped_rows) datasets.read("groups", "groups");
  check_sizes(layout, path);
  for (const Column& column : limits.columns) {
    if (!has_column(column)) continue;
    const ListNames lists = names_of(column.name);
    for (const std::string& name : {lists.values, lists.offsets, lists.groups})
      datasets.read(name, name);
    check_column(layout, lists, path);
  }
  if (limits.has_task() && !limits.first_edition) refuse_unread(datasets, layout, path);
  return layout;
}

}  // namespace lockstep
