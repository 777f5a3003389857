#include "tasks/classification/records.h"

#include <algorithm>
#include <set>

#include "data/records/spelled_list.h"
#include "files/json.h"
#include "files/quantities.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

// Our names for a text and its pair, and then GLUE's.
constexpr std::array<std::array<const char*, 2>, 5> text_fields{{{"text", "text_pair"},
                                                                 {"sentence1", "sentence2"},
                                                                 {"premise", "hypothesis"},
                                                                 {"question1", "question2"},
                                                                 {"question", "sentence"}}};

Field label_field(const Record& record) {
  return record["label"].exists() || !record["labels"].exists() ? record["label"]
                                                                : record["labels"];
}

// Those of a list, if it is one.
std::optional<std::vector<std::string>> listed_labels(const Field& field) {
  const std::optional<Record> spelled = spelled_list(field);
  const Field& list = spelled ? *spelled : field;
  if (!list.structure().is_array()) return {};
  std::vector<std::string> labels;
  std::set<std::string> seen;
  for (const Field& item : list.items()) {
    if (seen.insert(labels.emplace_back(label_in(item))).second) continue;
    field.fail(fmt::format("it has {} twice; list the classes that apply, not a 0 or 1 for each",
                           excerpt(labels.back())));
  }
  return labels;
}

bool is_fraction(const std::string& label) { return parse_number(label) && !parse_count(label); }

}  // namespace

Format labelled_text_format() {
  Format format{.name = "labelled",
                .sample = R"({"text": "...", "label": "..."})",
                .recognises = [](const Record& record) {
                  return record["sentence"].exists() ||
                         std::ranges::any_of(text_fields, [&](const auto& names) {
                           return record[names[0]].exists();
                         });
                }};
  for (const auto& names : text_fields) {
    format.fields.insert(format.fields.end(), names.begin(), names.end());
  }
  format.fields.insert(format.fields.end(), {"label", "labels"});
  return format;
}

std::vector<std::string> texts_in(const Record& record) {
  if (record.is_text()) return {record.text()};
  for (const auto& [first, second] : text_fields) {
    if (!record[first].exists()) continue;
    if (record[second].exists()) return {record[first].text(), record[second].text()};
    for (const auto& names : text_fields) {
      if (!record[names[1]].exists()) continue;
      record[names[1]].fail(fmt::format(
          "it may be the pair of `{}`; if so, name it {} in data.columns", first, second));
    }
    return {record[first].text()};
  }
  const char* name = record["sentence"].exists() ? "sentence" : "text";
  return {record[name].text()};
}

std::vector<std::string> labels_in(const Record& record) {
  const Field field = label_field(record);
  const std::optional<std::vector<std::string>> list = listed_labels(field);
  return list ? *list : std::vector{label_in(field)};
}

LabelSurvey survey_classes(const Deck& deck) {
  const std::string& stated = deck.options<ClassificationOptions>().labels;
  if (stated == "scores") return {Problem::regression};
  LabelSurvey found{stated == "lists" ? Problem::multi_label : Problem::single_label};
  const bool guesses = stated == "auto";
  const auto read = [&](const Format&, const Record& record) {
    if (guesses && listed_labels(label_field(record))) found.problem = Problem::multi_label;
    return labels_in(record);
  };
  bool all_have_both = true;
  found.search(deck, {labelled_text_format()}, read, [&](const auto& labels, const std::string&) {
    all_have_both &= labels.size() == 2;
    if (guesses && labels.size() != 1) found.problem = Problem::multi_label;
    const bool are_scores =
        guesses && found.problem == Problem::single_label && is_fraction(labels[0]) &&
        std::ranges::all_of(found.labels,
                            [](auto& seen) { return parse_number(seen.first).has_value(); });
    if (are_scores) found.problem = Problem::regression;
    return !are_scores;
  });
  if (found.problem == Problem::regression) return {Problem::regression};

  if (all_have_both && found.labels.size() == 2) {
    throw InputError(
        "{}: every record lists both labels; list the classes that apply, not a 0 or 1 for each",
        found.labels.begin()->second);
  }
  constexpr const char* advice = "; if that is meant, set classification.labels to names or scores";
  found.are_numbers = stated == "numbers";
  for (const auto& [label, place] : found.labels) {
    const int64_t number = parse_count(label).value_or(-1);
    if (found.are_numbers && (number < 0 || number >= most_classes)) {
      throw InputError("{}: the label {} is no class number from 0 to {}", place, excerpt(label),
                       most_classes - 1);
    }
    if (guesses && number > 1 && label.find('.') != std::string::npos &&
        found.problem == Problem::single_label) {
      throw InputError(
          "{}: the label {} could be a class or a score; set classification.labels to numbers or "
          "scores",
          place, excerpt(label));
    }
  }
  if (guesses || stated == "lists") found.settle(advice);
  return found;
}

}  // namespace lockstep
