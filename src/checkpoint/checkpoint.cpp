#include "checkpoint/checkpoint.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "core/box.h"
#include "core/digest.h"
#include "core/progress.h"
#include "core/tensor.h"
#include "files/fence.h"
#include "files/json.h"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossScaler::State, scale, clean_steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RunState, step, updates, scaler, hopeless_steps,
                                                lowest_loss, audited_step, ranks, strategy,
                                                evaluated_step, first_valid_loss, best_metric,
                                                best_step, best_loss, stale_evaluations)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fact, name, value)

void to_json(Json& json, const Manifest::Piece& piece) {
  json = {{"rank", piece.rank}, {"first", piece.first}, {"count", piece.count}};
  if (piece.box) json["box"] = *piece.box;
}

void from_json(const Json& json, Manifest::Piece& piece) {
  piece = {json.at("rank"), json.at("first"), json.at("count")};
  if (json.contains("box")) piece.box = json["box"].get<std::array<int64_t, 3>>();
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest::Entry, name, shape, pieces)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest::Origin, tensor, digest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest::Adaptation, base, base_files, rank, alpha, dropout,
                                   in_by_out, frozen)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, state, definition, parameters, checksums)

namespace {

constexpr size_t most_open_files = 64;

// The manifest ends with a checksum of all the bytes before it, in this and every later version.
// So damage is told from a newer format before any of it is believed.
std::string seal_for(std::string_view text) {
  return fmt::format(",\n \"checksum\": \"{}\"\n}}\n",
                     Digest().add_bytes(text.data(), text.size()).hex());
}

void check_shape(const Manifest::Entry& entry, const fs::path& file) {
  int64_t room = int64_t{1} << 40;  // values, far beyond any real tensor
  for (const int64_t size : entry.shape) {
    if (size < 0 || size > room) {
      throw InputError("{}: {}: the shape [{}] is impossible", file.string(), entry.name,
                       fmt::join(entry.shape, ", "));
    }
    room /= std::max<int64_t>(size, 1);
  }
  const auto is_within = [&](int64_t number) { return number >= 0 && number <= entry.count(); };
  for (const Manifest::Piece& piece : entry.pieces) {
    const auto [start, run, stride] = piece.box.value_or(std::array<int64_t, 3>{0, 1, 1});
    if (is_within(piece.first) && is_within(piece.count) && is_within(start) && run > 0 &&
        run <= stride && is_within(stride - 1))
      continue;
    throw InputError("{}: {}: the piece of rank {} lies outside it", file.string(), entry.name,
                     piece.rank);
  }
}

Manifest read_manifest(const fs::path& file) {
  const std::string text = read_file(file, int64_t{1} << 30);
  const size_t seal_size = seal_for("").size();
  if (text.size() < seal_size ||
      !text.ends_with(seal_for(std::string_view(text).substr(0, text.size() - seal_size)))) {
    throw InputError("{}: its checksum does not match", file.string());
  }
  const Json json = parse_json_object(text, file.string());
  if (const Json version = member(json, "version");
      !version.is_number_integer() || version < 1 || version > checkpoint_version) {
    throw NewerFormat("{}: it has format version {}, and this Lockstep reads up to version {}",
                      file.string(), json_text(member(json, "version")), checkpoint_version);
  }
  try {
    auto manifest = json.get<Manifest>();
    manifest.version = json["version"];
    if (json.contains("lora")) {
      Manifest::Adaptation& lora = manifest.lora.emplace(json["lora"].get<Manifest::Adaptation>());
      lora.quantized = json["lora"].value("quantized", lora.quantized);
    }
    manifest.deck = json.value("deck", "");
    manifest.directory = json.value("directory", "");
    for (const Manifest::Entry& entry : manifest.parameters) check_shape(entry, file);
    for (const auto& [name, checksum] : manifest.checksums) {
      if (!name.starts_with('/') && std::ranges::count(fs::path(name), "..") == 0) continue;
      throw InputError("{}: the file {} is outside the checkpoint", file.string(), name);
    }
    return manifest;
  } catch (const Json::exception& error) {
    throw InputError("{}: {}", file.string(), error.what());
  }
}

}  // namespace

std::string rank_file(int rank) { return fmt::format("rank-{:05}.safetensors", rank); }

int64_t Manifest::Entry::count() const {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
}

const Manifest::Entry* Manifest::find(const std::string& parameter) const {
  const auto entry = std::ranges::find(parameters, parameter, &Entry::name);
  return entry == parameters.end() ? nullptr : &*entry;
}

std::optional<std::string> Manifest::fact(const std::string& name) const {
  const auto found = std::ranges::find(definition, name, &Fact::name);
  if (found == definition.end()) return {};
  return found->value;
}

