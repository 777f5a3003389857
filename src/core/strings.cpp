#include "core/strings.h"

#include <algorithm>

namespace lockstep {

std::string_view trimmed(std::string_view text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

std::vector<std::string> split_at(std::string_view text, std::string_view separator) {
  std::vector<std::string> parts;
  for (size_t at = 0; at <= text.size(); at += parts.back().size() + separator.size()) {
    parts.emplace_back(text.substr(at, text.find(separator, at) - at));
  }
  return parts;
}

std::vector<std::string> trimmed_parts(std::string_view text, std::string_view separator,
                                       std::string_view characters) {
  std::vector<std::string> parts = split_at(text, separator);
  for (std::string& part : parts) part = std::string(trimmed(part, characters));
  std::erase(parts, "");
  return parts;
}

std::string replaced(std::string_view text, std::string_view pattern, std::string_view content) {
  std::string result;
  for (size_t at = 0; (at = text.find(pattern)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(content);
    text.remove_prefix(at + pattern.size());
  }
  return result.append(text);
}

}  // namespace lockstep
