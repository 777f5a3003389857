#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "core/log.h"
#include "files/utf8.h"
#include "hub/model_folder.h"
#include "models/config_reader.h"
#include "models/model.h"
#include "models/model_config.h"
#include "report/descriptions.h"
#include "tasks/tasks.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::report {
namespace {

constexpr const char* adapter_file = "adapter_model.safetensors";

// Tensors that differ only in their block's number share a row.
class TensorTable {
 public:
  void add(const std::string& name, const std::vector<int64_t>& shape, const std::string& kind) {
    ++rows_[{any_block(name), fmt::format("[{}] {}", fmt::join(shape, ", "), kind)}];
    ++tensors_;
    values_ += std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
  }

  std::string text() const {
    size_t width = 0;
    for (const auto& [row, count] : rows_) width = std::max(width, row.first.size());
    std::string text = fmt::format("\n\n{} values in {} tensors:", values_, tensors_);
    for (const auto& [row, count] : rows_) {
      text += fmt::format("\n{:>5} x {:<{}}  {}", count, row.first, width, row.second);
    }
    return text;
  }

 private:
  static std::string any_block(const std::string& name) {
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      const size_t end = name.find_first_not_of("0123456789", dot + 1);
      if (end == dot + 1 || end == std::string::npos || name[end] != '.') continue;
      return on_one_line(name.substr(0, dot) + ".*" + name.substr(end));
    }
    return on_one_line(name);
  }

  std::map<std::pair<std::string, std::string>, int64_t> rows_;
  int64_t tensors_ = 0;
  int64_t values_ = 0;
};

std::string config_line(const fs::path& folder) {
  ModelConfig config = ModelConfig::load(folder);
  try {
    ConfigReader reader(config, std::nullopt, HeadKind::words);
    const ModelSizes sizes = make_model(reader)->sizes();
    return fmt::format("\nModel: {}, of width {}, with a vocabulary of {} and rows of {} tokens",
                       on_one_line(config.text("model_type")), sizes.width, sizes.vocabulary,
                       sizes.usual_length);
  } catch (const InputError& error) {
    return fmt::format("\nModel: Lockstep cannot train it as it is: {}", error.what());
  }
}

std::string tokenizer_line(const fs::path& folder) {
  if (!has_tokenizer(folder)) return "\nTokenizer: none";
  try {
    const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(folder);
    return fmt::format("\nTokenizer: {} tokens{}", tokenizer->vocabulary_size(),
                       tokenizer->chat_template().empty() ? "" : ", with a chat template");
  } catch (const InputError& error) {
    return fmt::format("\nTokenizer: Lockstep cannot run it: {}", error.what());
  }
}

std::string progress_lines(const RunState& state) {
  std::string text = fmt::format("\nStep {}, after {} updates and {} skipped steps", state.step,
                                 state.updates, state.step - state.updates);
  if (state.best_step < 0) return text;
  return text + fmt::format("\nBest validation loss: {:.4f}, at step {}", state.best_loss,
                            state.best_step);
}

// Without the keys that are at their defaults.
std::string definition_lines(const Manifest& manifest) {
  std::set<std::pair<std::string, std::string>> defaults;
  for (const Setting& setting : settings_of(Deck{.tasks = task_sections()}))
    defaults.emplace(setting.key, setting.fallback);
  std::string text = "\n\nA resume must keep:";
  for (const Fact& fact : manifest.definition) {
    if (defaults.contains({fact.name, fact.value})) continue;
    text += "\n  " + on_one_line(fact.name + ": " + fact.value);
  }
  return text;
}

}  // namespace

std::string describe_checkpoint(const Checkpoint& checkpoint) {
  const Manifest& manifest = checkpoint.manifest();
  TensorTable table;
  std::set<int> ranks;
  for (const Manifest::Entry& entry : manifest.parameters) {
    const bool is_frozen = manifest.lora && manifest.lora->frozen.contains(entry.name);
    table.add(entry.name, entry.shape, is_frozen ? "frozen" : "F32");
    for (const Manifest::Piece& piece : entry.pieces) ranks.insert(piece.rank);
  }
  std::string text =
      fmt::format("{}: a checkpoint of format {}, in {} part{}", checkpoint.folder().string(),
                  manifest.version, ranks.size(), ranks.size() == 1 ? "" : "s");
  text += progress_lines(manifest.state) + config_line(checkpoint.folder()) +
          tokenizer_line(checkpoint.folder());
  if (const auto& lora = manifest.lora) {
    text += fmt::format("\nLoRA: rank {} and alpha {}, on {}", lora->rank, lora->alpha,
                        lora->base.empty() ? "a new model" : on_one_line(lora->base));
  }
  return text + definition_lines(manifest) + table.text();
}

bool is_model_folder(const fs::path& folder) {
  return is_file(folder / "config.json") || is_file(folder / adapter_file);
}

std::string describe_model(const fs::path& path) {
  const bool is_adapter = is_file(path / adapter_file);
  const WeightsReader weights(is_adapter ? path / adapter_file : path);
  TensorTable table;
  int64_t bytes = 0;
  for (const auto& [name, tensor] : weights.entries()) {
    table.add(name, tensor.shape, tensor.dtype);
    bytes += tensor.count * element_bytes(tensor.dtype);
  }
  const bool is_model = is_folder(path) && !is_adapter;
  return fmt::format("{}: {}, with {} of weights", path.string(),
                     is_model     ? "a model folder"
                     : is_adapter ? "a LoRA adapter"
                                  : "a file",
                     log::human_bytes(bytes)) +
         (is_model ? config_line(path) + tokenizer_line(path) : "") + table.text();
}

}  // namespace lockstep::report
