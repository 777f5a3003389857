#include "tokenizer/splitter.h"

#include <algorithm>

#include "core/strings.h"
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

size_t end_of_gpt2_word(std::string_view text, size_t start) {
  if (const size_t length = length_of_contraction(text.substr(start), false)) return start + length;
  const size_t first = past_one_space(text, start);
  const CharacterClass kind = class_at(text, first);
  const size_t end = end_of_run(text, first, kind);
  return kind == CharacterClass::space ? end_of_spaces(text, start, end) : end;
}

// Qwen's pattern is this one with `most_digits` 1 for 3.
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

// end_of(text, start) says where a word ends.
template <class EndOf>
Encoder word_by_word(EndOf end_of, bool drop_spaces, Encoder next) {
  return [=, next = std::move(next)](std::string_view text, std::vector<int32_t>& ids) {
    for (size_t start = 0, end = 0;; start = end) {
      if (drop_spaces) start = end_of_run(text, start, CharacterClass::space);
      if (start == text.size()) return;
      end = end_of(text, start);
      next(text.substr(start, end - start), ids);
    }
  };
}

// A word goes on until a character for which stops(character) holds, or is that one character.
template <class Stops>
auto until_character(Stops stops) {
  return [=](std::string_view text, size_t start) {
    for (size_t end = start, at = start; at < text.size(); end = at) {
      if (stops(next_character(text, at))) return end == start ? at : end;
    }
    return text.size();
  };
}

Encoder with_prefix(std::string_view prefix, bool only_first, Encoder next) {
  return [=, next = std::move(next)](std::string_view text, std::vector<int32_t>& ids) {
    if (text.starts_with(prefix) || (only_first && !ids.empty())) return next(text, ids);
    next(std::string(prefix).append(text), ids);
  };
}

Encoder after_splitter(Splitter splitter, Encoder next) {
  const auto by = [&](auto end_of, bool drop_spaces = false) {
    return word_by_word(end_of, drop_spaces, std::move(next));
  };
  const auto like_llama3 = [](int digits) {
    return [=](std::string_view text, size_t at) { return end_of_llama3_word(text, at, digits); };
  };
  const auto is_space = [](char32_t c) { return class_of(c) == CharacterClass::space; };
  const auto is_digit = [](char32_t c) { return class_of(c) == CharacterClass::number; };
  const auto is_space_or_punctuation = [=](char32_t c) {
    return is_space(c) || has_property(c, CharacterProperty::punctuation);
  };

  switch (splitter) {
    case Splitter::gpt2: return by(end_of_gpt2_word);
    case Splitter::llama3: return by(like_llama3(3));
    case Splitter::qwen2: return by(like_llama3(1));
    case Splitter::whitespace: return by(until_character(is_space), true);
    case Splitter::bert: return by(until_character(is_space_or_punctuation), true);
    case Splitter::each_digit: return by(until_character(is_digit));
    case Splitter::digit_runs:
      return by([=](std::string_view text, size_t at) {
        return std::max(end_of_run(text, at, CharacterClass::number),
                        until_character(is_digit)(text, at));
      });
    case Splitter::prefix_space: return with_prefix(" ", false, std::move(next));
    case Splitter::mark_spaces:
      return [next = std::move(next)](std::string_view text, std::vector<int32_t>& ids) {
        if (text.find(' ') == std::string_view::npos) return next(text, ids);
        next(replaced(text, " ", word_mark), ids);
      };
    case Splitter::mark_each:
    case Splitter::mark_first:
      return with_prefix(word_mark, splitter == Splitter::mark_first, std::move(next));
    case Splitter::at_marks: break;
  }
  return by([](std::string_view text, size_t at) {
    return std::min(text.find(word_mark, at + 1), text.size());
  });
}

}  // namespace

Encoder after_splitting(std::span<const Splitter> splitters, Encoder encoder) {
  for (size_t i = splitters.size(); i-- > 0;) {
    encoder = after_splitter(splitters[i], std::move(encoder));
  }
  return encoder;
}

bool surely_ends_word(std::span<const Splitter> splitters, bool normalized, std::string_view text,
                      size_t at) {
  using enum CharacterClass;
  const CharacterClass before = class_at(text, previous_character(text, at));
  const CharacterClass after = class_at(text, at);
  const bool between_words = text[at] == ' ' && (before == letter || before == number);
  bool marked = false;
  for (const Splitter splitter : splitters) {
    switch (splitter) {
      case Splitter::gpt2:
        if (normalized || marked) return between_words && !marked;
        return before != space && before != after && text[at - 1] != '\'';
      case Splitter::llama3:
      case Splitter::qwen2:
        return !marked && (between_words || (text[at - 1] == '\n' && after == letter));
      case Splitter::whitespace:
      case Splitter::bert:
        return !marked && before != space && (text[at] == ' ' || text[at] == '\n');
      case Splitter::each_digit:
      case Splitter::digit_runs:
        if (before == number && after == number) return false;
        break;
      case Splitter::prefix_space:
        if (text[at] != ' ' || marked) return false;
        break;
      case Splitter::mark_spaces: marked = true; break;
      case Splitter::mark_each:
      case Splitter::mark_first: break;
      case Splitter::at_marks: return marked && between_words;
    }
  }
  return false;
}

}  // namespace lockstep
