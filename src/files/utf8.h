#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace lockstep {

// The length of the longest start of `text` that is whole, valid characters.
size_t valid_utf8_length(std::string_view text);
// `bytes` with U+FFFD for whatever is not UTF-8, as Python and Rust replace it.
std::string valid_utf8(std::string_view bytes);

void append_utf8(std::string& text, char32_t character);
// The character at `at` of valid text; moves `at` past it.
char32_t next_character(std::string_view text, size_t& at);

// Any bytes, fit for a terminal: line ends become \n, and other control characters \x1b and so on.
std::string on_one_line(std::string_view bytes);
// For a message: the start of any bytes, in quotes and on one line.
std::string excerpt(std::string_view text);

constexpr bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

}  // namespace lockstep
