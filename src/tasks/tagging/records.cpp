#include "tasks/tagging/records.h"

#include <algorithm>

#include "core/strings.h"
#include "data/records/spelled_list.h"
#include "files/json.h"
#include "files/quantities.h"
#include "files/utf8.h"
#include "metrics/entities.h"
#include "tasks/task.h"
#include "tokenizer/unicode/unicode.h"

namespace lockstep {
namespace {

using Cells = std::vector<std::string>;

// A word may hold spaces where tabs part the columns.
Cells cells_of(const std::string& line) {
  const bool has_tabs = trimmed(line).find('\t') != std::string_view::npos;
  return trimmed_parts(line, has_tabs ? "\t" : " ", white_space);
}

bool is_header(const std::string& line) {
  const Cells cells = cells_of(lower_case(line));
  const auto is_among = [](const std::string& cell, const Cells& names) {
    return std::ranges::count(names, cell) > 0;
  };
  return cells.size() > 1 && is_among(cells.front(), {"word", "token"}) &&
         is_among(cells.back(), {"tag", "label", "ner", "ner_tag"});
}

// CoNLL-2003's marks between documents, CoNLL-U's comments, and a header.
bool is_remark(const std::string& line) {
  if (is_header(line)) return true;
  return line.starts_with("-DOCSTART-") ||
         (line.starts_with("# ") && line.find('\t') == std::string::npos &&
          (line.find(" = ") != std::string::npos || line.starts_with("# new")));
}

template <class Holds>
bool all_lines(const Record& record, const Holds& holds) {
  return std::ranges::all_of(record.texts(), [&](const std::string& line) {
    return is_remark(line) || holds(line, cells_of(line));
  });
}

// Without a reader, any tag will do.
TaggedWords read_columns(const Record& record, const TaggingOptions& options,
                         const LabelReader* reader = nullptr) {
  TaggedWords sentence;
  size_t width = 0;
  bool is_numbered = !options.word_column;
  for (const Field& line : record.items()) {
    if (is_remark(line.text())) continue;
    const Cells cells = cells_of(line.text());
    const size_t word = options.word_column.value_or(1);
    const size_t tag = options.tag_column.value_or(std::max(cells.size(), word + 1));
    if (cells.size() < std::max(word, tag)) {
      line.fail(fmt::format("{} lacks a tag, or its word", excerpt(line.text())));
    }
    if (width > 0 && cells.size() != width) {
      line.fail(fmt::format("{} has {} columns, but the sentence's first line has {}",
                            excerpt(line.text()), cells.size(), width));
    }
    width = cells.size();
    if (reader != nullptr) reader->check(cells[tag - 1], line);
    sentence.words.push_back(cells[word - 1]);
    sentence.tags.push_back(cells[tag - 1]);
    is_numbered &= cells[0] == std::to_string(sentence.words.size());
  }
  if (is_numbered && width > 2 && sentence.words.size() > 2) {
    record.fail(
        "its first column counts the words; set tagging.word_column and tagging.tag_column");
  }
  return sentence;
}

// A list, which a table may hold as text.
template <class Read>
std::vector<std::string> each_in(const Field& field, const Read& read) {
  const std::optional<Record> spelled = spelled_list(field);
  std::vector<std::string> texts;
  for (const Field& item : (spelled ? *spelled : field).items()) texts.push_back(read(item));
  return texts;
}

std::vector<std::string> listed_words(const Record& record) {
  return each_in(
      record[record["words"].exists() && !record["tokens"].exists() ? "words" : "tokens"],
      [](const Field& word) { return word.text(); });
}

bool lists_words(const Record& record) {
  return record["tokens"].exists() || record["words"].exists();
}

// At white space, and around the punctuation at a word's ends, but for that of @name and #topic.
std::vector<std::string> split_words(const std::string& text) {
  std::vector<std::string> words;
  std::vector<std::pair<std::string, bool>> letters;  // of a word, and which are punctuation
  const auto end_word = [&] {
    const auto first = std::ranges::find(letters, false, &std::pair<std::string, bool>::second);
    auto end = letters.end();
    while (end != first && (end - 1)->second) --end;
    for (auto letter = letters.begin(); letter != letters.end(); ++letter) {
      if (letter <= first || letter >= end) words.emplace_back();
      words.back() += letter->first;
    }
    letters.clear();
  };
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const char32_t letter = next_character(text, at);
    if (is_python_space(letter)) {
      end_word();
    } else {
      letters.emplace_back(
          text.substr(start, at - start),
          has_property(letter, CharacterProperty::punctuation) && letter != '@' && letter != '#');
    }
  }
  end_word();
  return words;
}

}  // namespace

std::vector<Format> tagged_formats() {
  return {{.name = "lists",
           .sample = R"({"tokens": ["In", "Oslo"], "tags": ["O", "B-LOC"]})",
           .recognises = lists_words,
           .fields = {"tokens", "words", "tags", "ner_tags", "labels"}},
          {.name = "conll",
           .sample = "a word and its tag on each line, and a blank line after each sentence",
           .framing = Framing::paragraph,
           .recognises =
               [](const Record& record) {
                 return all_lines(record,
                                  [](auto&, const Cells& cells) { return cells.size() > 1; });
               },
           .recognises_prompt =
               [](const Record& record) {
                 return all_lines(record, [](const std::string& line, const Cells& cells) {
                   return cells.size() > 1 &&
                          (line.find('\t') != std::string::npos || marks_entities(cells.back()));
                 });
               }}};
}

TaggedWords tagged_words_in(const Record& record, const TaggingOptions& options) {
  const LabelReader reader(options.real_labels, "tagging.real_labels");
  if (record.is_list()) return read_columns(record, options, &reader);
  const char* name = "tags";
  for (const char* other : {"ner_tags", "labels"}) {
    if (!record[name].exists() && record[other].exists()) name = other;
  }
  TaggedWords sentence{.words = listed_words(record)};
  sentence.tags = each_in(record[name], [&](const Field& tag) { return reader.label_in(tag); });
  if (sentence.words.size() != sentence.tags.size()) {
    record.fail(
        fmt::format("it has {} words, but {} tags", sentence.words.size(), sentence.tags.size()));
  }
  return sentence;
}

bool has_only_tags_of(const LabelSet& labels, const Record& lines, const TaggingOptions& options) {
  return all_lines(lines, [&](const std::string& /*line*/, const Cells& cells) {
    const size_t tag = options.tag_column.value_or(cells.size());
    return cells.size() > 1 && tag <= cells.size() && labels.has(cells[tag - 1]);
  });
}

std::vector<std::string> words_of_prompt(const Record& record, const TaggingOptions& options) {
  if (record.is_list()) return read_columns(record, options).words;
  return !record.is_text() && lists_words(record) ? listed_words(record)
                                                  : split_words(prompt_text(record));
}

LabelSurvey survey_tags(const Deck& deck) {
  LabelSurvey found;
  found.search(deck, tagged_formats(), [&](const Format&, const Record& record) {
    return tagged_words_in(record, deck.options<TaggingOptions>()).tags;
  });
  found.settle("");
  return found;
}

}  // namespace lockstep
