#include "formats/weights.h"

#include <algorithm>
#include <set>

#include "core/digest.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/nf4.h"
#include "core/progress.h"
#include "core/strings.h"
#include "files/json.h"
#include "files/utf8.h"
#include "formats/bitsandbytes.h"
#include "formats/safetensors.h"
#include "formats/torch_file.h"

namespace lockstep {
namespace {

StoredTensors read_tensors(const fs::path& path) {
  const auto file = std::make_shared<const InputFile>(path);
  return is_torch_file(*file) ? read_torch_file(file) : read_safetensors(file);
}

StoredTensors read_indexed_tensors(const fs::path& index) {
  std::map<std::string, StoredTensors> shards;
  StoredTensors tensors;
  for (const auto& [tensor, file] : read_weight_map(index)) {
    const auto [shard, is_new] = shards.try_emplace(file);
    if (is_new) shard->second = read_tensors(index.parent_path() / file);
    const auto found = shard->second.find(tensor);
    if (found == shard->second.end()) {
      throw InputError("{}: tensor {}: it is not in {}", index.string(), excerpt(tensor), file);
    }
    tensors.insert(*found);
  }
  return tensors;
}

fs::path weights_in(const fs::path& folder) {
  for (const char* file : weights_files) {
    if (is_file(folder / file)) return folder / file;
  }
  const std::optional<fs::path> other = find_any_weights(folder);
  throw InputError(
      "{}: has neither model.safetensors nor pytorch_model.bin, nor an index of either{}; only "
      "files of safetensors and torch.save are read, and model.from can name one",
      folder.string(), other ? ", but it has " + excerpt(other->native()) : "");
}

bool looks_like_weights(const fs::path& file) {
  static const std::set<std::string> endings{
      "bin",  "ckpt", "distcp",      "ggml", "gguf",   "keras", "mlmodel",  "msgpack",
      "nemo", "npy",  "npz",         "onnx", "ot",     "pb",    "pdparams", "pkl",
      "pt",   "pth",  "safetensors", "tar",  "tflite", "zip"};
  const std::vector<std::string> parts = split_at(file.filename().native(), ".");
  // Shards end in .h5 too.
  if (parts.back() == "h5") return file.filename().native().find("model") != std::string::npos;
  return std::any_of(parts.begin() + 1, parts.end(),
                     [](const std::string& part) { return endings.contains(part); });
}

StoredTensors without_prefix(StoredTensors tensors, std::string_view prefix) {
  const auto has_it = [&](const auto& entry) { return entry.first.starts_with(prefix); };
  if (!std::ranges::all_of(tensors, has_it)) return tensors;
  StoredTensors renamed;
  for (auto& [name, tensor] : tensors) renamed[name.substr(prefix.size())] = std::move(tensor);
  return renamed;
}

// NAME.experts.gate_up_proj [experts, 2 * inner, width] and NAME.experts.down_proj become each
// one's gate_proj, up_proj and down_proj.
void unstack_experts(StoredTensors& tensors) {
  constexpr int64_t most_matrices = 1'000'000;
  StoredTensors apart;
  std::erase_if(tensors, [&](const auto& entry) {
    const auto& [name, stack] = entry;
    const bool is_fused = name.ends_with(".experts.gate_up_proj");
    if (!is_fused && !name.ends_with(".experts.down_proj")) return false;
    const std::vector modules =
        is_fused ? std::vector{"gate_proj", "up_proj"} : std::vector{"down_proj"};
    const int64_t parts = std::ssize(modules);
    if (stack.shape.size() != 3 || stack.count == 0 || stack.shape[1] % parts != 0 ||
        !stack.strides.empty() || stack.packing ||
        stack.shape[0] > most_matrices - std::ssize(apart)) {
      return false;
    }
    StoredTensor one = stack;
    one.shape = {stack.shape[1] / parts, stack.shape[2]};
    one.count = one.shape[0] * one.shape[1];
    for (int64_t i = 0; i < stack.shape[0] * parts;
         ++i, one.offset += one.count * element_bytes(one.dtype)) {
      apart[fmt::format("{}.{}.{}.weight", name.substr(0, name.rfind('.')), i / parts,
                        modules[i % parts])] = one;
    }
    return true;
  });
  tensors.merge(apart);
  if (apart.empty()) return;
  throw InputError("{}: tensor {}: it is there both by itself and in a stack",
                   apart.begin()->second.file->path().string(), excerpt(apart.begin()->first));
}

// Elements that follow each other in the file, from the tensor's first one on.
void read_run(const StoredTensor& tensor, int64_t first, std::span<float> to) {
  const int64_t count = std::ssize(to);
  if (tensor.dtype == "F32")
    return tensor.file->read(tensor.offset + 4 * first, to.data(), 4 * count);
  std::array<uint16_t, 16384> halves;
  for (int64_t done = 0; done < count; done += std::ssize(halves)) {
    const int64_t part = std::min(std::ssize(halves), count - done);
    tensor.file->read(tensor.offset + 2 * (first + done), halves.data(), 2 * part);
    widen(halves.data(), tensor.dtype == "F16" ? DType::f16 : DType::bf16, &to[done], part);
  }
}

int64_t place_of(const StoredTensor& tensor, int64_t element) {
  int64_t place = 0;
  for (size_t axis = tensor.shape.size(); axis-- > 0; element /= tensor.shape[axis]) {
    place += element % tensor.shape[axis] * tensor.strides[axis];
  }
  return place;
}

}  // namespace

std::map<std::string, std::string> read_weight_map(const fs::path& index) {
  const Json json =
      parse_limited_json(read_file(index, int64_t{64} << 20), index.string(), 1'000'000);
  const Json& map = member(json, "weight_map");
  if (!map.is_object()) throw InputError("{}: weight_map is missing", index.string());
  const auto is_odd = [](unsigned char byte) { return byte == '/' || byte < ' '; };
  std::map<std::string, std::string> files;
  for (auto item = map.begin(); item != map.end(); ++item) {
    const std::string file = item->is_string() ? item->get<std::string>() : "";
    if (!(file.ends_with(".safetensors") || file.ends_with(".bin")) ||
        std::ranges::any_of(file, is_odd)) {
      throw InputError(
          "{}: tensor {}: expected the name of a .safetensors or .bin file beside the index",
          index.string(), excerpt(item.key()));
    }
    files[item.key()] = file;
  }
  return files;
}

bool has_weights(const fs::path& folder) {
  return std::ranges::any_of(weights_files,
                             [&](const char* file) { return is_file(folder / file); });
}

std::optional<fs::path> find_any_weights(const fs::path& folder) {
  std::set<fs::path> found;
  std::error_code unreadable;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied,
                                         unreadable);
  for (; !unreadable && entry != fs::end(entry); entry.increment(unreadable)) {
    if (looks_like_weights(entry->path())) found.insert(entry->path().lexically_relative(folder));
    if (entry.depth() > 0) entry.disable_recursion_pending();
  }
  if (unreadable) throw InputError("{}: {}", folder.string(), unreadable.message());
  return found.empty() ? std::nullopt : std::optional(*found.begin());
}

