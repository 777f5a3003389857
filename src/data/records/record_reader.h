#pragma once

#include <array>

#include "core/digest.h"
#include "data/records/record.h"
#include "files/line_reader.h"

namespace lockstep {

inline constexpr int64_t longest_record = int64_t{64} << 20;

// How a file is split: a Framing, with JSON's two forms apart.
enum class Splitting : uint8_t { text, lines, paragraphs, rows, json_lines, json_document };

// A record that is not parsed yet, since that can be left to another thread.
struct RawRecord {
  std::string text;  // empty for a blank line. With Splitting::text, a line or a part of one
  int64_t line = 0;
  int64_t number = 0;  // in a JSON document, which may have one line only; otherwise 0
};

// Splits a file into records, and holds one at a time. Its errors are those that leave the rest of
// the file in doubt, which skipping a record would not mend.
class RecordReader {
 public:
  // Between two records. Plain bytes, so that ranks can exchange it.
  struct Position {
    LineReader::Position text;
    int64_t records = 0;
    bool in_array = false;
  };
  // The clean text that has been read.
  struct Passed {
    int64_t bytes = 0;
    Digest digest;
  };

  RecordReader(const TextFile& file, Splitting splitting);

  bool next(RawRecord& record);

  Position position() const;
  // For a new reader, to a position that another one gave.
  void skip_to(const Position& position);
  Passed& passed() { return passed_; }

 private:
  bool has_text();
  std::string_view take(size_t bytes);
  void append(RawRecord& record, size_t bytes);
  bool append_line(RawRecord& record);
  bool find_element();
  bool next_element(RawRecord& record);

  LineReader lines_;
  Splitting splitting_;
  std::string_view rest_;  // of the last part that `lines_` gave
  Position position_;      // of `rest_`
  Passed passed_;
};

// How rows become cells.
struct Table {
  // Those that a header has picked, in their order. With none, all are kept.
  std::array<int16_t, 8> columns{};
  size_t count = 0;
  // Otherwise quotes are text, except around a cell with doubled ones, which only a writer of
  // tables leaves.
  bool is_all_quoted = false;
};
bool has_quoted_cells(std::string_view row);  // all of them

Record parse(RawRecord raw, const std::string& file, Splitting splitting, const Table& table);

}  // namespace lockstep
