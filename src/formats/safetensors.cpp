#include "formats/safetensors.h"

#include <algorithm>
#include <bit>

#include "core/error.h"
#include "files/json.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr int64_t length_bytes = 8;
constexpr uint64_t most_header_bytes = 100'000'000;

int64_t bytes_of(const StoredTensor& entry) { return entry.count * element_bytes(entry.dtype); }

std::vector<int64_t> counts_in(const Json& description, const char* key, const std::string& where) {
  const Json& list = member(description, key);
  std::vector<int64_t> counts;
  for (const Json& item : list) {
    if (item.is_number_unsigned() && item.get<int64_t>() >= 0) counts.push_back(item);
  }
  if (!list.is_array() || counts.size() != list.size()) {
    throw InputError("{}: {} is not a list of whole numbers", where, key);
  }
  return counts;
}

// Its offset still counts from the start of the data.
StoredTensor parse_entry(const Json& description, const std::string& where) {
  const Json& dtype = member(description, "dtype");
  StoredTensor entry{.dtype = dtype.is_string() ? dtype.get<std::string>() : "",
                     .shape = counts_in(description, "shape", where)};
  int64_t bytes = element_bytes(entry.dtype);
  if (bytes == 0) throw InputError("{}: unknown dtype {}", where, excerpt(entry.dtype));
  for (const int64_t size : entry.shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) {
      throw InputError("{}: the shape is too large", where);
    }
  }
  entry.count = bytes / element_bytes(entry.dtype);
  const std::vector<int64_t> range = counts_in(description, "data_offsets", where);
  if (range.size() != 2 || range[1] - range[0] != bytes) {
    throw InputError("{}: data_offsets do not span the {} bytes of its shape", where, bytes);
  }
  entry.offset = range[0];
  return entry;
}

std::string read_header(const InputFile& file) {
  const std::string name = file.path().string();
  if (file.size() < length_bytes) {
    throw InputError("{}: the file is {}", name, file.size() == 0 ? "empty" : "truncated");
  }
  uint64_t length = 0;
  file.read(0, &length, length_bytes);
  if (length > most_header_bytes) {
    if (std::string_view(reinterpret_cast<char*>(&length), 8) == "version ") {
      throw InputError("{}: a Git LFS pointer, not the weights; run git lfs pull", name);
    }
    throw InputError("{}: not a safetensors file, or its header is over the limit of {} MB", name,
                     most_header_bytes / 1'000'000);
  }
  if (length_bytes + static_cast<int64_t>(length) > file.size()) {
    throw InputError("{}: header: the file is truncated", name);
  }
  std::string header(length, '\0');
  file.read(length_bytes, header.data(), std::ssize(header));
  return header;
}

// The tensors must cover the data exactly. That also shows up a repeated name, of which the JSON
// parser keeps only one.
void check_coverage(const StoredTensors& entries, const std::string& name, int64_t data_bytes) {
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> spans;
  for (const auto& [tensor, entry] : entries) {
    spans.emplace_back(entry.offset, bytes_of(entry), tensor);
  }
  std::ranges::sort(spans);
  int64_t covered = 0;
  for (const auto& [offset, bytes, tensor] : spans) {
    if (offset != covered) {
      throw InputError(
          "{}: tensor {}: starts at byte {} of the data, but the one before ends at {}", name,
          excerpt(tensor), offset, covered);
    }
    if (bytes > data_bytes - covered) {
      throw InputError("{}: tensor {}: the file is truncated", name, excerpt(tensor));
    }
    covered += bytes;
  }
  if (covered != data_bytes) {
    throw InputError("{}: {} bytes at the end belong to no tensor", name, data_bytes - covered);
  }
}

Json parse_header(const std::string& header, const fs::path& path) {
  return parse_limited_json(header, path.string() + ": header", 1'000'000);
}

}  // namespace

StoredTensors read_safetensors(const std::shared_ptr<const InputFile>& file) {
  const fs::path& path = file->path();
  const std::string header = read_header(*file);
  const Json json = parse_header(header, path);
  StoredTensors entries;
  for (auto item = json.begin(); item != json.end(); ++item) {
    if (item.key() == "__metadata__") continue;
    entries[item.key()] =
        parse_entry(*item, fmt::format("{}: tensor {}", path.string(), excerpt(item.key())));
  }
  const int64_t data_start = length_bytes + std::ssize(header);
  check_coverage(entries, path.string(), file->size() - data_start);
  for (auto& [name, entry] : entries) {
    entry.file = file;
    entry.offset += data_start;
  }
  return entries;
}

std::string safetensors_note(const InputFile& file, std::string_view key) {
  const Json header = parse_header(read_header(file), file.path());
  const Json& note = member(member(header, "__metadata__"), key);
  return note.is_string() ? note.get<std::string>() : "";
}

SafetensorsWriter::SafetensorsWriter(const fs::path& path, std::span<const Declaration> tensors,
                                     DType dtype, const std::map<std::string, std::string>& notes)
    : path_(path), dtype_(dtype), file_(path) {
  Json json;
  json["__metadata__"]["format"] = "pt";  // transformers insists on it
  for (const auto& [key, note] : notes) json["__metadata__"][key] = note;
  const char* usual = dtype == DType::f32 ? "F32" : dtype == DType::f16 ? "F16" : "BF16";
  for (const auto& [name, shape, own] : tensors) {
    if (json.contains(name)) throw RunError("{}: tensor '{}' is repeated", path.string(), name);
    const std::string type = own.empty() ? usual : own;
    int64_t bytes = element_bytes(type);
    for (const int64_t size : shape) bytes *= size;
    json[name] = {{"dtype", type},
                  {"shape", shape},
                  {"data_offsets", std::vector{bytes_left_, bytes_left_ + bytes}}};
    bytes_left_ += bytes;
  }
  std::string header = json_text(json);
  header.append(-header.size() % 8, ' ');
  const uint64_t length = header.size();
  write(&length, length_bytes);
  write(header.data(), std::ssize(header));
}

void SafetensorsWriter::write(const void* data, int64_t bytes) {
  digest_.add_bytes(data, bytes);
  file_.write(data, bytes);
}

void SafetensorsWriter::append_bytes(const void* data, int64_t bytes) {
  bytes_left_ -= bytes;
  if (bytes_left_ < 0) throw RunError("{}: more values than were declared", path_.string());
  write(data, bytes);
}

void SafetensorsWriter::append(std::span<const float> values) {
  const int64_t count = std::ssize(values), bytes = count * size_of(dtype_);
  if (dtype_ == DType::f32) return append_bytes(values.data(), bytes);
  for (const float value : values) {
    if (dtype_ != DType::f16 || std::abs(value) < 65520 || !std::isfinite(value)) continue;
    throw InputError("export.dtype: the weight {} is too large for fp16; take bf16 or fp32", value);
  }
  std::vector<uint16_t> halves(count);
  narrow(values.data(), halves.data(), dtype_, count);
  append_bytes(halves.data(), bytes);
}

void SafetensorsWriter::commit() {
  if (bytes_left_ != 0)
    throw RunError("{}: {} values are missing", path_.string(), bytes_left_ / size_of(dtype_));
  file_.commit();
}

}  // namespace lockstep
