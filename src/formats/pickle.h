#pragma once

#include <deque>
#include <vector>

#include "files/byte_reader.h"

namespace lockstep {

// A Python pickle as inert data. Where Python would import a name or call it, this only notes that
// the pickle asks for it.
class Pickle {
 public:
  enum class Kind : uint8_t {
    other,      // None, a float, or an integer beyond 64 bits
    integer,    // or a flag
    text,       // or bytes
    name,       // such as torch.FloatStorage
    sequence,   // a list or a tuple
    mapping,    // keys and values in turns
    call,       // of the name in `text`, with `items` as arguments
    reference,  // to data outside the pickle, which `items` describe
  };
  struct Value {
    Kind kind = Kind::other;
    int64_t integer = 0;
    std::string text;
    std::vector<Value*> items;  // these may form cycles
  };

  // Reads up to its end mark. A name that is not `allowed` is an InputError. An OrderedDict
  // becomes a mapping.
  Pickle(ByteReader& reader, bool (*allowed)(std::string_view name));
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Value& root() const { return *root_; }
  const std::deque<Value>& values() const { return values_; }

 private:
  class Parser;
  std::deque<Value> values_;
  const Value* root_;
};

}  // namespace lockstep
