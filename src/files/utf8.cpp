#include "files/utf8.h"

#include <fmt/format.h>

#include <cstdint>

#include "core/error.h"

namespace lockstep {
namespace {

struct Sequence {
  size_t length;  // of the character, or of as much as could begin one
  bool valid;
};

// Table 3-7 of the Unicode standard: no overlong forms, no surrogates, nothing past U+10FFFF.
Sequence sequence_at(std::string_view text, size_t at) {
  const auto lead = static_cast<uint8_t>(text[at]);
  if (lead < 0x80) return {1, true};
  if (lead < 0xc2 || lead > 0xf4) return {1, false};
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  for (size_t i = 1; i < length; ++i) {
    if (at + i == text.size()) return {i, false};
    const auto byte = static_cast<uint8_t>(text[at + i]);
    if (byte < low || byte > high) return {i, false};
    low = 0x80;
    high = 0xbf;
  }
  return {length, true};
}

}  // namespace

size_t valid_utf8_length(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    if (static_cast<uint8_t>(text[at]) < 0x80) {
      ++at;
      continue;
    }
    const Sequence sequence = sequence_at(text, at);
    if (!sequence.valid) break;
    at += sequence.length;
  }
  return at;
}

std::string valid_utf8(std::string_view bytes) {
  std::string text;
  for (size_t at = 0; at < bytes.size();) {
    const Sequence sequence = sequence_at(bytes, at);
    text += sequence.valid ? bytes.substr(at, sequence.length) : "\uFFFD";
    at += sequence.length;
  }
  return text;
}

void append_utf8(std::string& text, char32_t character) {
  if (character < 0x80) {
    text += static_cast<char>(character);
    return;
  }
  int following = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xff80 >> following | character >> (6 * following));
  while (following-- > 0) text += static_cast<char>(0x80 | (character >> (6 * following) & 0x3f));
}

char32_t next_character(std::string_view text, size_t& at) {
  const auto lead = static_cast<uint8_t>(text[at++]);
  if (lead < 0x80) return lead;
  int following = lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3;
  char32_t character = lead & (0x3f >> following);
  while (following-- > 0) character = character << 6 | (text[at++] & 0x3f);
  return character;
}

std::string on_one_line(std::string_view bytes) {
  const std::string text = valid_utf8(bytes);
  std::string line;
  for (size_t at = 0; at < text.size();) {
    const char32_t character = next_character(text, at);
    if (character == '\n' || character == '\t') {
      line += character == '\n' ? "\\n" : "\\t";
    } else if (character < ' ' || (character >= 0x7f && character < 0xa0)) {
      line += fmt::format("\\x{:02x}", uint32_t{character});
    } else {
      append_utf8(line, character);
    }
  }
  return line;
}

std::string excerpt(std::string_view text) {
  constexpr size_t most_bytes = 60;
  const std::string shown = without_controls(valid_utf8(text.substr(0, most_bytes)));
  return "'" + shown + (text.size() > most_bytes ? "...'" : "'");
}

}  // namespace lockstep
