#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep {

// What did not get from raw files into shards as it was.
struct Discards {
  struct Kind {
    int64_t count = 0;
    std::string first;  // its place, and the cause if there is one

    void add(int64_t more, std::string_view where);
  };
  Kind cut;      // examples
  Kind dropped;  // examples
  Kind skipped;  // malformed records

  void add(const Discards& later);
  // A line for each kind that occurred, starting with `name`.
  void report(std::string_view name) const;

  std::string to_text() const;
  static Discards from_text(std::string_view text, const std::string& where);
};

}  // namespace lockstep
