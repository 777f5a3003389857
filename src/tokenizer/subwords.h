#pragma once

#include <array>
#include <functional>

#include "tokenizer/vocabulary.h"

namespace lockstep {

// SentencePiece's stand-in for a space.
constexpr std::string_view word_mark = "▁";

struct MergeRule {
  int32_t left = -1;
  int32_t right = -1;
  int32_t merged = -1;
};

// How a word is cut into tokens: `model` in tokenizer.json.
struct Subwords {
  enum class Kind : uint8_t { byte_bpe, character_bpe, word_piece, unigram };

  Kind kind = Kind::byte_bpe;
  Vocabulary vocabulary;
  std::optional<int32_t> unknown;
  bool fuse_unknown = false;   // unknown characters in a row give one token
  bool byte_fallback = false;  // or they give tokens like <0xC3> for their bytes

  std::vector<MergeRule> merges;
  bool ignore_merges = false;  // a word that is a token is taken whole, whatever the merges say

  std::string continuation = "##";  // WordPiece's start of a token inside a word
  uint64_t longest_word = 100;      // in characters

  std::vector<double> scores;  // Unigram's log probabilities
};

// Appends the ids of some text, which is not empty.
using Encoder = std::function<void(std::string_view text, std::vector<int32_t>& ids)>;

// `subwords` must outlive the encoder.
Encoder bpe_encoder(const Subwords& subwords);
Encoder word_piece_encoder(const Subwords& subwords);
Encoder unigram_encoder(const Subwords& subwords);

// What a token stands for in running text. Empty for one that no text can give.
std::string bytes_of_token(const Subwords& subwords, std::string_view spelling);
// How byte_bpe spells a byte.
std::string spelling_of_byte(uint8_t byte);
// The token of each byte in byte_bpe or under byte_fallback, or Vocabulary::none.
using ByteTokens = std::array<int32_t, 256>;
ByteTokens byte_tokens(const Subwords& subwords);
// False, with nothing appended, if a byte lacks a token.
bool append_byte_tokens(const ByteTokens& tokens, std::string_view text, std::vector<int32_t>& ids);
// Whether character_bpe gives the same ids for a text as for its words, each from its marks on.
bool merges_stay_in_words(const Subwords& subwords);

}  // namespace lockstep
