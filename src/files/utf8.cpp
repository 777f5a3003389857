#include "files/utf8.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/error.h"

namespace lockstep {
namespace {

// The bytes of the first character; negative if they are not valid.
ptrdiff_t decode(std::string_view text, int32_t& character) {
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text),
                          &character);
}

// Whether more bytes could make one valid character of these two or three.
bool begins_character(std::string_view bytes) {
  int32_t character = 0;
  return decode(std::string(bytes) + "\x80\x80", character) > std::ssize(bytes);
}

}  // namespace

size_t valid_utf8_length(std::string_view text) {
  size_t at = 0;
  for (int32_t character = 0; at < text.size();) {
    const bool is_ascii = static_cast<uint8_t>(text[at]) < 0x80;
    const ptrdiff_t length = is_ascii ? 1 : decode(text.substr(at), character);
    if (length < 0) break;
    at += length;
  }
  return at;
}

std::string valid_utf8(std::string_view bytes) {
  std::string text;
  for (size_t end = 0; (end = valid_utf8_length(bytes)) < bytes.size();) {
    text.append(bytes.substr(0, end)).append("\uFFFD");
    bytes.remove_prefix(end);
    size_t broken = 1;
    while (broken < bytes.size() && begins_character(bytes.substr(0, broken + 1))) ++broken;
    bytes.remove_prefix(broken);
  }
  return text.append(bytes);
}

void append_utf8(std::string& text, char32_t character) {
  std::array<uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<int32_t>(character), bytes.data());
  for (ptrdiff_t i = 0; i < length; ++i) text += static_cast<char>(bytes[i]);
}

char32_t next_character(std::string_view text, size_t& at) {
  int32_t character = static_cast<uint8_t>(text[at]);
  at += character < 0x80 ? 1 : std::max<ptrdiff_t>(1, decode(text.substr(at), character));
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
