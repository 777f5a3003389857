#include "core/error.h"
#include "core/random.h"
#include "tasks/tasks.h"

namespace lockstep {

void TaskSetup::refuse_model(std::string_view kind) const {
  throw InputError("{}: {} needs {}, but the model's type is {}", deck.where("task"), deck.task,
                   kind, model_type);
}

// Dropout's counters are positions, which stay far below these.
uint64_t Drawn::choice(uint64_t counter) const { return draw(key, counter | uint64_t{1} << 62); }

std::string Task::recipe() const {
  std::string recipe = deck().task;
  for (const Setting& setting : settings_of(deck())) {
    if (!setting.key.starts_with(deck().task + ".") || setting.value == setting.fallback) continue;
    recipe += fmt::format(" {}={}", setting.key, setting.value);
  }
  return recipe;
}

RowLimits Task::limits() const {
  const ModelSizes sizes = setup_.model->sizes();
  return {.max_length = setup_.max_length,
          .vocabulary = sizes.vocabulary,
          .type_vocabulary = sizes.types,
          .columns = known_columns(deck().task),
          .count_targets = [this](const Example& example) { return count_targets(example); },
          .pairs_rows = pairs_rows(),
          .first_edition = deck().keeps_first_edition(),
          .renamed = deck().data.columns,
          .need = need()};
}

void Task::score(const Evaluated& done, Runner& /*runner*/, Tally& tally) const {
  tally["accuracy"].add(done.totals.at("hits"), static_cast<double>(done.targets));
}

Scores Task::conclude(const Tally& tally) const {
  Scores scores;
  for (const auto& [name, ratio] : tally) {
    if (ratio.count > 0) scores.metrics[name] = ratio.value();
  }
  return scores;
}

DecodingRules Task::decoding_rules(const std::vector<int32_t>& end_tokens) const {
  DecodingRules rules = setup_.decoding_rules();
  rules.end_tokens.insert(rules.end_tokens.end(), end_tokens.begin(), end_tokens.end());
  return rules;
}

std::vector<GenerationRequest> Task::requests_for(std::span<const Prompt> prompts,
                                                  const std::vector<int32_t>& end_tokens) const {
  const DecodingRules rules = decoding_rules(end_tokens);
  std::vector<GenerationRequest> requests;
  for (const Prompt& prompt : prompts) {
    const int64_t length = std::ssize(prompt.example.tokens);
    requests.push_back(
        {.prompt = prompt.example.tokens,
         .max_tokens = std::min(deck().predict.max_tokens, context_length() - length),
         .rules = rules,
         .key = prompt.key,
         .first_draw = length});
  }
  return requests;
}

void Task::check_prompt(const Record& record, std::span<const int32_t> tokens, int64_t most) const {
  if (std::ssize(tokens) > most) {
    record.fail(fmt::format("its {} tokens leave no room in the model's {} positions",
                            tokens.size(), context_length()));
  }
  const int64_t vocabulary = setup_.model->sizes().vocabulary;
  for (const int32_t id : tokens) {
    if (id < vocabulary) continue;
    record.fail(fmt::format("token id {} is outside the model's vocabulary of {}", id, vocabulary));
  }
}

double with_own_digits(float value) { return std::strtod(fmt::to_string(value).c_str(), nullptr); }

const std::string& prompt_text(const Record& record) {
  if (record.is_text()) return record.text();
  const Field field = record[record["prompt"].exists() ? "prompt" : "text"];
  if (!field.is_text())
    record.fail("it has no string `prompt` or `text`; data.columns can name another field");
  return field.text();
}

}  // namespace lockstep
