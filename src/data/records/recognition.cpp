#include "data/records/recognition.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/strings.h"
#include "data/records/bare_rows.h"
#include "data/records/contents.h"
#include "data/records/field_names.h"
#include "data/records/opening.h"
#include "data/records/table_head.h"
#include "files/file_names.h"
#include "files/quantities.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

constexpr int64_t records_to_recognise = 16;
constexpr int64_t records_to_suit = 1000;
constexpr int64_t most_sampled_bytes = int64_t{4} << 20;

// Calls visit(record) while it returns true; with nothing for a malformed one, which is reported
// when its turn comes.
template <class Visit>
void visit_records(RecordReader& reader, Visit visit) {
  const RecordParser parse = reader.parser();
  for (RawRecord raw; reader.next(raw);) {
    if (raw.text.empty()) continue;
    std::optional<Record> record;
    try {
      record = parse(std::exchange(raw, {}));
    } catch (const InputError&) {
      record.reset();
    }
    if (!visit(record)) return;
  }
}

class Recogniser {
 public:
  Recogniser(const TextFile& file, const Formats& formats)
      : file_(file),
        formats_(formats),
        contents_(formats.first_edition ? Contents{file.name} : contents_of(file)) {}

  Reading recognise() const {
    if (contents_.columnar) return with_fields({.splitting = Splitting::columnar}, {});
    const Opening opening(file_);
    const bool is_json = has_json_name() || opening.looks_like_json();
    const auto as_json = [&] { return ways({.splitting = opening.splitting_for(Framing::json)}); };
    if (!is_json && !is_forced() && opening.second.starts_with("{\"")) {
      // JSON lines under a title, which is then reported instead of being learned with them.
      std::vector<Reading> ways = as_json();
      std::erase_if(ways, [&](const Reading& way) { return !format_of(way).recognises; });
      if (const auto titled = best_fit(ways, has_json_name())) return *titled;
    }
    if (!is_json || is_forced()) {
      if (const auto found = as_table_or_text(opening, !is_json)) return *found;
    }
    if (is_json || (is_forced() && formats_.columns.empty())) {
      if (const auto found = best_fit(as_json(), has_json_name())) return checked(*found);
    }
    if (is_json && formats_.first_edition && !has_json_name()) {
      const std::vector<Reading> text = ways({.splitting = Splitting::text}, Framing::text);
      if (!text.empty()) return text[0];
    }
    const std::string start = excerpt(trimmed(opening.first + opening.second));
    refuse(fmt::format("line {}: {}", opening.line, start),
           is_json ? names_in({.splitting = opening.splitting_for(Framing::json)}) : Names{});
  }

 private:
  using Names = std::vector<std::string>;

  bool is_forced() const { return !formats_.forced.empty(); }
  bool has_json_name() const {
    return has_extension(contents_.name, {".jsonl", ".ndjson", ".json"});
  }
  const Format& format_of(const Reading& reading) const { return formats_.offered[reading.format]; }

  // Whether data.format and data.columns leave it in the running.
  bool is_allowed(const Format& format) const {
    return (!is_forced() || format.name == lower_case(formats_.forced)) &&
           (!formats_.needs_columns || takes_columns(format, formats_));
  }

  // That reading, for each format of the framing.
  std::vector<Reading> ways(Reading reading, Framing framing = Framing::json) const {
    std::vector<Reading> ways;
    for (reading.format = 0; reading.format < formats_.offered.size(); ++reading.format) {
      const Format& format = format_of(reading);
      if (format.framing == framing && is_allowed(format)) ways.push_back(reading);
    }
    return ways;
  }

  std::optional<Reading> as_table_or_text(const Opening& opening, bool may_be_table) const {
    const TableHead head(file_, contents_.name, formats_);
    const bool has_rows = !ways({}, Framing::row).empty();
    may_be_table = may_be_table && !formats_.first_edition && (has_rows || !ways({}).empty());
    const auto header = may_be_table ? head.find_header() : std::nullopt;
    if ((!header || !header->names_fields) && has_extension(contents_.name, {".tsv"})) {
      std::vector<Reading> columns = ways({.splitting = Splitting::paragraphs}, Framing::paragraph);
      std::erase_if(columns, [&](const Reading& way) { return !format_of(way).recognises_prompt; });
      if (const auto found = best_fit(columns, false)) return found;
    }
    if (header) {
      const bool is_bare = !header->names_fields && has_rows && !header->dialect.is_strict();
      if (!is_bare || wants_columns()) return under_header(head, *header);
    }
    if (wants_columns()) return {};

    // A table with commas or semicolons would pass for any kind of text.
    const bool only_rows = head.is_named() && (has_rows || may_be_table);
    std::vector<Reading> ways;
    for (size_t i = 0; i < formats_.offered.size(); ++i) {
      const Format& format = formats_.offered[i];
      if (!is_allowed(format) || format.framing == Framing::json) continue;
      if (format.framing == Framing::row) {
        ways.push_back({i, Splitting::rows, head.bare_table(format)});
      } else if (!only_rows) {
        ways.push_back({i, opening.splitting_for(format.framing)});
      }
    }
    const std::optional<Reading> found = best_fit(ways, only_rows);
    if (found && found->splitting == Splitting::rows && !formats_.first_edition) {
      const Format& format = format_of(*found);
      check_bare_rows(head.rows(found->table.dialect), file_.name, format,
                      is_forced() || format.name == formats_.trusted);
    }
    if (found && may_be_table && !is_forced() && !this->ways({}, Framing::text).empty()) {
      refuse_table_as_prose(head, file_.name, format_of(*found));
    }
    return found;
  }

