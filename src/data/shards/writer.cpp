#include "data/shards/writer.h"

#include <algorithm>
#include <numeric>

#include "core/digest.h"
#include "core/error.h"
#include "core/random.h"
#include "data/shards/hdf5.h"

namespace lockstep {
namespace {

using hdf5::Handle;

bool write_attribute(hid_t file, const char* name, uint64_t value) {
  const Handle space(H5Screate(H5S_SCALAR));
  const Handle attribute(H5Acreate2(file, name, H5T_STD_U64LE, space, H5P_DEFAULT, H5P_DEFAULT));
  return H5Awrite(attribute, H5T_NATIVE_UINT64, &value) >= 0;
}

bool write_column(hid_t file, Column column, hid_t stored_type, hid_t given_type,
                  const void* values, hsize_t count) {
  const Handle space(H5Screate_simple(1, &count, nullptr));
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_obj_track_times(creation, false);  // equal rows give equal files
  const Handle dataset(
      H5Dcreate2(file, name_of(column), stored_type, space, H5P_DEFAULT, creation, H5P_DEFAULT));
  return H5Dwrite(dataset, given_type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) >= 0;
}

// In the narrowest type that holds them.
bool write_values(hid_t file, Column column, const std::vector<int32_t>& values) {
  uint32_t bits = 0;
  for (const int32_t value : values) bits |= static_cast<uint32_t>(value);
  const hid_t type = bits <= UINT8_MAX    ? H5T_STD_U8LE
                     : bits <= UINT16_MAX ? H5T_STD_U16LE
                                          : H5T_STD_I32LE;
  return write_column(file, column, type, H5T_NATIVE_INT32, values.data(), values.size());
}

bool write_positions(hid_t file, Column column, const std::vector<int64_t>& positions) {
  return write_column(file, column, H5T_STD_I64LE, H5T_NATIVE_INT64, positions.data(),
                      positions.size());
}

void add_ids(Digest& digest, const std::vector<int32_t>& ids) {
  digest.add(ids.size()).add_bytes(ids.data(), ids.size() * sizeof(int32_t));
}

}  // namespace

uint64_t hash_of(const Example& example) {
  Digest digest;
  for (const auto* ids : {&example.tokens, &example.labels, &example.type_ids})
    add_ids(digest, *ids);
  // Format 1 ends here, and its checksums must hold.
  if (!example.passages.empty()) add_ids(digest, example.passages);
  for (const std::vector<int32_t>& target : example.targets) add_ids(digest.add("target"), target);
  for (const std::string& text : example.sentences) digest.add("sentence").add(text);
  for (const std::string& text : example.references) digest.add("reference").add(text);
  return digest.value();
}

uint64_t hash_at(uint64_t example_hash, int64_t index) { return draw(example_hash, index); }

template <class Items>
void ShardWriter::Lists::add(const Items& items) {
  for (const auto& item : items) {
    if constexpr (sizeof(item[0]) == 1) {
      for (const char byte : item) values.push_back(static_cast<uint8_t>(byte));
    } else {
      values.insert(values.end(), item.begin(), item.end());
    }
    offsets.push_back(std::ssize(values));
  }
  groups.push_back(std::ssize(offsets) - 1);
}

bool ShardWriter::Lists::has_one_each() const {
  return std::ranges::adjacent_find(groups, [](int64_t a, int64_t b) { return b != a + 1; }) ==
         groups.end();
}

bool ShardWriter::Lists::write(hid_t file, const ListColumns& columns, bool with_groups) const {
  return write_values(file, columns.values, values) &&
         write_positions(file, columns.offsets, offsets) &&
         (!with_groups || write_positions(file, columns.groups, groups));
}

void ShardWriter::add(const Example& example) {
  checksum_ += hash_at(hash_of(example), examples());
  std::vector<std::span<const int32_t>> rows;
  std::span<const int32_t> rest = example.tokens;
  if (has_passages_) {
    if (std::reduce(example.passages.begin(), example.passages.end(), int64_t{0}) !=
        std::ssize(rest)) {
      throw RunError("an example's passages do not add up to its {} tokens", rest.size());
    }
    for (const int32_t length : example.passages) {
      rows.push_back(rest.first(length));
      rest = rest.subspan(length);
    }
  } else {
    rows.push_back(rest);
  }
  rows_.add(rows);
  targets_.add(example.targets);
  sentences_.add(example.sentences);
  references_.add(example.references);
  labels_.insert(labels_.end(), example.labels.begin(), example.labels.end());
  type_ids_.insert(type_ids_.end(), example.type_ids.begin(), example.type_ids.end());
  for (const std::vector<int32_t>* column : {&labels_, &type_ids_}) {
    if (!column->empty() && column->size() != rows_.values.size()) {
      throw RunError(
          "labels and type ids must be as long as the tokens, in all examples or in none");
    }
  }
}

int64_t ShardWriter::values() const {
  size_t count = labels_.size() + type_ids_.size();
  for (const Lists* lists : {&rows_, &targets_, &sentences_, &references_}) {
    count += lists->values.size() + lists->offsets.size() + lists->groups.size();
  }
  return static_cast<int64_t>(count);
}

// HDF5 never syncs, and copes badly with a full disk. So it builds the file in memory, and
// AtomicFile writes that out.
void ShardWriter::flush(const fs::path& path) {
  const auto held = hdf5::lock();
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_fapl_core(access, size_t{1} << 20, false);
  const Handle creation(H5Pcreate(H5P_FILE_CREATE));
  H5Pset_obj_track_times(creation, false);  // HDF5 2 would date the root group
  const Handle file(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, creation, access));
  bool built = rows_.write(file, row_columns, has_passages_) &&
               (labels_.empty() || write_values(file, Column::labels, labels_)) &&
               (type_ids_.empty() || write_values(file, Column::type_ids, type_ids_));
  uint64_t format = 1;  // as long as it will do, for the sake of older readers
  const auto write_lists = [&](const Lists& lists, const ListColumns& columns, bool wanted) {
    if (!wanted) return;
    built = built && lists.write(file, columns, !lists.has_one_each());
    format = shard_format;
  };
  write_lists(targets_, target_columns, has_passages_);
  write_lists(sentences_, sentence_columns, sentences_.has_items());
  write_lists(references_, reference_columns, references_.has_items());
  built = built && write_attribute(file, format_attribute, format) &&
          write_attribute(file, tokenizer_attribute, tokenizer_) &&
          write_attribute(file, checksum_attribute, checksum_) &&
          H5Fflush(file, H5F_SCOPE_LOCAL) >= 0;
  std::string image(built ? std::max<ssize_t>(0, H5Fget_file_image(file, nullptr, 0)) : 0, '\0');
  if (image.empty() || H5Fget_file_image(file, image.data(), image.size()) < 0) {
    throw RunError("{}: cannot build the shard: {}", path.string(), hdf5::last_error());
  }
  write_file(path, image);
  *this = ShardWriter(tokenizer_, has_passages_);
}

}  // namespace lockstep
