#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

constexpr std::string_view white_space = " \t\r\n";

// Without any of `characters` at either end.
std::string_view trimmed(std::string_view text, std::string_view characters = white_space);
inline bool is_blank(std::string_view text) { return trimmed(text).empty(); }

// As Python's split: one part more than there are separators.
std::vector<std::string> split_at(std::string_view text, std::string_view separator);
// Those parts, trimmed, that are not empty then.
std::vector<std::string> trimmed_parts(std::string_view text, std::string_view separator,
                                       std::string_view characters);

std::string replaced(std::string_view text, std::string_view pattern, std::string_view content);

}  // namespace lockstep
