#pragma once

#include <span>

#include "tokenizer/subwords.h"

namespace lockstep {

// One step of splitting text into words: `pre_tokenizer` in tokenizer.json. Digests record the
// numbers.
enum class Splitter : uint8_t {
  gpt2,  // this and the next two: see text/words.h
  llama3,
  qwen2,
  whitespace,    // which it drops
  bert,          // the same, and each punctuation mark is a word
  each_digit,    // is a word
  digit_runs,    // are words
  prefix_space,  // puts one before a piece that has none
  mark_spaces,   // makes each a word_mark
  mark_each,     // puts a word_mark before a piece that has none
  mark_first,    // the same, but only at the start of the text
  at_marks,      // each starts a word
};

// Splits text by each in turn, and gives the words to `encoder`.
Encoder after_splitting(std::span<const Splitter> splitters, Encoder encoder);

// Whether the text on either side of `at` gives the words of the whole, judging only by the two
// characters there. `normalized`: normalizers come first, so only spaces are sure to stay.
bool surely_ends_word(std::span<const Splitter> splitters, bool normalized, std::string_view text,
                      size_t at);

}  // namespace lockstep
