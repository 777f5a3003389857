#pragma once

#include <functional>

#include "data/example.h"
#include "data/records/record.h"

// How a task tells the data readers what its raw files look like, and what to make of them.
namespace lockstep {

// What a record is. Blank lines are never one.
enum class Framing : uint8_t {
  text,       // none: the files' text is encoded whole and cut into rows of max_length
  line,       // record.text()
  paragraph,  // record.items() or texts(): the lines up to a blank one
  row,        // record.items() or texts(): the cells of a row of TSV, or of CSV with a header
  json,       // record["name"]: a JSON object, or a row of CSV, TSV, Parquet or Arrow
};

// What became of one record.
struct Yield {
  std::vector<Example> examples;
  int64_t cut = 0;
  int64_t dropped = 0;
  std::string why_dropped;

  // `was_cut`: it lost tokens to a limit.
  void add(Example example, bool was_cut = false) {
    examples.push_back(std::move(example));
    cut += was_cut ? 1 : 0;
  }
  // Counts an example that cannot be used. `why` is such as "it is over data.max_length".
  void drop(std::string why) {
    if (dropped++ == 0) why_dropped = std::move(why);
  }
};

struct Format {
  std::string name;    // for data.format
  std::string sample;  // for messages: {"text": "..."}, or a few words
  Framing framing = Framing::json;
  // A file has the first of the task's formats that recognises half of its first records; JSON is
  // shown to JSON formats only, and other text to the others. Without this function, or with
  // Framing::text, every record passes: list such a format after those that it would hide.
  std::function<bool(const Record&)> recognises;
  // Runs on many threads at once. If it throws an InputError, the whole record is malformed.
  std::function<void(const Record&, Yield&)> convert;
  // All top-level fields that it reads, first the one that marks it. data.columns may name these,
  // and a table's other columns are not read. If a JSON format lists none, all columns are.
  std::vector<std::string> fields;
  // For a format that shares its name with a later one: whether a file is for this one, by up to a
  // thousand of its first records.
  std::function<bool(const std::vector<Record>&)> suits;

  // May refuse a file by its first records, which here have all their columns.
  std::function<void(const std::vector<Record>&)> check_unread;

  // For a format that `predict` takes in its own way: whether a record is surely one, and no bare
  // prompt. Paragraphs that have it may pass for TSV.
  std::function<bool(const Record&)> recognises_prompt;
  // What Task::read_prompt gets of such a record, if not the record itself.
  std::function<Record(const Record&)> as_prompt;

  // Framing::row: each column's usual headings, in lower case, first its field. If the first row
  // names every column, it is a header, and the records hold those columns only, in this order.
  std::vector<std::vector<std::string>> headings;
  // Framing::text: the tokens around each row, within max_length.
  std::vector<int32_t> opening;
  std::vector<int32_t> closing;
  // And those before each file's text, and between two files. Without the second, a file ends a
  // row.
  std::vector<int32_t> start_of_file;
  std::vector<int32_t> separator;
};

// The formats that a task offers, and the user's say.
struct Formats {
  std::vector<Format> offered;
  std::string forced;     // data.format, or empty to go by each file's content
  std::string where;      // starts errors about `forced`: deck.where("data.format")
  bool skip_bad = false;  // malformed records are counted, instead of ending the run
  std::map<std::string, std::string> columns;  // data.columns
  bool first_edition = false;                  // see Deck::keeps_first_edition
  bool needs_columns = true;                   // false: a file may lack those of `columns`
  std::string trusted;                         // like `forced`, but a file may have another format
};

// With their samples, for messages.
std::string list_of(const std::vector<Format>& formats);
// Refuses a data.format or data.columns that no file could fit.
void check_choices(const Formats& formats);

// What `predict --input` takes: lines, records with `prompt` or `text`, and what training takes.
Formats prompt_formats(const Formats& trained);

// Streams one file on this rank, as for `predict --input`. Framing::text counts as Framing::line.
void for_each_record(const std::string& file, const Formats& formats,
                     const std::function<void(const Format&, const Record&)>& visit);

}  // namespace lockstep