void Manifest::save(const fs::path& folder) const {
  Json json = *this;
  json["version"] = checkpoint_version;
  json["deck"] = deck;
  json["directory"] = directory;
  if (lora) json["lora"] = *lora;
  if (lora && !lora->quantized.empty()) json["lora"]["quantized"] = lora->quantized;
  std::string text = json_text(json, 1);
  text.erase(text.rfind('\n'));  // the closing brace
  write_file(folder / manifest_file, text + seal_for(text));
}

bool is_checkpoint(const fs::path& folder) {
  return !folder.empty() && is_file(folder / manifest_file) && !has_weights(folder);
}

std::string checksum_of(const fs::path& file) {
  const InputFile input(file);
  std::vector<char> block(size_t{1} << 20);
  Digest digest;
  for (int64_t done = 0; done < input.size(); done += std::ssize(block)) {
    const int64_t bytes = std::min<int64_t>(std::ssize(block), input.size() - done);
    input.read(done, block.data(), bytes);
    digest.add_bytes(block.data(), bytes);
    progress::beat();
  }
  return digest.hex();
}

Checkpoint::Checkpoint(fs::path folder)
    : folder_(std::move(folder)), manifest_(read_manifest(folder_ / manifest_file)) {}

void Checkpoint::verify(int part, int parts) const {
  int number = 0;
  for (const auto& [name, checksum] : manifest_.checksums) {
    if (number++ % parts != part) continue;
    // One read may have been spoilt on its way.
    if (checksum_of(folder_ / name) == checksum || checksum_of(folder_ / name) == checksum)
      continue;
    throw InputError("{}: its checksum does not match", (folder_ / name).string());
  }
}

const WeightsReader& Checkpoint::open(int rank) {
  if (!open_files_.contains(rank) && open_files_.size() == most_open_files) open_files_.clear();
  return open_files_.try_emplace(rank, folder_ / rank_file(rank)).first->second;
}

void Checkpoint::use_base(const fs::path& files) {
  if (!manifest_.lora || manifest_.lora->base.empty()) return;
  if (!fs::exists(files)) {
    throw InputError(
        "{}: its frozen weights were in {}, which has gone; put the model {} back there",
        folder_.string(), files.string(), manifest_.lora->base);
  }
  const WeightsReader& base = base_.emplace(files);
  for (const auto& [name, origin] : manifest_.lora->frozen) {
    if (base.digest(origin.tensor) == origin.digest) continue;
    throw InputError("{}: tensor {} is not the one that the adapters in {} were trained on",
                     base.path().string(), origin.tensor, folder_.string());
  }
}

// As the adapters were trained on them.
void Checkpoint::read_frozen(const std::string& parameter, int64_t first, std::span<float> to) {
  const Manifest::Adaptation& lora = manifest_.lora.value();
  if (!base_) use_base(lora.base_files);
  const std::string& tensor = lora.frozen.at(parameter).tensor;
  if (!lora.quantized.contains(parameter)) return base_.value().read(tensor, first, to);
  base_.value().read_rounded(tensor, first, to);
}

void Checkpoint::read(const std::string& kind, const std::string& parameter, int64_t first,
                      std::span<float> to) {
  const Manifest::Entry* entry = manifest_.find(parameter);
  if (entry != nullptr && entry->pieces.empty() && manifest_.lora) {
    return read_frozen(parameter, first, to);
  }
  const std::string tensor = kind + "/" + parameter;
  int64_t found = 0;
  std::vector<float> runs;
  for (const Manifest::Piece& piece :
       entry != nullptr ? std::span(entry->pieces) : std::span<const Manifest::Piece>()) {
    const auto [start, run, stride] =
        piece.box.value_or(std::array{int64_t{0}, entry->count(), entry->count()});
    const Box box{start, std::max<int64_t>(run, 1), std::max<int64_t>(stride, 1)};
    const int64_t begin = std::max(box.before(first), piece.first);
    const int64_t count =
        std::min(box.before(first + std::ssize(to)), piece.first + piece.count) - begin;
    if (count <= 0) continue;
    found += count;
    const auto place_of = [&](int64_t element) {
      return to.subspan(box.place_of(element) - first);
    };
    if (begin % box.run + count <= box.run) {
      open(piece.rank).read(tensor, begin - piece.first, place_of(begin).first(count));
      continue;
    }
    runs.resize(count);
    open(piece.rank).read(tensor, begin - piece.first, runs);
    box.each_run(begin, begin + count, [&](int64_t element, int64_t length) {
      std::copy_n(runs.begin() + (element - begin), length, place_of(element).begin());
    });
  }
  if (found != std::ssize(to))
    throw InputError("{}: it lacks part of {}", folder_.string(), tensor);
}

void discard(const fs::path& aside) {
  std::error_code ignored;
  if (fence::holds()) fs::remove_all(aside, ignored);
}

}  // namespace lockstep
