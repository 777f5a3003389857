#include "checkpoint/adapter.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "checkpoint/low_rank.h"
#include "core/progress.h"
#include "core/strings.h"
#include "files/utf8.h"
#include "formats/safetensors.h"

namespace lockstep {
namespace {

constexpr int64_t largest_rank = 4096;
constexpr size_t longest_tensor_name = 256;

fs::path required_weights_in(const fs::path& folder) {
  if (const std::optional<fs::path> file = Adapter::weights_in(folder)) return *file;
  throw InputError("{}: it has {}, but neither adapter_model.safetensors nor adapter_model.bin",
                   folder.string(), adapter_config_file);
}

// An embedding's product is [width, tokens].
bool is_transposed(const Adapter::Change& change, bool in_by_out) {
  return in_by_out || change.a.ends_with("lora_embedding_A");
}

}  // namespace

std::optional<fs::path> Adapter::weights_in(const fs::path& folder) {
  for (const char* name : {"adapter_model.safetensors", "adapter_model.bin"}) {
    if (is_file(folder / name)) return folder / name;
  }
  return {};
}

Adapter::Adapter(const fs::path& folder, bool has_multimodal_base)
    : config_(folder), file_(required_weights_in(folder)) {
  if (file_.entries().empty()) throw InputError("{}: it holds no tensor", file_.path().string());
  sort_tensors();
  pair_factors();
  if (has_multimodal_base) name_as_multimodal();
  if (file_.path().extension() != ".safetensors") return;
  const std::string names = safetensors_note(*file_.entries().begin()->second.file, rounded_note);
  for (std::string& name : trimmed_parts(names, " ", " ")) rounded_.insert(std::move(name));
}

void Adapter::sort_tensors() {
  constexpr std::string_view prefix = "base_model.model.";
  constexpr std::array<std::pair<std::string_view, std::string Change::*>, 7> parts{
      {{".lora_A.weight", &Change::a},
       {".lora_B.weight", &Change::b},
       {".lora_embedding_A", &Change::a},
       {".lora_embedding_B", &Change::b},
       {".lora_magnitude_vector", &Change::magnitude},
       {".lora_magnitude_vector.weight", &Change::magnitude},
       {".trainable_tokens_delta", &Change::rows}}};
  for (const auto& entry : file_.entries()) {
    const std::string& tensor = entry.first;
    if (tensor.size() > longest_tensor_name) {
      throw InputError("{}: tensor {}: the name is over the limit of {} bytes",
                       file_.path().string(), excerpt(tensor), longest_tensor_name);
    }
    if (entry.second.count > 0 && entry.second.count > entry.second.file->size()) {
      throw InputError("{}: tensor {}: it has more values than the file has bytes",
                       file_.path().string(), excerpt(tensor));
    }
    std::string name = tensor.substr(tensor.starts_with(prefix) ? prefix.size() : 0);
    name = replaced(replaced(name, ".base_layer.", "."), ".token_adapter.", ".");
    const auto* part =
        std::ranges::find_if(parts, [&](const auto& one) { return name.ends_with(one.first); });
    if (part != parts.end()) name = name.substr(0, name.size() - part->first.size()) + ".weight";
    Change& change = changes_[name];
    change.module = name.substr(0, name.rfind('.'));
    change.*(part == parts.end() ? &Change::whole : part->second) = tensor;
  }
}

void Adapter::pair_factors() {
  std::vector<std::string> modules;
  std::vector<int64_t> ranks;
  for (const auto& [name, change] : changes_) {
    if (change.a.empty() && change.b.empty() && change.magnitude.empty()) continue;
    const std::string where =
        fmt::format("{}: {}", file_.path().string(), on_one_line(change.module));
    if (change.a.empty() || change.b.empty()) throw InputError("{}: a factor is missing", where);
    if (change.magnitude.empty() == config_.uses_dora()) {
      throw InputError("{}: its tensors contradict {}", where, config_.where("use_dora"));
    }
    const std::vector<int64_t>& shape = file_.at(change.a).shape;
    if (shape.size() != 2 || shape[0] < 1 || shape[0] > largest_rank) {
      throw InputError("{}: lora_A has the shape [{}]; expected a matrix of 1 to {} rows", where,
                       fmt::join(shape, ", "), largest_rank);
    }
    modules.push_back(change.module);
    ranks.push_back(shape[0]);
  }
  const std::vector<double> scales = config_.scales(modules, ranks);
  for (size_t i = 0; i < modules.size(); ++i) changes_.at(modules[i] + ".weight").scale = scales[i];
}

// It may have been trained on the language model alone, or under transformers 4's names.
// Lockstep's own may have each tensor under two.
void Adapter::name_as_multimodal() {
  const auto own_name = [](const std::string& name) {
    if (name.starts_with("language_model.lm_head.")) return name.substr(name.find('.') + 1);
    if (name.starts_with(language_model_prefix) || is_carried(name)) return name;
    for (const std::string_view prefix : {"language_model.model.", "model."}) {
      if (name.starts_with(prefix))
        return std::string(language_model_prefix) + name.substr(prefix.size());
    }
    return name;
  };
  const auto are_equal = [&](const Change& one, const Change& other) {
    constexpr std::array parts{&Change::whole, &Change::a, &Change::b, &Change::magnitude,
                               &Change::rows};
    return std::ranges::all_of(parts, [&](std::string Change::*part) {
      const bool has_both = !(one.*part).empty() && !(other.*part).empty();
      return has_both ? file_.are_equal(one.*part, other.*part) : one.*part == other.*part;
    });
  };
  for (const auto& [name, change] : std::exchange(changes_, {})) {
    const auto [other, is_new] = changes_.try_emplace(own_name(name), change);
    if (is_new || are_equal(other->second, change)) continue;
    throw InputError("{}: it changes {} in two ways, under two names", file_.path().string(),
                     on_one_line(other->first));
  }
}

const Adapter::Change* Adapter::find(const std::vector<std::string>& names) const {
  for (const std::string& name : names) {
    if (changes_.contains(name)) return &changes_.at(name);
  }
  return nullptr;
}

// A model without a head has no prefix.
const Adapter::Change* Adapter::of_module(const std::string& module) const {
  return find({module + ".weight", module.substr(module.find('.') + 1) + ".weight"});
}

std::optional<int64_t> Adapter::vocabulary(const WordTables& tables) const {
  for (const std::string& module : tables.sharers()) {
    const Change* change = of_module(module);
    if (change == nullptr || change->whole.empty()) continue;
    if (const auto& shape = file_.at(change->whole).shape; shape.size() == 2) return shape[0];
  }
  return {};
}

bool Adapter::unties(const WordTables& tables) const {
  std::vector<const Change*> sharers;
  for (const std::string& module : tables.sharers()) sharers.push_back(of_module(module));
  const Change* first = sharers.front();
  const auto rows_of = [&](const Change* change) {
    const bool has_rows = change != nullptr && !change->rows.empty();
    return has_rows ? config_.trained_rows(change->module) : std::vector<int32_t>{};
  };
  // PEFT gives the embedding's trained rows to all, and loads a tensor in place unless it copies.
  const auto goes_alone = [&](const Change* change) {
    return change != nullptr && (!change->a.empty() || config_.copies(change->module) ||
                                 (!change->rows.empty() && rows_of(change) != rows_of(first)));
  };
  const auto is_like_first = [&](const Change* change) {
    if (first == nullptr || change == nullptr) return false;
    return config_.keeps_ties() ||
           (change->a.empty() && !change->whole.empty() && !first->whole.empty() &&
            file_.are_equal(first->whole, change->whole));
  };
  const auto alone = std::ranges::find_if(sharers, goes_alone);
  if (sharers.size() == 1 || alone == sharers.end() ||
      std::ranges::all_of(sharers, is_like_first)) {
    return false;
  }
  if (tables.can_untie && (rows_of(first).empty() || !rows_of(sharers.back()).empty())) return true;
  throw InputError(
      "{}: it changes {} apart from the modules that are tied to it, which is not implemented",
      file_.path().string(), on_one_line((*alone)->module));
}

void Adapter::check_shapes(const Change& change, const std::vector<int64_t>& shape,
                           bool in_by_out) const {
  const auto require = [&](const std::string& tensor, const std::vector<int64_t>& wanted) {
    if (tensor.empty() || (shape.size() == 2 && file_.at(tensor).shape == wanted)) return;
    throw InputError("{}: tensor {} has the shape [{}], which does not fit the model's [{}]",
                     file_.path().string(), on_one_line(tensor),
                     fmt::join(file_.at(tensor).shape, ", "), fmt::join(shape, ", "));
  };
  const bool transposed = is_transposed(change, in_by_out);
  const int64_t in = transposed ? shape.front() : shape.back();
  const int64_t out = transposed ? shape.back() : shape.front();
  const int64_t rank = change.a.empty() ? 0 : file_.at(change.a).shape.front();
  require(change.a, {rank, in});
  require(change.b, {out, rank});
  require(change.magnitude, {out});
  if (change.rows.empty()) return;
  const std::vector<int32_t> rows = config_.trained_rows(change.module);
  if (std::ssize(rows) > shape[0] ||
      std::ranges::any_of(rows, [&](int32_t row) { return row < 0 || row >= shape[0]; })) {
    throw InputError("{}: it does not fit the vocabulary of {}",
                     config_.where("trainable_token_indices"), shape[0]);
  }
  require(change.rows, {std::ssize(rows), shape.back()});
}

std::vector<float> Adapter::values(const std::string& tensor) const {
  std::vector<float> all(file_.at(tensor).count);
  file_.read(tensor, 0, all);
  return all;
}

Elements Adapter::merged(const Change& change, Elements start, const std::vector<int64_t>& shape,
                         bool in_by_out) const {
  const int64_t cols = shape.back();
  const bool transposed = is_transposed(change, in_by_out);
  Elements weight = std::move(start);
  if (!change.a.empty()) {
    weight = [weight, product = LowRank(values(change.a), values(change.b),
                                        file_.at(change.a).shape.front(), change.scale,
                                        transposed)](int64_t first, std::span<float> to) {
      weight(first, to);
      product.add(first, to);
    };
  }
  if (!change.magnitude.empty())
    weight = with_magnitudes(change, weight, shape[0], cols, transposed);
  if (change.rows.empty()) return weight;
  return [weight, cols, ids = config_.trained_rows(change.module), rows = values(change.rows)](
             int64_t first, std::span<float> to) {
    weight(first, to);
    for (int64_t i = 0; i < std::ssize(ids); ++i) {
      const int64_t start = ids[i] * cols - first;
      const int64_t end = std::min(start + cols, std::ssize(to));
      for (int64_t at = std::max<int64_t>(start, 0); at < end; ++at)
        to[at] = rows[i * cols + at - start];
    }
  };
}

// DoRA (Liu et al., 2024) gives each output's weights a length of their own.
Elements Adapter::with_magnitudes(const Change& change, Elements direction, int64_t rows,
                                  int64_t cols, bool transposed) const {
  const auto output_of = [=](int64_t element) {
    return transposed ? element % cols : element / cols;
  };
  std::vector<float> factors = values(change.magnitude), row(cols);
  std::vector<double> squares(factors.size());
  for (int64_t i = 0; i < rows; ++i) {
    direction(i * cols, row);
    for (int64_t j = 0; j < cols; ++j) squares[output_of(i * cols + j)] += double{row[j]} * row[j];
    progress::beat();
  }
  for (size_t i = 0; i < factors.size(); ++i)
    factors[i] /= static_cast<float>(std::sqrt(squares[i]));
  return [=, direction = std::move(direction)](int64_t first, std::span<float> to) {
    direction(first, to);
    for (int64_t i = 0; i < std::ssize(to); ++i) to[i] *= factors[output_of(first + i)];
  };
}

}  // namespace lockstep