WeightsReader::WeightsReader(fs::path path) : path_(std::move(path)) {
  const fs::path file = is_folder(path_) ? weights_in(path_) : path_;
  entries_ = is_index(file.native()) ? read_indexed_tensors(file) : read_tensors(file);
  for (const char* prefix : {"module.", "_orig_mod.", "module."}) {
    entries_ = without_prefix(std::move(entries_), prefix);
  }
  fold_quantized(entries_);
  unstack_experts(entries_);
}

const StoredTensor& WeightsReader::at(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) throw InputError("{}: tensor '{}' is missing", path_.string(), name);
  return found->second;
}

void WeightsReader::read(std::string_view name, int64_t first, std::span<float> to) const {
  const StoredTensor& tensor = at(name);
  if (first < 0 || std::ssize(to) > tensor.count - first) {
    throw InputError("{}: tensor {}: has {} values, but {} are wanted from {} on",
                     tensor.file->path().string(), excerpt(name), tensor.count, to.size(), first);
  }
  if (tensor.packing) return read_quantized(tensor, first, to);
  if (tensor.dtype != "F32" && tensor.dtype != "F16" && tensor.dtype != "BF16") {
    throw InputError("{}: tensor {}: its type is {}; expected F32, F16 or BF16",
                     tensor.file->path().string(), excerpt(name), excerpt(tensor.dtype));
  }
  tensor.strides.empty() ? read_run(tensor, first, to) : gather(tensor, first, to);
}

void WeightsReader::gather(const StoredTensor& tensor, int64_t first, std::span<float> to) const {
  auto& [mutex, held, values] = *held_;
  const std::scoped_lock lock(mutex);
  if (held != &tensor) {
    held = nullptr;
    values = std::vector<float>(place_of(tensor, tensor.count - 1) + 1);
    read_run(tensor, 0, values);
    held = &tensor;
  }
  const int64_t width = tensor.shape.back();
  for (int64_t done = 0; done < std::ssize(to);) {
    int64_t at = place_of(tensor, first + done);
    const int64_t row_end = std::min(std::ssize(to), done + width - (first + done) % width);
    for (; done < row_end; ++done, at += tensor.strides.back()) to[done] = values[at];
  }
}

void WeightsReader::read_rounded(std::string_view name, int64_t first, std::span<float> to) const {
  if (at(name).count % nf4::block != 0) {
    throw InputError("{}: tensor {}: its {} values are not whole blocks of {}, which NF4 needs",
                     path_.string(), excerpt(name), at(name).count, nf4::block);
  }
  const int64_t before = first % nf4::block;
  std::vector<float> blocks(round_up(before + std::ssize(to), nf4::block));
  read(name, first - before, blocks);
  nf4::round(blocks);
  std::copy_n(blocks.begin() + before, to.size(), to.begin());
}

uint64_t WeightsReader::sample(std::string_view name) const {
  const int64_t count = at(name).count;
  std::vector<float> values(std::min<int64_t>(count, 1024));
  Digest digest;
  for (const int64_t first : {int64_t{0}, count - std::ssize(values)}) {
    read(name, first, values);
    digest.add_bytes(values.data(), std::span(values).size_bytes());
  }
  return digest.value();
}

bool WeightsReader::are_equal(std::string_view one, std::string_view other) const {
  const auto place = [&](std::string_view name) {
    const StoredTensor& tensor = at(name);
    return std::tie(tensor.file, tensor.offset, tensor.strides, tensor.dtype);
  };
  if (at(one).shape != at(other).shape) return false;
  return place(one) == place(other) || digest(one) == digest(other);
}

uint64_t WeightsReader::digest(std::string_view name) const {
  const int64_t count = at(name).count;
  std::vector<float> buffer(std::min<int64_t>(count, 1 << 18));
  Digest digest;
  for (int64_t first = 0; first < count; first += std::ssize(buffer)) {
    const std::span values = std::span(buffer).first(std::min(std::ssize(buffer), count - first));
    read(name, first, values);
    digest.add_bytes(values.data(), values.size_bytes());
    progress::beat();
  }
  return digest.value();
}

}  // namespace lockstep
