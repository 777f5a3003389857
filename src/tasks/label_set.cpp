#include "tasks/label_set.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/log.h"
#include "core/progress.h"
#include "core/strings.h"
#include "data/records/field_names.h"
#include "data/records/sources.h"
#include "data/shards/scan.h"
#include "files/json.h"
#include "files/quantities.h"
#include "files/utf8.h"
#include "tasks/tasks.h"
#include "tokenizer/unicode/unicode.h"

namespace lockstep {
namespace {

constexpr size_t longest_label = 1000;
constexpr std::array problem_types{"single_label_classification", "multi_label_classification",
                                   "regression"};

struct SearchIsOver {};

// Those that are not here are for the corpus to report, and a plan does without them.
std::vector<fs::path> training_files(const Deck& deck) {
  if (deck.data.synthetic) return {};
  try {
    std::vector<fs::path> files = list_files(deck.data.train, "", Listing::data), own;
    std::set<fs::path> held_out;
    if (!deck.data.valid.empty()) {
      for (const fs::path& file : list_files(deck.data.valid, ""))
        held_out.insert(fs::weakly_canonical(file));
    }
    std::ranges::copy_if(files, std::back_inserter(own), [&](const fs::path& file) {
      return std::ranges::count(deck.data.train, file.string()) > 0 ||
             !held_out.contains(fs::weakly_canonical(file));
    });
    return own.empty() ? files : own;
  } catch (const InputError&) {
    return {};
  }
}

void search_shard(const Deck& deck, const fs::path& file, const LabelSurvey::Observe& observe) {
  const RowLimits limits{.max_length = INT32_MAX,
                         .vocabulary = INT32_MAX,
                         .type_vocabulary = INT32_MAX,
                         .columns = known_columns(deck.task),
                         .renamed = deck.data.columns};
  int64_t row = 0;
  for_each_example(file, limits, [&](const Example& example) {
    observe(tags_of(example), fmt::format("{}: row {}", file.string(), row++));
  });
}

// transformers makes these up for a config that has none.
std::vector<std::string> names_in(const ModelConfig& config) {
  const ModelConfig by_id = config.section("id2label"), by_name = config.section("label2id");
  const bool goes_by_name =
      by_id.keys().empty() || (config.is_from_deck("label2id") && !config.is_from_deck("id2label"));
  std::vector<std::string> names((goes_by_name ? by_name : by_id).keys().size());
  for (size_t i = 0; i < names.size() && !goes_by_name; ++i) {
    const std::string id = std::to_string(i);
    names[i] = by_id.value(id).is_primitive() && !by_id.value(id).is_string() && by_id.has(id)
                   ? by_id.json(id)
                   : by_id.text(id);
  }
  for (const std::string& name : goes_by_name ? by_name.keys() : std::vector<std::string>()) {
    const int64_t id = by_name.integer(name);
    if (id < 0 || id >= std::ssize(names) || !names[id].empty()) {
      throw InputError("{}: the labels must count from 0, each once", by_name.where(name));
    }
    names[id] = name;
  }
  const int64_t count = config.integer("num_labels", 2);
  if (!names.empty() && !(config.is_from_deck("num_labels") && count != std::ssize(names))) {
    return names;
  }
  if (count < 1 || count > most_classes) {
    throw InputError("{}: {} is not between 1 and {}", config.where("num_labels"), count,
                     most_classes);
  }
  names.resize(count);
  for (int64_t i = 0; i < count; ++i) names[i] = fmt::format("LABEL_{}", i);
  return names;
}

Problem problem_in(const ModelConfig& config, int64_t classes) {
  const std::string type = config.text("problem_type", "");
  if (type == problem_types[2] && classes > 1) {
    throw InputError("{}: regression is implemented for one score, not {}",
                     config.where("problem_type"), classes);
  }
  if (type == problem_types[1]) return Problem::multi_label;
  return classes == 1 ? Problem::regression : Problem::single_label;
}

// 1.0 and 01 are 1.
std::string as_number(const std::string& label) {
  const std::optional<int64_t> number = parse_count(label);
  return number ? std::to_string(*number) : label;
}

}  // namespace

// R writes NA, Python None and databases \N. Nothing writes none or NONE, which many classes are.
void LabelReader::check(const std::string& label, const Field& place) const {
  if (label.empty()) place.fail("the label is missing");
  constexpr std::array in_any_case{"nan", "null", "n/a", "#n/a", "<na>"};
  constexpr std::array as_spelled{"NA", "None", "\\N"};
  const bool is_gap = std::ranges::count(in_any_case, lower_case(label)) > 0 ||
                      std::ranges::count(as_spelled, label) > 0;
  if (!is_gap || std::ranges::count(real_, label) > 0) return;
  place.fail(
      fmt::format("the label is missing, unless {} is a class; if it is, list it in {}, or else "
                  "set data.skip_bad=true to leave such records out",
                  excerpt(label), key_));
}

std::string LabelReader::label_in(const Field& field) const {
  const OrderedJson& value = field.structure();
  if (value.is_structured()) field.fail("expected a label, but found " + excerpt(field.json()));
  if (!field.exists()) field.fail("the label is missing");
  std::string label(stripped(field.is_text() ? field.text() : field.json()));
  const std::string plain = lower_case(label);
  check(label, field);
  if (label.size() > longest_label) {
    field.fail(fmt::format("a label may have at most {} bytes", longest_label));
  }
  return plain == "true" || plain == "false" ? plain : label;
}

std::vector<std::string> tags_of(const Example& example) {
  std::vector<std::string> tags = example.texts.of(tag_column);
  if (!tags.empty()) return tags;
  for (const int32_t label : example.labels) {
    if (label != no_label) tags.push_back(std::to_string(label));
  }
  return tags;
}

void LabelSurvey::search(const Deck& deck, std::vector<Format> formats, const Read& read,
                         const Observe& observe) {
  const Observe add = [&](const std::vector<std::string>& own, const std::string& where) {
    progress::beat();
    if (observe && !observe(own, where)) throw SearchIsOver{};
    for (const std::string& label : own) labels.try_emplace(label, where);
    if (std::ssize(labels) > most_classes) throw SearchIsOver{};
    return true;
  };
  const Formats choices{std::move(formats), deck.data.format, deck.where("data.format"),
                        deck.data.skip_bad, deck.data.columns};
  try {
    for (const fs::path& file : training_files(deck)) {
      progress::at("finding the labels in " + file.string());
      if (is_shard(file)) {
        search_shard(deck, file, add);
        continue;
      }
      for_each_record(file, choices, [&](const Format& format, const Record& record) {
        add(read(format, record), record.where());
      });
    }
  } catch (const SearchIsOver&) {
    if (std::ssize(labels) <= most_classes) return;
    throw InputError("{}: it has over {} different labels, which is the limit for classes",
                     deck.where("data.train"), most_classes);
  }
}

void LabelSurvey::settle(std::string_view advice) {
  const auto refuse = [&](const auto& label, const std::string& cause) {
    throw InputError("{}: the label {} {}{}", label.second, excerpt(label.first), cause, advice);
  };
  const auto is_number = [](const auto& label) { return parse_count(label.first).has_value(); };
  const int64_t numbers = std::ranges::count_if(labels, is_number);
  are_numbers = numbers > 0 && numbers == std::ssize(labels);
  if (2 * numbers > std::ssize(labels) && !are_numbers) {
    refuse(*std::ranges::find_if_not(labels, is_number), "is a name among class numbers");
  }
  std::map<std::string, std::string> spellings;
  for (const auto& label : labels) {
    if (are_numbers) {
      const int64_t number = parse_count(label.first).value();
      if (number < 0) refuse(label, "is no class number, and often stands for a missing label");
      if (number < std::min(2 * numbers + 8, most_classes)) continue;
      refuse(label, fmt::format("is too large for a class number: there are {} labels", numbers));
    }
    const auto [first, is_new] = spellings.try_emplace(in_lower_case(label.first), label.first);
    if (!is_new) refuse(label, "differs only in its case from " + excerpt(first->second));
  }
}

Fields LabelSurvey::to_fields() const {
  Fields fields{std::to_string(static_cast<int>(problem)), are_numbers ? "numbers" : ""};
  for (const auto& [label, place] : labels) fields.insert(fields.end(), {label, place});
  return fields;
}

LabelSurvey LabelSurvey::from(const Fields& fields) {
  LabelSurvey survey{static_cast<Problem>(std::stoi(fields.at(0))), !fields.at(1).empty()};
  for (size_t i = 2; i < fields.size(); i += 2) survey.labels[fields[i]] = fields[i + 1];
  return survey;
}

LabelSet::LabelSet(const LabelSurvey& found, HeadKind head, ModelConfig& config)
    : problem_(found.problem) {
  const bool is_stated = config.is_from_deck("id2label") || config.is_from_deck("label2id") ||
                         config.is_from_deck("num_labels");
  const bool has_head = head_of_class(config) == head;
  if (problem_ == Problem::regression) {
    names_ = names_in(config);
    if (names_.size() != 1) names_ = {"score"};
  } else if (found.labels.empty()) {
    take_from(config, found, true);
    if (head == HeadKind::sequence_labels) problem_ = problem_in(config, size());
  } else if (!(is_stated || has_head || !found.are_numbers) ||
             !take_from(config, found, is_stated)) {
    if (config.is_from_deck("id2label") || config.is_from_deck("label2id") ||
        (is_stated && found.are_numbers)) {
      for (const auto& [label, place] : found.labels) {
        if (numbers_.contains(label) || numbers_.contains(as_number(label))) continue;
        throw InputError("{}: the label {} is not among those of model.config", place,
                         excerpt(label));
      }
    }
    names_.clear();
    numbers_.clear();
    is_from_data_ = true;
    for (const auto& [label, place] : found.labels) {
      const int64_t number = found.are_numbers ? parse_count(label).value() : size();
      while (size() <= number) names_.push_back(found.are_numbers ? std::to_string(size()) : label);
      numbers_[names_[number]] = static_cast<int32_t>(number);
    }
  }
  const bool is_one_class = is_from_data_ && numbers_.size() < 2;
  if (is_one_class && (problem_ == Problem::single_label || head == HeadKind::token_labels)) {
    throw InputError("{}: all labels are {}, so there is nothing to learn",
                     found.labels.begin()->second, excerpt(found.labels.begin()->first));
  }
  const char* type = problem_types.at(static_cast<size_t>(problem_));
  if (config.is_from_deck("problem_type") && config.text("problem_type", type) != type) {
    throw InputError("{}: the labels read as {}; the task's key `labels` says what they are",
                     config.where("problem_type"), type);
  }
  if (has_head && !found.labels.empty()) compare_with_head(config.stored(), found);
  write_to(config, head);
}

// A head whose classes have no names may well be for these, so it stays, as in transformers.
void LabelSet::compare_with_head(const ModelConfig& stored, const LabelSurvey& found) {
  const std::vector<std::string> own = names_in(stored);
  bool are_alike = std::ssize(own) == size(), are_unnamed = are_alike;
  for (size_t i = 0; i < std::min(own.size(), names_.size()); ++i) {
    are_alike &= in_lower_case(own[i]) == in_lower_case(names_[i]);
    are_unnamed &=
        own[i] == fmt::format("LABEL_{}", i) || (found.are_numbers && own[i] == std::to_string(i));
  }
  outdates_head_ = !are_alike && !are_unnamed;
  if (outdates_head_) {
    log::warn("the model's head was trained for other labels, so it starts afresh: {}",
              list_names(own));
  } else if (!are_alike) {
    log::info("the classes of the model's head have no names, and are taken for {}",
              list_names(names_));
  }
}

// Class numbers fit any config that has enough, so it must have just as many unless it `is_meant`.
bool LabelSet::take_from(const ModelConfig& config, const LabelSurvey& found, bool is_meant) {
  names_ = names_in(config);
  for (int32_t i = 0; i < size(); ++i) numbers_.try_emplace(names_[i], i);
  const bool has_numeric_names = std::ranges::any_of(numbers_, [](const auto& entry) {
    return parse_count(entry.first).value_or(entry.second) != entry.second;
  });
  for (int32_t i = 0; i < size() && !has_numeric_names; ++i) numbers_[std::to_string(i)] = i;
  std::map<std::string, int32_t> folded;
  for (int32_t i = 0; i < size(); ++i) folded.try_emplace(in_lower_case(names_[i]), i);
  for (const auto& [label, place] : found.labels) {
    const auto same = folded.find(in_lower_case(label));
    if (same != folded.end()) numbers_.try_emplace(label, same->second);
  }
  int64_t last = 0;
  for (const auto& [label, place] : found.labels) {
    const auto known = numbers_.find(found.are_numbers ? as_number(label) : label);
    if (known == numbers_.end()) return false;
    last = std::max<int64_t>(last, known->second);
  }
  return is_meant || !found.are_numbers || last == size() - 1;
}

void LabelSet::write_to(ModelConfig& config, HeadKind head) const {
  Json by_id, by_name;
  for (int64_t i = 0; i < size(); ++i) by_name[by_id[std::to_string(i)] = names_[i]] = i;
  config.set("id2label", std::move(by_id));
  config.set("label2id", std::move(by_name));
  for (const char* key : {"num_labels", "_num_labels", "problem_type"}) config.erase(key);
  if (head != HeadKind::sequence_labels) return;
  config.set_text("problem_type", problem_types.at(static_cast<size_t>(problem_)));
}

int32_t LabelSet::number_of(const std::string& label) const {
  for (const std::string& spelling : {label, as_number(label)}) {
    if (const auto found = numbers_.find(spelling); found != numbers_.end()) return found->second;
  }
  std::vector<std::string> known;
  std::ranges::copy_if(names_, std::back_inserter(known),
                       [&](const std::string& name) { return numbers_.contains(name); });
  throw InputError("it has the label {}, which {} lacks; that has {}", excerpt(label),
                   is_from_data_ ? "data.train" : "the model", list_names(known));
}

}  // namespace lockstep
