#include "data/records/discards.h"

#include "comm/fields.h"
#include "core/error.h"
#include "core/log.h"
#include "files/quantities.h"

namespace lockstep {

void Discards::Kind::add(int64_t more, std::string_view where) {
  if (count == 0 && more > 0) first = where;
  count += more;
}

void Discards::add(const Discards& later) {
  cut.add(later.cut.count, later.cut.first);
  dropped.add(later.dropped.count, later.dropped.first);
  skipped.add(later.skipped.count, later.skipped.first);
}

void Discards::report(std::string_view name) const {
  const auto warn = [&](const Kind& kind, const char* unit, const char* fate) {
    if (kind.count == 0) return;
    log::warn("{}: {} {}{} {}; the first: {}", name, kind.count, unit,
              kind.count == 1 ? " was" : "s were", fate, kind.first);
  };
  warn(cut, "example", "cut short");
  warn(dropped, "example", "dropped");
  warn(skipped, "malformed record", "skipped");
}

std::string Discards::to_text() const {
  Fields fields;
  for (const Kind* kind : {&cut, &dropped, &skipped}) {
    fields.insert(fields.end(), {std::to_string(kind->count), kind->first});
  }
  return pack(fields);
}

Discards Discards::from_text(std::string_view text, const std::string& where) {
  const Fields fields = unpack(text);
  Discards discards;
  size_t at = 0;
  for (Kind* kind : {&discards.cut, &discards.dropped, &discards.skipped}) {
    const std::optional<int64_t> count =
        fields.size() == 6 ? parse_count(fields[at]) : std::nullopt;
    if (!count) throw InputError("{}: the file is damaged", where);
    *kind = {*count, fields[at + 1]};
    at += 2;
  }
  return discards;
}

}  // namespace lockstep
