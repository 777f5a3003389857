#pragma once

#include <array>
#include <fstream>

#include "core/random.h"
#include "files/quantities.h"
#include "tests/files/scratch.h"

// Seeded mutation fuzzing. LOCKSTEP_FUZZ=100 makes each test try a hundred times as many files.
namespace lockstep {

class Mutator {
 public:
  explicit Mutator(uint64_t seed) : key_(draw(1, seed)) {}

  std::string mutate(std::string bytes) {
    for (size_t edits = 1 + below(3); edits > 0 && !bytes.empty(); --edits) edit(bytes);
    return bytes;
  }

 private:
  size_t below(size_t limit) { return draw(key_, drawn_++) % limit; }

  void edit(std::string& bytes) {
    using namespace std::string_view_literals;
    // Extreme numbers in binary and in text, and what gives text its structure.
    static constexpr std::array words{"\xff\xff\xff\xff"sv,
                                      "\xff\xff\xff\x7f"sv,
                                      "\0\0\0\0"sv,
                                      "\xff\xff\xff\xff\xff\xff\xff\x7f"sv,
                                      "\0\0\0\0\0\0\0\x80"sv,
                                      "\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f"sv,
                                      "9223372036854775807"sv,
                                      "1e999"sv,
                                      "-1"sv,
                                      "0"sv,
                                      "\""sv,
                                      "\\"sv,
                                      "\\ud800"sv,
                                      "["sv,
                                      "]"sv,
                                      "{"sv,
                                      "}"sv,
                                      ","sv,
                                      "\n"sv,
                                      "\r"sv,
                                      "\t"sv};
    const size_t at = below(bytes.size());
    const std::string_view word = words[below(words.size())];
    const size_t length = 1 + below(16);
    switch (below(12)) {
      case 0: bytes.resize(at); break;
      case 1: bytes.erase(at, length); break;
      case 2: bytes.insert(at, word); break;
      case 3: bytes.insert(at, bytes.substr(below(bytes.size()), length)); break;
      case 4:
      case 5: bytes.replace(at, word.size(), word); break;
      case 6:
      case 7: bytes[at] = bytes[below(bytes.size())]; break;
      case 8:
      case 9: bytes[at] = static_cast<char>(bytes[at] ^ 1 << below(8)); break;
      default: bytes[at] = static_cast<char>(below(256));
    }
  }

  uint64_t key_;
  uint64_t drawn_ = 0;
};

inline int64_t fuzzing_rounds(int64_t usual) {
  const char* factor = std::getenv("LOCKSTEP_FUZZ");
  return usual * parse_count(factor != nullptr ? factor : "1").value_or(1);
}

inline void write_quickly(const fs::path& path, const std::string& content) {
  fs::remove(path);  // truncating a file makes some file systems wait for the disk
  std::ofstream(path, std::ios::binary) << content;
}

// Writes damaged copies of `sound` to `path`. For each, `read` must return, or refuse it with one
// line that names it or its folder. Both must happen, or the damage did not reach far.
// `whole` makes a file of the damaged bytes, where they are only a part of it.
inline void fuzz(const std::string& sound, const fs::path& path, int64_t rounds,
                 const std::function<void()>& read,
                 const std::function<std::string(std::string)>& whole = std::identity{}) {
  rounds = fuzzing_rounds(rounds);
  int64_t refused = 0;
  for (int64_t seed = 0; seed < rounds; ++seed) {
    write_quickly(path, whole(Mutator(seed).mutate(sound)));
    std::string error;
    ASSERT_NO_THROW(error = error_of(read)) << "seed " << seed;
    if (error == "no error") continue;
    ASSERT_THAT(error, HasSubstr(*path.begin())) << "seed " << seed;
    ++refused;
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, rounds);
}

}  // namespace lockstep
