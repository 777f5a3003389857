#include "data/records/record_reader.h"

#include <algorithm>
#include <optional>
#include <span>

#include "core/error.h"
#include "core/strings.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

// Follows one JSON value byte by byte, only to find where it ends.
class JsonEnd {
 public:
  // How much of `text` belongs to the value.
  size_t scan(std::string_view text) {
    for (size_t at = 0; at < text.size(); ++at) {
      const char byte = text[at];
      if (in_string_) {
        in_string_ = escaped_ || byte != '"';
        escaped_ = !escaped_ && byte == '\\';
      } else if (byte == '"') {
        in_string_ = true;
      } else if (byte == '{' || byte == '[') {
        ++depth_;
      } else if (depth_ == 0 && (byte == ',' || byte == ']' || byte == '\n')) {
        found_ = true;
        return at;
      } else if ((byte == '}' || byte == ']') && --depth_ <= 0) {
        found_ = true;
        return at + 1;
      }
    }
    return text.size();
  }

  bool found() const { return found_; }
  bool in_string() const { return in_string_; }

 private:
  int64_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
  bool found_ = false;
};

// What "a ""b""" stands for, if the cell has that form.
std::optional<std::string> unquoted(std::string_view cell) {
  if (cell.size() < 2 || !cell.starts_with('"') || !cell.ends_with('"')) return {};
  cell = cell.substr(1, cell.size() - 2);
  std::string text;
  for (size_t at = 0; at < cell.size(); ++at) {
    if (cell[at] == '"' && cell.substr(++at, 1) != "\"") return {};
    text += cell[at];
  }
  return text;
}

std::vector<std::string> cells_of(std::string_view row, const Table& table,
                                  const std::string& where) {
  std::vector<std::string> cells = split_at(row, "\t");
  for (std::string& cell : cells) {
    std::optional<std::string> text = unquoted(cell);
    if (text && (table.is_all_quoted || text->find('"') != std::string::npos))
      cell = std::move(*text);
  }
  if (table.count == 0) {
    while (!cells.empty() && is_blank(cells.back())) cells.pop_back();  // spreadsheets pad rows
    return cells;
  }
  std::vector<std::string> picked;
  for (const int16_t column : std::span(table.columns).first(table.count)) {
    if (column >= std::ssize(cells)) {
      throw InputError("{}: column {}: missing, though the header names it", where, column + 1);
    }
    picked.push_back(std::move(cells[column]));
  }
  return picked;
}

}  // namespace

bool has_quoted_cells(std::string_view row) {
  return std::ranges::all_of(split_at(row, "\t"),
                             [](const std::string& cell) { return unquoted(cell).has_value(); });
}

RecordReader::RecordReader(const TextFile& file, Splitting splitting)
    // Running text has no record to skip.
    : lines_(TextFile{file.path, file.name, file.unchecked && splitting != Splitting::text}),
      splitting_(splitting) {}

RecordReader::Position RecordReader::position() const {
  return {rest_.empty() ? lines_.position() : position_.text, position_.records,
          position_.in_array};
}

void RecordReader::skip_to(const Position& position) {
  lines_.skip_to(position.text);
  position_ = position;
}

bool RecordReader::has_text() {
  if (!rest_.empty()) return true;
  position_.text = lines_.position();
  rest_ = lines_.next_part();
  return !rest_.empty();
}

std::string_view RecordReader::take(size_t bytes) {
  const std::string_view text = rest_.substr(0, bytes);
  rest_.remove_prefix(text.size());
  position_.text.byte += std::ssize(text);
  passed_.bytes += std::ssize(text);
  passed_.digest.add_bytes(text.data(), text.size());
  return text;
}

void RecordReader::append(RawRecord& record, size_t bytes) {
  record.text += take(bytes);
  if (std::ssize(record.text) <= longest_record) return;
  throw InputError("{}: line {}: the record that starts here is over the limit of {} MiB{}",
                   lines_.name(), record.line, longest_record >> 20,
                   splitting_ == Splitting::paragraphs ? "; a blank line ends a record" : "");
}

// Says whether the line had any text; a blank one leaves no trace.
bool RecordReader::append_line(RawRecord& record) {
  const size_t start = record.text.size();
  do {
    append(record, rest_.size());
  } while (!record.text.ends_with('\n') && has_text());
  if (is_blank(std::string_view(record.text).substr(start))) record.text.resize(start);
  return record.text.size() > start;
}

bool RecordReader::find_element() {
  while (has_text()) {
    take(rest_.find_first_not_of(" \t\r\n,"));
    if (rest_.empty()) continue;
    if (rest_[0] != (position_.in_array ? ']' : '[')) {
      if (position_.in_array || rest_[0] == '{') return true;
      throw InputError("{}: line {}: expected a JSON array or object, but found {}", lines_.name(),
                       position_.text.line, excerpt(rest_));
    }
    position_.in_array = !position_.in_array;
    take(1);
  }
  if (!position_.in_array) return false;
  throw InputError("{}: line {}: the file ends before its JSON array does: it is truncated",
                   lines_.name(), position_.text.line - 1);
}

bool RecordReader::next_element(RawRecord& record) {
  if (!find_element()) return false;
  record.line = position_.text.line;
  record.number = ++position_.records;
  for (JsonEnd end; !end.found();) {
    if (!has_text()) {
      throw InputError(
          "{}: line {}: record {} never ends: it lacks a bracket, or the file is "
          "truncated",
          lines_.name(), record.line, record.number);
    }
    append(record, end.scan(rest_));
    if (end.in_string() && record.text.ends_with('\n')) {
      throw InputError("{}: line {}: a string of record {} does not end on its line", lines_.name(),
                       position_.text.line, record.number);
    }
  }
  return true;
}

bool RecordReader::next(RawRecord& record) {
  record.text.clear();
  if (splitting_ == Splitting::json_document) return next_element(record);
  if (!has_text()) return false;
  record.line = position_.text.line;
  if (splitting_ == Splitting::text) {
    record.text = take(rest_.size());
    return true;
  }
  while (append_line(record) && splitting_ == Splitting::paragraphs && has_text()) {
  }
  if (!record.text.empty()) record.text.pop_back();
  return true;
}

Record parse(RawRecord raw, const std::string& file, Splitting splitting, const Table& table) {
  std::string where = fmt::format("{}: line {}", file, raw.line);
  if (raw.number > 0) where += fmt::format(" (record {})", raw.number);
  if (const size_t valid = valid_utf8_length(raw.text); valid < raw.text.size()) {
    throw InputError("{}: byte 0x{:02X} is not valid UTF-8", where, uint8_t(raw.text[valid]));
  }
  switch (splitting) {
    case Splitting::text:
    case Splitting::lines: return Record::of_text(std::move(where), std::move(raw.text));
    case Splitting::paragraphs:
      return Record::of_list(std::move(where), "its line", split_at(raw.text, "\n"));
    case Splitting::rows: return Record::of_list(where, "column", cells_of(raw.text, table, where));
    case Splitting::json_lines:
    case Splitting::json_document: break;
  }
  return Record::of_json(std::move(where), raw.text, raw.line);
}

}  // namespace lockstep