  Reading under_header(const TableHead& head, const TableHead::Header& header) const {
    std::vector<Reading> picking;
    for (const Reading& way : ways({}, Framing::row)) {
      const std::optional<Table> table = head.table_under(header, format_of(way));
      if (table) picking.push_back({way.format, Splitting::rows, *table});
    }
    for (const Reading& way : picking) {
      if (suits(way)) return way;
    }
    if (!header.names_fields && FieldNames(formats_).knows_fields()) {
      refuse(fmt::format("line {}: the table", header.line), header.cells);
    }
    return with_fields({.splitting = Splitting::named_rows, .table = {header.dialect, header.line}},
                       header.cells);
  }

  Reading with_fields(const Reading& reading, const Names& headings) const {
    if (const auto found = best_fit(ways(reading), true)) return checked(*found);
    refuse("the table", headings.empty() ? names_in(reading) : headings);
  }

  // The first records that are sound, and the number of all that were read.
  std::pair<std::vector<Record>, int64_t> sample(const Reading& reading, int64_t most,
                                                 const Formats& formats) const {
    const auto reader = RecordReader::open(file_, reading, formats);
    std::vector<Record> records;
    int64_t seen = 0;
    visit_records(*reader, [&](const std::optional<Record>& record) {
      if (record) records.push_back(*record);
      return ++seen < most && reader->passed().bytes < most_sampled_bytes;
    });
    return {std::move(records), seen};
  }

  bool suits(const Reading& way) const {
    const Format& format = format_of(way);
    return !format.suits || format.suits(sample(way, records_to_suit, formats_).first);
  }

  // The first format that recognises half of the first records. Failing that, one whose own errors
  // will say more than a list of formats would. `is_certain`: how the file is split, at least.
  std::optional<Reading> best_fit(const std::vector<Reading>& ways, bool is_certain) const {
    std::optional<Reading> doubtful;
    std::optional<Reading> unfilled;  // the format's field is there, but empty so far
    for (const Reading& way : ways) {
      const Format& format = format_of(way);
      if (!suits(way)) continue;
      if (is_forced()) return way;
      if (way.splitting == Splitting::paragraphs && lacks_paragraphs(file_)) continue;
      if (way.splitting == Splitting::text || !format.recognises) return way;
      const auto [records, seen] = sample(way, records_to_recognise, formats_);
      const int64_t recognised = std::ranges::count_if(records, [&](const Record& record) {
        try {
          return format.recognises(record);
        } catch (const InputError&) {
          return false;
        }
      });
      if (2 * recognised >= seen) return way;
      if (!doubtful && (recognised > 0 || (records.empty() && is_certain))) doubtful = way;
      if (!unfilled && !records.empty() && !format.fields.empty() &&
          std::ranges::count(records[0].names(), format.fields[0]) > 0) {
        unfilled = way;
      }
    }
    return doubtful ? doubtful : unfilled;
  }

  bool wants_columns() const { return formats_.needs_columns && !formats_.columns.empty(); }

  void check_unread(const Reading& reading) const {
    const Format& format = format_of(reading);
    if (!format.check_unread) return;
    const Formats all{.offered = {Format{}},
                      .columns = formats_.columns,
                      .needs_columns = formats_.needs_columns};
    std::vector<Record> records;
    try {
      records = sample(reading, records_to_suit, all).first;
    } catch (const InputError&) {
      return;  // a fault in a column that is read is reported when its turn comes
    }
    format.check_unread(records);
  }

  // Each column of data.columns must be in some record. In JSON, any record may be the first.
  Reading checked(const Reading& reading) const {
    check_unread(reading);
    if (!wants_columns()) return reading;
    const bool is_table =
        reading.splitting == Splitting::named_rows || reading.splitting == Splitting::columnar;
    std::map<std::string, std::string> missing = formats_.columns;
    int64_t sound = 0;
    visit_records(*RecordReader::open(file_, reading, formats_),
                  [&](const std::optional<Record>& record) {
                    if (!record) return true;
                    for (const std::string& name : record->names()) missing.erase(name);
                    return ++sound != (is_table ? records_to_suit : 0) && !missing.empty();
                  });
    if (sound == 0 || missing.empty()) return reading;
    throw InputError("{}: it has no column {}, which data.columns names; it has {}", file_.name,
                     excerpt(missing.begin()->second), list_names(names_in(reading)));
  }

  // The file's own names for the fields of its first record.
  Names names_in(const Reading& reading) const {
    Names names;
    visit_records(*RecordReader::open(file_, reading, {.offered = {Format{}}}),
                  [&](const std::optional<Record>& record) {
                    if (record) names = record->names();
                    return false;
                  });
    return names;
  }

  [[noreturn]] void refuse(const std::string& what, const Names& names) const {
    const std::string has = names.empty() ? "no names for its columns" : list_names(names);
    if (wants_columns()) {
      Names wanted;
      for (const auto& [field, column] : formats_.columns) wanted.push_back(column);
      throw InputError("{}: {} does not fit data.columns, which names {}; it has {}", file_.name,
                       what, list_names(wanted), has);
    }
    const Names& fields = formats_.offered[0].fields;
    throw InputError(
        "{}: {} is in none of this task's formats, which data.format names: {}{}", file_.name, what,
        list_of(formats_.offered),
        names.empty()
            ? ""
            : fmt::format(". Its fields are {}; to use one, set data.columns={{{}: NAME}}", has,
                          fields.empty() ? "FIELD" : fields[0]));
  }

  const TextFile& file_;
  const Formats& formats_;
  Contents contents_;
};

}  // namespace

Reading recognise(TextFile file, const Formats& formats) {
  check_choices(formats);
  file.opens_archives = !formats.first_edition;
  return Recogniser(file, formats).recognise();
}

}  // namespace lockstep
