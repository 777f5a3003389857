#pragma once

#include "deck/keys.h"
#include "tasks/label_set.h"

// What a classifier's records hold.
namespace lockstep {

struct ClassificationOptions {
  std::string labels;

  std::vector<DeckKey> keys() {
    return {{"classification.labels", &labels, rules::one_of("auto, numbers, names, lists, scores"),
             "auto", "What a label is; `auto` goes by the training data"}};
  }
};

Format labelled_text_format();  // without its `convert`
// One text, or a pair.
std::vector<std::string> texts_in(const Record& record);
// One label, or a list of any length.
std::vector<std::string> labels_in(const Record& record);
LabelSurvey survey_classes(const Deck& deck);

}  // namespace lockstep
