#include "tasks/classification/records.h"

#include <algorithm>
#include <set>

#include "data/records/spelled_list.h"
#include "files/json.h"
#include "files/quantities.h"
#include "files/utf8.h"
#include "tasks/classification/further_texts.h"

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

bool lists_labels(const Field& field) {
  return field.structure().is_array() || spelled_list(field);
}

bool is_fraction(const std::string& label) { return parse_number(label) && !parse_count(label); }

}  // namespace

Format labelled_text_format(const Deck& deck) {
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
  const auto is_named = [&](const std::string& field) { return deck.data.columns.contains(field); };
  if (std::ranges::none_of(format.fields, is_named)) format.check_unread = refuse_further_texts;
  format.fields.insert(format.fields.end(), {"label", "labels"});
  return format;
}

std::vector<std::string> text_fields_in(const Record& record) {
  const auto with_pair = [&](const char* first, const char* own) -> std::vector<std::string> {
    for (const char* second : {"text_pair", own}) {
      if (record[second].exists()) return {first, second};
    }
    return {first};
  };
  for (const auto& [first, second] : text_fields) {
    if (record[first].exists()) return with_pair(first, second);
  }
  return with_pair(record["sentence"].exists() ? "sentence" : "text", "text_pair");
}

std::vector<std::string> texts_in(const Record& record) {
  if (record.is_text()) return {record.text()};
  std::vector<std::string> texts = text_fields_in(record);
  for (std::string& text : texts) text = record[text].text();
  return texts;
}

std::vector<std::string> labels_in(const Record& record, const Deck& deck) {
  const LabelReader reader(deck.options<ClassificationOptions>().real_labels,
                           "classification.real_labels");
  const Field field = label_field(record);
  const std::optional<Record> spelled = spelled_list(field);
  const Field& list = spelled ? *spelled : field;
  if (!list.structure().is_array()) return {reader.label_in(field)};
  std::vector<std::string> labels;
  std::set<std::string> seen;
  for (const Field& item : list.items()) {
    if (seen.insert(labels.emplace_back(reader.label_in(item))).second) continue;
    field.fail(fmt::format("it has {} twice; list the classes that apply, not a 0 or 1 for each",
                           excerpt(labels.back())));
  }
  return labels;
}

LabelSurvey survey_classes(const Deck& deck) {
  const std::string& stated = deck.options<ClassificationOptions>().labels;
  if (stated == "scores") return {Problem::regression};
  LabelSurvey found{stated == "lists" ? Problem::multi_label : Problem::single_label};
  const bool guesses = stated == "auto";
  const auto read = [&](const Format&, const Record& record) {
    if (guesses && lists_labels(label_field(record))) found.problem = Problem::multi_label;
    return labels_in(record, deck);
  };
  bool all_have_both = true;
  found.search(
      deck, {labelled_text_format(deck)}, read, [&](const auto& labels, const std::string&) {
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

  const ModelConfig given = ModelConfig("{}", "").with_overrides(deck);
  if (given.value("num_labels") == 1 && found.problem == Problem::single_label &&
      !found.labels.empty()) {
    throw InputError(
        "{}: one output is a score, but the labels read as classes; set "
        "classification.labels=scores to learn them as scores, or remove this key",
        given.where("num_labels"));
  }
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
