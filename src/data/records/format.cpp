#include "data/records/format.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <optional>

#include "core/error.h"
#include "data/records/discards.h"
#include "data/records/field_names.h"
#include "data/records/recognition.h"
#include "files/quantities.h"
#include "files/utf8.h"

namespace lockstep {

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

Formats prompt_formats(const std::vector<Format>& trained,
                       const std::map<std::string, std::string>& columns) {
  Format records{.name = "jsonl", .sample = R"({"prompt": "..."})", .fields = {"prompt", "text"}};
  for (const Format& format : trained) {
    records.fields.insert(records.fields.end(), format.fields.begin(), format.fields.end());
    if (format.framing != Framing::json || !format.fields.empty()) continue;
    records.fields.clear();
    break;
  }
  Formats formats{.offered = {records}, .columns = columns, .needs_columns = false};
  for (const Format& format : trained) {
    if (!format.recognises_prompt) continue;
    formats.offered.emplace_back(format).recognises = format.recognises_prompt;
  }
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
