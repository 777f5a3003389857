#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Values as people spell them. Each parser gives nothing for text that is not wholly such a value.
namespace lockstep {

std::optional<double> parse_number(std::string_view text);    // finite: 0.5, 5e-5, 10_000
std::optional<int64_t> parse_count(std::string_view text);    // 10, 010, 10.0, 1e5, 10_000
std::optional<bool> parse_flag(std::string_view text);        // true, yes, on; false, no, off
std::optional<int64_t> parse_bytes(std::string_view text);    // 8GiB, 8G, 1.5 GB, 4096
std::optional<double> parse_duration(std::string_view text);  // 30, 90m, 1h30m, [D-]HH:MM:SS

std::string lower_case(std::string_view text);

}  // namespace lockstep
