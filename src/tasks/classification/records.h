#pragma once

#include "deck/keys.h"
#include "tasks/label_set.h"

// What a classifier's records hold.
namespace lockstep {

struct ClassificationOptions {
  std::string labels;
  std::vector<std::string> real_labels;

  std::vector<DeckKey> keys() {
    return {{"classification.labels", &labels, rules::one_of("auto, numbers, names, lists, scores"),
             "auto", "What a label is; `auto` goes by the training data"},
            {"classification.real_labels", &real_labels, rules::verbatim, "null",
             "Classes that are spelled like a missing value, such as `NA` or `None`"}};
  }
};

Format labelled_text_format(const Deck& deck);  // without its `convert`
// One text, or a pair: the fields' names, and their values.
std::vector<std::string> text_fields_in(const Record& record);
std::vector<std::string> texts_in(const Record& record);
// One label, or a list of any length.
std::vector<std::string> labels_in(const Record& record, const Deck& deck);
LabelSurvey survey_classes(const Deck& deck);

}  // namespace lockstep
