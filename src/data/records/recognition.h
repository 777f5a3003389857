#pragma once

#include "data/records/format.h"
#include "data/records/record_reader.h"

namespace lockstep {

// How one file is read. Plain bytes, so that ranks can exchange it.
struct Reading {
  size_t format = 0;  // among those offered
  Splitting splitting = Splitting::text;
  int64_t header_line = 0;  // or 0 if there is none
  Table table;

  bool is_record(const RawRecord& raw) const {
    return !raw.text.empty() && raw.line != header_line;
  }
  Record parse(RawRecord raw, const std::string& file) const;
};

// From the file's first records. If no format fits, the InputError lists them.
Reading recognise(const TextFile& file, const Formats& formats);

}  // namespace lockstep
