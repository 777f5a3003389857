#pragma once

#include <string>
#include <string_view>

#include "files/utf8.h"

namespace lockstep::report {

// Any bytes, as text in HTML or SVG.
inline std::string escaped(std::string_view bytes) {
  std::string text;
  for (const char byte : valid_utf8(bytes)) {
    const bool is_control = static_cast<uint8_t>(byte) < ' ' && byte != '\n' && byte != '\t';
    if (is_control) {
      text += "\uFFFD";
    } else if (std::string_view("&<>\"'").find(byte) != std::string_view::npos) {
      text += "&#" + std::to_string(byte) + ';';
    } else {
      text += byte;
    }
  }
  return text;
}

// The class that gives an element the colour of this number.
inline std::string colour_class(size_t number) { return "c" + std::to_string(number % 8); }

}  // namespace lockstep::report
