#include "data/records/format.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <optional>

#include "core/error.h"
#include "data/records/discards.h"
#include "data/records/field_names.h"
#include "data/records/recognition.h"
#include "files/json.h"
#include "files/quantities.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

// A table without its answers still has its prompts under one of their usual headings.
Format prompt_records(const std::vector<Format>& trained) {
  Format records{.name = "jsonl", .sample = R"({"prompt": "..."})", .fields = {"prompt", "text"}};
  std::vector<std::string> marks = records.fields, headings;
  bool reads_all = false;
  for (const Format& format : trained) {
    std::ranges::copy(format.fields, std::back_inserter(records.fields));
    reads_all |= format.framing == Framing::json && format.fields.empty();
    if (!format.fields.empty()) marks.push_back(format.fields[0]);
    if (!format.headings.empty()) headings = format.headings[0];
    if (format.check_unread) records.check_unread = format.check_unread;
  }
  std::ranges::copy(headings, std::back_inserter(records.fields));
  if (reads_all) records.fields.clear();
  if (headings.empty()) return records;
  records.as_prompt = [marks, headings](const Record& record) {
    const auto exists = [&](const std::string& name) { return record[name].exists(); };
    const auto heading = std::ranges::find_if(headings, exists);
    if (heading == headings.end() || std::ranges::any_of(marks, exists)) return record;
    return Record::of_object(record.where(), {{headings[0], record[*heading].text()}});
  };
  return records;
}

}  // namespace

std::string list_of(const std::vector<Format>& formats) {
  std::string list;
  for (const Format& format : formats) {
    if (format.suits) continue;  // another has its name
    list += fmt::format("{}{} ({})", list.empty() ? "" : "; ", format.name, format.sample);
  }
  return list;
}

void check_choices(const Formats& formats) {
  const auto is_chosen = [&](const Format& format) {
    return formats.forced.empty() || format.name == lower_case(formats.forced);
  };
  if (std::ranges::none_of(formats.offered, is_chosen)) {
    throw InputError("{}: this task has no format {}; it has: {}", formats.where,
                     excerpt(formats.forced), list_of(formats.offered));
  }
  FieldNames(formats).check();
  for (const Format& format : formats.offered) {
    if (is_chosen(format) && takes_columns(format, formats)) return;
  }
  throw InputError("data.columns: no {} has all of these fields; the formats are: {}",
                   formats.forced.empty() ? "one format" : "format that data.format allows",
                   list_of(formats.offered));
}

Formats prompt_formats(const Formats& trained) {
  Formats formats{.columns = trained.columns, .needs_columns = false, .trusted = trained.forced};
  const auto offer_own = [&](bool are_json) {
    for (const Format& format : trained.offered) {
      if (!format.recognises_prompt || (format.framing == Framing::json) != are_json) continue;
      formats.offered.emplace_back(format).recognises = format.recognises_prompt;
    }
  };
  offer_own(true);  // first, since the next takes any object
  formats.offered.push_back(prompt_records(trained.offered));
  offer_own(false);
  formats.offered.push_back({"lines", "a prompt on each line", Framing::line});
  return formats;
}

void for_each_record(const std::string& file, const Formats& formats,
                     const std::function<void(const Format&, const Record&)>& visit) {
  // Recognition reads a file's start several times, which a pipe does not allow.
  std::optional<ScratchFile> copy;
  if (!is_file(file) && !is_folder(file)) {
    std::ifstream pipe(file, std::ios::binary);
    if (!pipe) throw InputError("{}: cannot read: {}", file, std::strerror(errno));
    copy.emplace();
    for (std::string block(1 << 16, '\0'); pipe;) {
      pipe.read(block.data(), std::ssize(block));
      copy->append(std::string_view(block).substr(0, pipe.gcount()));
    }
  }
  const TextFile text{copy ? copy->path() : fs::path(file), file, formats.skip_bad};
  Reading reading = recognise(text, formats);
  if (reading.splitting == Splitting::text) reading.splitting = Splitting::lines;

  const auto reader = RecordReader::open(text, reading, formats);
  const RecordParser parse = reader->parser();
  Discards discards;
  for (RawRecord raw; reader->next(raw);) {
    if (raw.text.empty()) continue;
    try {
      visit(formats.offered[reading.format], parse(raw));
    } catch (const InputError& error) {
      if (!formats.skip_bad) throw;
      discards.skipped.add(1, error.what());
    }
  }
  discards.report(file);
}

}  // namespace lockstep
