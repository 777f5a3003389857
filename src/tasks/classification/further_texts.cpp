#include "tasks/classification/further_texts.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "core/strings.h"
#include "files/json.h"
#include "files/quantities.h"
#include "files/utf8.h"
#include "tasks/classification/records.h"

namespace lockstep {
namespace {

// "userName_2" has the words user and name.
std::vector<std::string> words_of_heading(const std::string& heading) {
  std::string spaced;
  uint8_t last = ' ';
  for (const uint8_t byte : heading) {
    if (std::isupper(byte) != 0 && std::islower(last) != 0) spaced += ' ';
    spaced += std::isalpha(byte) != 0 ? static_cast<char>(std::tolower(byte)) : ' ';
    last = byte;
  }
  std::vector<std::string> words = trimmed_parts(spaced, " ", " ");
  std::erase_if(words, [](const std::string& word) { return word.size() == 1; });
  return words;
}

bool is_listed_in(std::string_view list, const std::string& word) {
  return list.find(" " + word + " ") != std::string_view::npos;
}

bool names_metadata(const std::string& heading) {
  constexpr std::string_view usual =
      " address agent annotator at author categories category class date datetime file "
      "genre id ids idx index keyword keywords licence license link location meta "
      "metadata parse path split tags time timestamp timezone topic type url user ";
  // A CSV's headings come in lower case, which joins the words of productName.
  return std::ranges::any_of(words_of_heading(heading), [&](const std::string& word) {
    return is_listed_in(usual, word) || word.starts_with("label") || word.ends_with("name");
  });
}

// Such a column counts however short its texts are.
bool names_text(const std::string& heading) {
  constexpr std::string_view usual =
      " answer body candidate claim content context document evidence hypothesis pair paragraph "
      "passage premise prompt question reply response sentence text ";
  const std::vector<std::string> words = words_of_heading(heading);
  return !words.empty() && is_listed_in(usual, words.back());
}

// Four words, or as much of a script without spaces, whose letters take three bytes.
bool is_prose(const std::string& text) {
  const auto is_word = [](const std::string& word) {
    const auto first = static_cast<uint8_t>(word[0]);
    return first >= 0x80 || (std::isalpha(first) != 0 && word.find('/') == std::string::npos);
  };
  return std::ranges::count_if(trimmed_parts(text, " ", white_space), is_word) >= 4 ||
         std::ranges::count_if(text, [](uint8_t byte) { return (byte & 0xf0) == 0xe0; }) >= 8;
}

// Of a text or a list of texts; empty for anything else.
std::string words_in_field(const Field& field) {
  if (field.is_text()) return parse_number(field.text()) ? "" : std::string(trimmed(field.text()));
  std::string words;
  for (const Field& item : field.is_list() ? field.items() : std::vector<Field>()) {
    if (item.is_text()) words += item.text() + " ";
  }
  return words;
}

struct UnreadColumn {
  const Record* first = nullptr;
  size_t filled = 0;
  size_t in_prose = 0;
  std::set<std::string> values;

  // What never changes tells nothing about a label.
  bool holds_prose() const { return 2 * in_prose >= filled && (values.size() > 1 || filled == 1); }
};

}  // namespace

void refuse_further_texts(std::span<const Record> records) {
  std::map<std::string, UnreadColumn> unread;
  for (const Record& record : records) {
    const std::vector<std::string> read = text_fields_in(record);
    for (const std::string& name : record.names()) {
      if (std::ranges::count(read, name) > 0 || names_metadata(name)) continue;
      std::string words = words_in_field(record[name]);
      if (words.empty() || !record[read[0]].exists()) continue;
      UnreadColumn& column = unread[name];
      if (column.filled++ == 0) column.first = &record;
      column.in_prose += is_prose(words) ? 1 : 0;
      column.values.insert(std::move(words));
    }
  }
  for (const auto& [name, column] : unread) {
    if (!names_text(name) && !column.holds_prose()) continue;
    const Record& record = *column.first;
    const std::vector<std::string> read = text_fields_in(record);
    if (read.size() == 2) {
      record[name].fail(
          fmt::format("it is a third text, and a model reads two; name them, as in "
                      "data.columns={{text: {}, text_pair: {}}}",
                      read[0], read[1]));
    }
    record[name].fail(
        fmt::format("it may be the pair of `{0}`; set data.columns={{text: {0}, text_pair: {1}}} "
                    "to read both, or data.columns={{text: {0}}} to leave it out",
                    read[0], on_one_line(name)));
  }
}

}  // namespace lockstep
