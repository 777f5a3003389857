#include "tokenizer/words.h"

#include <algorithm>

#include "files/utf8.h"
#include "tokenizer/unicode/unicode.h"

namespace lockstep {
namespace {

// Of 's, 're and the like at the start of `text`, or 0.
size_t length_of_contraction(std::string_view text, bool any_case) {
  if (text[0] != '\'') return 0;
  const auto same = [&](char given, char lower) { return (given | (any_case ? 32 : 0)) == lower; };
  for (const std::string_view ending : {"s", "t", "re", "ve", "m", "ll", "d"}) {
    if (std::ranges::equal(text.substr(1, ending.size()), ending, same)) return 1 + ending.size();
  }
  constexpr std::string_view long_s = "'ſ";  // which Unicode folds to s
  return any_case && text.starts_with(long_s) ? long_s.size() : 0;
}

// \s+(?!\S)|\s+ on the spaces from `start` to `end`: they leave their last to the next word.
size_t end_of_spaces(std::string_view text, size_t start, size_t end) {
  const size_t last = previous_character(text, end);
  return end < text.size() && last > start ? last : end;
}

size_t past_one_space(std::string_view text, size_t start) {
  return text[start] == ' ' && start + 1 < text.size() ? start + 1 : start;
}

}  // namespace

size_t end_of_gpt2_word(std::string_view text, size_t start) {
  if (const size_t length = length_of_contraction(text.substr(start), false)) return start + length;
  const size_t first = past_one_space(text, start);
  const CharacterClass kind = class_at(text, first);
  const size_t end = end_of_run(text, first, kind);
  return kind == CharacterClass::space ? end_of_spaces(text, start, end) : end;
}

size_t end_of_llama3_word(std::string_view text, size_t start, int most_digits) {
  using enum CharacterClass;
  if (const size_t length = length_of_contraction(text.substr(start), true)) return start + length;
  size_t end = start;
  const char32_t character = next_character(text, end);
  if (class_of(character) == number) {
    while (--most_digits > 0 && end < text.size() && class_at(text, end) == number) {
      next_character(text, end);
    }
    return end;
  }
  if (character != '\r' && character != '\n') {
    const size_t letters_end = end_of_run(text, end, letter);
    if (letters_end > end || class_of(character) == letter) return letters_end;
  }
  if (const size_t first = past_one_space(text, start); class_at(text, first) == other) {
    return std::min(text.find_first_not_of("\r\n", end_of_run(text, first, other)), text.size());
  }
  end = end_of_run(text, start, space);
  const size_t newline = text.substr(start, end - start).find_last_of("\r\n");
  return newline == std::string_view::npos ? end_of_spaces(text, start, end) : start + newline + 1;
}

}  // namespace lockstep
