#pragma once

#include <map>

#include "files/files.h"

namespace lockstep {

struct ZipMember {
  int64_t offset = 0;  // of its content in the file
  int64_t bytes = 0;
};

// Where the members of an uncompressed zip file lie. Zip libraries keep that to themselves, but a
// rank reads only its slices of a tensor.
std::map<std::string, ZipMember> read_zip_members(const InputFile& file);

}  // namespace lockstep
