#include "tokenizer/splitter.h"

#include <algorithm>

#include "core/strings.h"
#include "files/utf8.h"
#include "tokenizer/unicode/unicode.h"
#include "tokenizer/words.h"

namespace lockstep {
namespace {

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
