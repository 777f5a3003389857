#pragma once

#include "deck/keys.h"
#include "tasks/label_set.h"

// Sentences as words with their tags.
namespace lockstep {

struct TaggingOptions {
  std::optional<int64_t> word_column;
  std::optional<int64_t> tag_column;
  std::vector<std::string> real_labels;

  std::vector<DeckKey> keys() {
    return {{"tagging.word_column", &word_column, rules::between(1, 1000), "auto",
             "In CoNLL files, the words' column, from 1; `auto` is the first"},
            {"tagging.tag_column", &tag_column, rules::between(1, 1000), "auto",
             "The same for the tags; `auto` is the last"},
            {"tagging.real_labels", &real_labels, rules::verbatim, "null",
             "Tags that are spelled like a missing value, such as `NA` or `None`"}};
  }
};

struct TaggedWords {
  std::vector<std::string> words;
  std::vector<std::string> tags;
};

std::vector<Format> tagged_formats();  // without their `convert`
// It has no words if it only marks the start of a document.
TaggedWords tagged_words_in(const Record& record, const TaggingOptions& options);
// Whether those are lines of columns, with only these tags.
bool has_only_tags_of(const LabelSet& labels, const Record& lines, const TaggingOptions& options);
// Of such a record, whatever its tags, or of a text.
std::vector<std::string> words_of_prompt(const Record& record, const TaggingOptions& options);
LabelSurvey survey_tags(const Deck& deck);

}  // namespace lockstep
