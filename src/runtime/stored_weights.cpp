#include "runtime/stored_weights.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/log.h"
#include "files/utf8.h"
#include "runtime/token_rows.h"

namespace lockstep {
namespace {

std::string some_of(const std::vector<std::string>& names) {
  const auto shown = [](const std::string& name) {
    return name.size() > 200 ? excerpt(name) : on_one_line(name);
  };
  if (names.size() == 1) return shown(names[0]);
  if (names.size() == 2) return shown(names[0]) + " and " + shown(names[1]);
  return fmt::format("{} and {} more tensors", shown(names[0]), names.size() - 1);
}

// Those of transformers' classes for classifying and answering, and TRL's value head.
bool is_another_tasks_head(std::string_view tensor) {
  constexpr std::array heads{
      "answer_class.",     "classification_head.",  "classifier.", "end_logits.",
      "logits_proj.",      "multiple_choice_head.", "qa_outputs.", "score.",
      "sequence_summary.", "start_logits.",         "v_head."};
  return std::ranges::any_of(heads, [&](const char* head) { return tensor.starts_with(head); });
}

std::string without_digits(std::string name) {
  std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
  return name;
}

}  // namespace

void StoredWeights::match(const Plan& plan) {
  const std::vector<Parameter>& parameters = plan.graph.parameters();
  const bool trains = plan.request.mode == Mode::training;
  if (plan.request.lora) lora_scale_ = plan.request.lora.scale();
  for (const Parameter& parameter : parameters) {
    if (parameter.is_adapter()) continued_[parameter.module] = nullptr;
  }
  std::vector<std::string> fresh;
  for (const Parameter& parameter : parameters) {
    if (parameter.is_adapter()) continue;
    if (lacks_head(parameter)) {
      fresh.push_back(parameter.name);
      continue;
    }
    Origin& origin = origins_[parameter.name] = find_origin(parameter);
    origin.is_rounded = origin.file == &base_ && is_rounded(plan, parameter);
    samples_.add(origin.file->sample(origin.tensor));
    match_change(plan, parameter, origin);
    if (trains && parameter.gradient) find_blank_rows(parameter, origin);
  }
  refuse_unused();
  if (fresh.empty()) return;
  if (!trains) {
    throw InputError(
        "{}: it lacks this task's head, so its scores would be random: {}; train it first",
        base_.path().string(), some_of(fresh));
  }
  log::warn("{}: it lacks this task's head, which starts from random weights: {}",
            base_.path().string(), some_of(fresh));
}

std::vector<std::string> StoredWeights::names_in_base(const Parameter& parameter) const {
  const WordTables tables = source_.model->word_tables();
  std::vector<std::string> names = source_.model->names_in_files(parameter.name);
  if (source_.adapter_unties && tables.is_table(parameter.name)) {
    for (const std::string& module : {tables.embedding, tables.head}) {
      for (const std::string& name : source_.model->names_in_files(module + ".weight"))
        names.push_back(name);
    }
  }
  std::erase_if(names, [&](const std::string& name) { return !base_.contains(name); });
  return names;
}

const Adapter::Change* StoredWeights::change_to(const Parameter& parameter) const {
  return source_.adapter ? source_.adapter->find(source_.model->names_in_files(parameter.name))
                         : nullptr;
}

bool StoredWeights::is_in_by_out(const Parameter& parameter) const {
  return source_.model->stores_in_by_out() && parameter.block != no_block;
}

bool StoredWeights::is_spared(const Parameter& parameter) const {
  if (!is_quantized_) return false;
  const std::vector<std::string> present = names_in_base(parameter);
  return !present.empty() && !base_.at(present.front()).packing;
}

// With lora.quantize, training rounds as it packs its weights.
bool StoredWeights::is_rounded(const Plan& plan, const Parameter& parameter) const {
  if (source_.adapter && source_.adapter->rounds(parameter.name)) return true;
  return source_.quantizes && plan.request.mode != Mode::training && parameter.is_hidden &&
         !is_spared(parameter);
}

bool StoredWeights::rounds_any() const {
  return std::ranges::any_of(origins_, [](const auto& entry) { return entry.second.is_rounded; });
}

// A classifier of another shape was another task's.
bool StoredWeights::lacks_head(const Parameter& parameter) const {
  if (!source_.model->is_head(parameter.name)) return false;
  if (source_.has_other_labels && scores_classes(parameter.name)) return true;
  const Adapter::Change* change = change_to(parameter);
  const std::vector<std::string> present = names_in_base(parameter);
  const bool is_replaced = change != nullptr && !change->whole.empty();
  if (!is_replaced && present.empty()) return true;
  const std::vector<int64_t>& shape =
      (is_replaced ? source_.adapter->file().at(change->whole) : base_.at(present.front())).shape;
  return scores_classes(parameter.name) && !shape.empty() && shape[0] != parameter.shape[0];
}

StoredWeights::Origin StoredWeights::find_origin(const Parameter& parameter) {
  const Adapter::Change* change = change_to(parameter);
  std::vector<std::string> present = names_in_base(parameter);
  used_.insert(present.begin(), present.end());
  const bool is_replaced = change != nullptr && !change->whole.empty();
  if (is_replaced) present = {change->whole};
  const WeightsReader& file = is_replaced ? source_.adapter->file() : base_;
  const std::string path = file.path().string();
  if (present.empty()) throw InputError("{}: tensor {} is missing", path, parameter.name);

  std::vector<int64_t> shape = parameter.shape;
  if (source_.stored_vocabulary > 0 && source_.model->word_tables().has(parameter.name) &&
      file.at(present.front()).shape != shape) {
    shape.front() = source_.stored_vocabulary;
  }
  for (const std::string& name : present) {
    if (file.at(name).shape != shape) {
      throw InputError("{}: tensor {} has the shape [{}], but the config calls for [{}]", path,
                       name, fmt::join(file.at(name).shape, ", "), fmt::join(shape, ", "));
    }
    if (!file.are_equal(present.front(), name)) {
      throw InputError("{}: tensors {} and {} differ, but the config makes them one{}", path,
                       present.front(), name,
                       source_.model->word_tables().can_untie
                           ? "; set model.config.tie_word_embeddings=false"
                           : "");
    }
  }
  return {&file, present.front()};
}

// With LoRA, the adapter's factors become the run's own, so that its export too fits the base.
void StoredWeights::match_change(const Plan& plan, const Parameter& parameter, Origin& origin) {
  const Adapter::Change* change = change_to(parameter);
  if (change == nullptr) return;
  const Adapter& adapter = *source_.adapter;
  for (const std::string& name : source_.model->names_in_files(parameter.name)) used_.insert(name);
  adapter.check_shapes(*change, origin.file->at(origin.tensor).shape, is_in_by_out(parameter));
  if (!change->b.empty()) samples_.add(adapter.file().sample(change->b));
  if (!plan.request.lora || parameter.gradient) {
    origin.merges = change;
    return;
  }
  const std::string where = fmt::format("{}: {}", adapter.file().path().string(), parameter.name);
  if (!change->is_plain_lora()) {
    throw InputError(
        "{}: LoRA can go on only with plain factors here, and not with DoRA, biases or whole "
        "layers; without lora.rank, the merged model trains in full",
        where);
  }
  if (!continued_.contains(parameter.module)) {
    throw InputError("{}: the adapter changes it, but lora.targets leaves it out", where);
  }
  if (const int64_t rank = adapter.file().at(change->a).shape.front();
      rank > plan.request.lora.rank) {
    throw InputError("{}: its factors have rank {}, so lora.rank must be at least that", where,
                     rank);
  }
  continued_[parameter.module] = change;
}

// A norm magnifies the gradient of a blank embedding without bound. The padding token's row is
// blank on purpose.
void StoredWeights::find_blank_rows(const Parameter& table, Origin& origin) const {
  if (source_.keeps_first_edition || origin.merges != nullptr ||
      !source_.model->word_tables().is_table(table.name)) {
    return;
  }
  std::vector<int32_t> tokens = source_.ask_task(&Task::marker_tokens);
  tokens.insert(tokens.end(), source_.added_tokens.begin(), source_.added_tokens.end());
  const std::vector<int32_t> padding = source_.config.ids("pad_token_id");
  const TokenRows rows(*origin.file, origin.tensor);
  for (const int32_t token : tokens) {
    if (std::ranges::count(padding, token) == 0 && rows.is_blank(token))
      origin.blank_rows.insert(token);
  }
  if (origin.blank_rows.empty()) return;
  log::info("{} has blank rows for {} of the task's tokens; they start as the mean of all rows",
            table.name, origin.blank_rows.size());
}

std::optional<int32_t> StoredWeights::find_untrained(const Parameter& table,
                                                     const std::vector<int32_t>& tokens) const {
  const std::vector<std::string> present = names_in_base(table);
  if (present.empty() || base_.at(present.front()).shape != table.shape) return {};
  return TokenRows(base_, present.front()).find_untrained(tokens);
}

// The deck can ask for fewer layers, or for no biases.
void StoredWeights::refuse_unused() const {
  bool sets_layers = false, sets_biases = false;
  for (const auto& [key, place] : source_.config.deck_places()) {
    sets_layers |= key.ends_with("_layers") || key == "n_layer";
    sets_biases |= key.ends_with("_bias");
  }
  std::set<std::string> in_any_layer;
  for (const std::string& name : used_) in_any_layer.insert(without_digits(name));

  const auto check = [&](const fs::path& path, const auto& tensors) {
    std::vector<std::string> asked, lost;
    for (const auto& entry : tensors) {
      const std::string& name = entry.first;
      if (used_.contains(name) || source_.model->passes_over(name) || is_another_tasks_head(name))
        continue;
      const bool is_asked = (sets_layers && in_any_layer.contains(without_digits(name))) ||
                            (sets_biases && name.ends_with(".bias"));
      (is_asked || source_.keeps_first_edition ? asked : lost).push_back(name);
    }
    if (!asked.empty()) log::warn("{}: the model has no use for {}", path.string(), some_of(asked));
    if (lost.empty()) return;
    throw InputError(
        "{}: the model that the config describes has no use for {}; {}", path.string(),
        some_of(lost),
        in_any_layer.contains(without_digits(lost.front()))
            ? "set the number of layers in model.config, to take all or to leave some out"
            : "correct the config, or save the weights without them");
  };
  check(base_.path(), base_.entries());
  if (source_.adapter) check(source_.adapter->file().path(), source_.adapter->changes());
}

void StoredWeights::read(const Parameter& parameter, int64_t first, std::span<float> to,
                         const Elements& random) {
  if (current_.first != parameter.name) {
    const Adapter::Change* factors =
        parameter.is_adapter() ? continued_.at(parameter.module) : nullptr;
    current_ = {parameter.name, random};
    if (factors != nullptr) current_.second = factor_of(parameter, *factors, random);
    if (origins_.contains(parameter.name))
      current_.second = elements_of(parameter, origins_.at(parameter.name));
  }
  current_.second(first, to);
}

Elements StoredWeights::elements_of(const Parameter& parameter, const Origin& origin) const {
  const StoredTensor& tensor = origin.file->at(origin.tensor);
  Elements stored = [&origin](int64_t first, std::span<float> to) {
    origin.is_rounded ? origin.file->read_rounded(origin.tensor, first, to)
                      : origin.file->read(origin.tensor, first, to);
  };
  if (origin.merges != nullptr) {
    stored = source_.adapter->merged(*origin.merges, stored, tensor.shape, is_in_by_out(parameter));
  }
  if (tensor.count == parameter.count() && origin.blank_rows.empty()) return stored;
  // A random row would score far above or below all trained ones, and swamp the first losses.
  return
      [stored, &origin, count = tensor.count, mean = TokenRows(*origin.file, origin.tensor).mean()](
          int64_t first, std::span<float> to) {
        const int64_t width = std::ssize(mean);
        if (first < count) stored(first, to.first(std::min(count - first, std::ssize(to))));
        for (int64_t row = first / width; row * width < first + std::ssize(to); ++row) {
          if (row * width < count && !origin.blank_rows.contains(row)) continue;
          const int64_t end = std::min((row + 1) * width, first + std::ssize(to));
          for (int64_t i = std::max(row * width, first); i < end; ++i)
            to[i - first] = mean[i % width];
        }
      };
}

// A higher rank adds rows to A and columns of zeros to B, and B makes up for another scale. So the
// product stays as it was.
Elements StoredWeights::factor_of(const Parameter& factor, const Adapter::Change& change,
                                  Elements random) const {
  const bool is_a = factor.kind == ParameterKind::lora_a;
  const std::string& tensor = is_a ? change.a : change.b;
  const std::vector<int64_t> shape = source_.adapter->file().at(tensor).shape;
  const auto scale = static_cast<float>(is_a ? 1 : change.scale / lora_scale_);
  return [=, random = std::move(random), cols = factor.shape.back(),
          values = source_.adapter->values(tensor)](int64_t first, std::span<float> to) {
    random(first, to);
    for (int64_t i = 0; i < std::ssize(to); ++i) {
      const int64_t row = (first + i) / cols, col = (first + i) % cols;
      if (row < shape[0] && col < shape[1]) to[i] = scale * values[row * shape[1] + col];
    }
  };
}

}  // namespace lockstep
