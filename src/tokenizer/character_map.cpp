#include "tokenizer/character_map.h"

#include <cstring>

#include "files/utf8.h"
#include "tokenizer/unicode/unicode.h"

namespace lockstep {
namespace {

constexpr uint32_t is_value = 1U << 31;  // the unit holds a replacement's place, and no label
constexpr uint32_t ends_key = 1 << 8;

uint32_t first_number(std::string_view bytes) {
  uint32_t number = 0;
  std::memcpy(&number, bytes.data(), sizeof number);
  return number;
}

uint32_t offset_to_children(uint32_t unit) { return unit >> 10 << ((unit & 1 << 9) >> 6); }

}  // namespace

bool CharacterMap::is_valid(std::string_view bytes) {
  if (bytes.size() < 4 || first_number(bytes) > bytes.size() - 4) return false;
  const std::string_view replacements = CharacterMap(bytes).replacements_;
  return valid_utf8_length(replacements) == replacements.size();
}

CharacterMap::CharacterMap(std::string_view bytes)
    : units_(bytes.substr(4, first_number(bytes))),
      replacements_(bytes.substr(4 + units_.size())) {}

// Outside the array, one that no byte leads to and whose replacement is outside too.
uint32_t CharacterMap::unit(size_t index) const {
  return index < units_.size() / 4 ? first_number(units_.substr(4 * index)) : ~0U;
}

std::optional<std::string_view> CharacterMap::replacement(std::string_view text) const {
  size_t node = offset_to_children(unit(0));
  for (const uint8_t byte : text) {
    const uint32_t child = unit(node ^ byte);
    if (byte == 0 || (child & (is_value | 0xff)) != byte) break;
    node ^= byte ^ offset_to_children(child);
    if ((child & ends_key) == 0) continue;
    const size_t start = unit(node) & ~is_value;
    if (start >= replacements_.size() || continues_character(replacements_[start])) break;
    return replacements_.substr(start, replacements_.find('\0', start) - start);
  }
  return std::nullopt;
}

std::string CharacterMap::apply(std::string_view text) const {
  std::string result;
  result.reserve(text.size());
  for (size_t at = 0; at < text.size();) {
    const bool stands_alone = at + 1 < text.size() && text[at] != '\r' &&
                              ((text[at] | text[at + 1]) & 0x80) == 0;  // ASCII before ASCII
    const size_t end = stands_alone ? at + 1 : end_of_grapheme(text, at);
    const auto whole = end - at < 6 ? replacement(text.substr(at, end - at)) : std::nullopt;
    if (whole) {
      result += *whole;
      at = end;
    } else if (stands_alone) {
      result += text[at++];
    }
    while (at < end) {
      const size_t start = at;
      next_character(text, at);
      const std::string_view character = text.substr(start, at - start);
      result += replacement(character).value_or(character);
    }
  }
  return result;
}

}  // namespace lockstep
