#include "files/quantities.h"

#include <array>
#include <charconv>
#include <cmath>

namespace lockstep {
namespace {

constexpr std::string_view digits = "0123456789";
constexpr double largest_exact_count = 0x1p53;

template <class Number>
std::optional<Number> parse_all(std::string_view text) {
  if (text.starts_with('_') || text.starts_with("+-")) return {};
  if (text.starts_with('+')) text.remove_prefix(1);
  std::string bare(text);
  std::erase(bare, '_');
  Number value{};
  const auto [end, error] = std::from_chars(bare.data(), bare.data() + bare.size(), value);
  if (error != std::errc() || end != bare.data() + bare.size()) return {};
  return value;
}

// Removes the longest start of `text` that is made of `characters`, and returns it.
std::string_view take(std::string_view& text, std::string_view characters) {
  const std::string_view start = text.substr(0, text.find_first_not_of(characters));
  text.remove_prefix(start.size());
  return start;
}

// Slurm's spelling. Two fields are refused: Slurm reads 1:30 as 90 seconds, and people as 90
// minutes.
std::optional<double> parse_clock(std::string_view text) {
  double seconds = 0;
  const std::array<std::pair<std::string_view, double>, 4> fields{
      {{"-", 86400}, {":", 3600}, {":", 60}, {"", 1}}};
  for (const auto& [separator, unit] : fields) {
    if (separator == "-" && text.find('-') == std::string_view::npos) continue;
    const auto value = parse_number(take(text, digits));
    if (!value || take(text, "-:") != separator || (unit <= 60 && *value >= 60)) return {};
    seconds += *value * unit;
  }
  return text.empty() ? std::optional(seconds) : std::nullopt;
}

}  // namespace

std::optional<double> parse_number(std::string_view text) {
  const auto value = parse_all<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<int64_t> parse_count(std::string_view text) {
  if (const auto exact = parse_all<int64_t>(text)) return exact;
  const auto value = parse_number(text);
  if (!value || *value != std::floor(*value) || std::abs(*value) > largest_exact_count) return {};
  return static_cast<int64_t>(*value);
}

std::optional<bool> parse_flag(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return {};
}

std::optional<int64_t> parse_bytes(std::string_view text) {
  if (const auto plain = parse_count(text)) return plain;
  const auto value = parse_number(take(text, "0123456789._"));
  take(text, " ");
  const std::string unit = lower_case(text);
  if (!value || unit.empty()) return {};
  const size_t power = std::string_view("bkmgt").find(unit[0]);
  const std::string rest = unit.substr(1);
  if (power == std::string_view::npos) return {};
  if (!rest.empty() && (power == 0 || (rest != "b" && rest != "ib"))) return {};
  const double bytes = *value * std::pow(rest == "b" ? 1000 : 1024, power);
  return bytes > largest_exact_count ? std::nullopt : std::optional(std::llround(bytes));
}

std::optional<double> parse_duration(std::string_view text) {
  if (const auto plain = parse_number(text)) return plain;
  if (text.find(':') != std::string_view::npos) return parse_clock(text);
  const std::string lower = lower_case(text);
  text = lower;
  double seconds = 0;
  do {
    const auto value = parse_number(take(text, "0123456789._"));
    take(text, " ");
    const std::string_view unit = take(text, "abcdefghijklmnopqrstuvwxyz");
    take(text, " ");
    const double scale = unit == "s"                    ? 1
                         : unit == "m" || unit == "min" ? 60
                         : unit == "h"                  ? 3600
                         : unit == "d"                  ? 86400
                                                        : 0;
    if (!value || scale == 0) return {};
    seconds += *value * scale;
  } while (!text.empty());
  return seconds;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

}  // namespace lockstep
