#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

// A view of SentencePiece's precompiled_charsmap: the size of a double-array trie, that trie, and
// the replacements that it points to, each ending in a zero byte.
class CharacterMap {
 public:
  static bool is_valid(std::string_view bytes);
  explicit CharacterMap(std::string_view bytes);

  // As `tokenizers` applies it, which is by graphemes and not quite SentencePiece's way.
  std::string apply(std::string_view text) const;

 private:
  uint32_t unit(size_t index) const;
  // For the shortest start of `text` that has one.
  std::optional<std::string_view> replacement(std::string_view text) const;

  std::string_view units_;
  std::string_view replacements_;
};

}  // namespace lockstep
