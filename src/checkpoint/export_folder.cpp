#include "checkpoint/export_folder.h"

#include <algorithm>

#include "core/digest.h"
#include "core/log.h"
#include "files/file_names.h"
#include "files/json.h"

namespace lockstep {
namespace {

// Weights are too large to read again at each export.
constexpr uintmax_t most_fingerprinted_bytes = uintmax_t{64} << 20;

std::string fingerprint_of(const fs::path& file) {
  const uintmax_t bytes = fs::file_size(file);
  return bytes > most_fingerprinted_bytes ? fmt::format("{} bytes", bytes) : checksum_of(file);
}

// One step can be trained twice, with other results.
std::string identity_of(const Checkpoint& checkpoint) {
  Digest digest;
  for (const auto& [name, checksum] : checkpoint.manifest().checksums) digest.add(checksum);
  return digest.add(checkpoint.manifest().state.step).hex();
}

// Null if there is none, or if the file is another program's.
Json training_record_in(const fs::path& folder) {
  try {
    Json record = read_json_object(folder / training_file);
    const bool is_ours = member(record, "step").is_number_integer() &&
                         member(record, "checkpoint").is_string() &&
                         member(record, "files").is_object();
    return is_ours ? record : Json();
  } catch (const InputError&) {
    return {};
  }
}

// Where the old export waits until the new one has its name.
fs::path replaced_path_of(const fs::path& folder) {
  return folder.parent_path() / fmt::format(".{}.replaced", folder.filename().string());
}

// Gives a new export the files of an old one that are not ours. They are linked and not moved, so
// that a kill loses none.
class UserFiles {
 public:
  UserFiles(const Checkpoint& checkpoint, fs::path folder)
      : manifest_(checkpoint.manifest()),
        folder_(std::move(folder)),
        old_(is_folder(folder_) ? folder_ : replaced_path_of(folder_)),
        record_(training_record_in(old_)) {}

  void carry_over() {
    if (is_folder(old_)) carry_folder({}, aside_of(folder_));
    if (count_ > 0) log::info("{} keeps {} of your own files", folder_.string(), count_);
  }

 private:
  bool is_ours(const fs::path& name, const fs::path& successor) const {
    if (fs::is_symlink(old_ / name) || !is_file(old_ / name)) return false;
    const Json& listed = member(member(record_, "files"), name.string());
    if (!listed.is_null()) return listed == fingerprint_of(old_ / name);
    if (!record_.is_null() && name == training_file) return true;
    if (!is_file(successor)) return false;
    const bool is_released = record_.is_null() && manifest_.is_first_edition();
    return (is_released && name.extension() == ".safetensors") ||
           checksum_of(old_ / name) == checksum_of(successor);
  }

  void carry_folder(const fs::path& folder, const fs::path& to) {
    if (fs::is_empty(old_ / folder)) return make_folder(to);
    for (const fs::directory_entry& entry : fs::directory_iterator(old_ / folder)) {
      const fs::path name = folder / entry.path().filename();
      fs::path target = to / name.filename();
      const bool is_a_folder = !entry.is_symlink() && entry.is_directory();
      if (!is_a_folder && is_ours(name, target)) continue;
      if (fs::exists(target) && !(is_a_folder && is_folder(target))) {
        target = unused_name(target += fmt::format(".before-step-{}", manifest_.state.step));
        log::warn("{} is not as the last export left it, so it is kept as {}",
                  (folder_ / name).string(), target.filename().string());
      }
      is_a_folder ? carry_folder(name, target) : carry_file(entry, target);
    }
    if (is_folder(to)) sync_to_disk(to);
  }

  void carry_file(const fs::directory_entry& file, const fs::path& to) {
    make_folder(to.parent_path());
    ++count_;
    if (file.is_symlink()) return fs::copy_symlink(file, to);
    std::error_code cannot_link;
    fs::create_hard_link(file, to, cannot_link);
    if (!cannot_link) return;
    copy_file_atomically(file, to);
    fs::permissions(to, file.status().permissions(), cannot_link);
  }

  const Manifest& manifest_;
  fs::path folder_;
  fs::path old_;
  Json record_;
  int64_t count_ = 0;
};

void fill_asides(const Checkpoint& checkpoint, const std::vector<ExportFolder>& folders) {
  try {
    for (const ExportFolder& folder : folders) {
      if (fs::exists(folder.path) && !is_folder(folder.path)) {
        throw InputError("{}: it is in the way of the export; move it", folder.path.string());
      }
      const fs::path aside = begin_folder(folder.path);
      folder.write(aside);
      write_training_file(checkpoint, aside, folder.dtype);
    }
    for (const ExportFolder& folder : folders) UserFiles(checkpoint, folder.path).carry_over();
  } catch (const std::exception&) {
    for (const ExportFolder& folder : folders) discard(aside_of(folder.path));
    throw;
  }
}

}  // namespace

bool replace_exports(const Checkpoint& checkpoint, std::vector<ExportFolder> folders) {
  std::erase_if(folders, [&](const ExportFolder& folder) {
    return is_export_of(checkpoint, folder.path, folder.dtype);
  });
  for (ExportFolder& folder : folders) {
    if (fs::is_symlink(folder.path)) folder.path = fs::weakly_canonical(folder.path);
  }
  fill_asides(checkpoint, folders);
  // Two folders cannot be renamed as one, so all the old ones go before a new one comes.
  for (const ExportFolder& folder : folders) {
    if (!is_folder(folder.path)) continue;
    remove_folder(replaced_path_of(folder.path));
    fs::rename(folder.path, replaced_path_of(folder.path));
  }
  for (const ExportFolder& folder : folders) commit_folder(folder.path);
  for (const ExportFolder& folder : folders) remove_folder(replaced_path_of(folder.path));
  return !folders.empty();
}

void write_training_file(const Checkpoint& checkpoint, const fs::path& folder,
                         const std::string& dtype) {
  Json files = Json::object();
  for (const fs::path& file : fs::recursive_directory_iterator(folder)) {
    if (is_file(file)) files[file.lexically_relative(folder).string()] = fingerprint_of(file);
  }
  const Json record{{"step", checkpoint.manifest().state.step},
                    {"checkpoint", identity_of(checkpoint)},
                    {"dtype", dtype},
                    {"files", files}};
  write_file(folder / training_file, json_text(record, 2) + '\n');
}

bool is_export_of(const Checkpoint& checkpoint, const fs::path& folder, const std::string& dtype) {
  const Json record = training_record_in(folder);
  if (member(record, "checkpoint") != identity_of(checkpoint)) return false;
  if (record.value("dtype", Json("fp32")) != dtype) return false;
  for (const auto& file : record["files"].items()) {
    if (!is_file(folder / file.key())) return false;
  }
  return true;
}

std::optional<int64_t> exported_step(const fs::path& folder) {
  const Json record = training_record_in(folder);
  if (record.is_null()) return {};
  return record["step"].get<int64_t>();
}

}  // namespace lockstep
