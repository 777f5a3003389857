// Byte-pair encoding, over bytes (GPT-2, Llama 3, Qwen) or over characters (Llama 2).
#include <memory>
#include <unordered_map>

#include "core/log.h"
#include "files/utf8.h"
#include "tokenizer/subwords.h"

namespace lockstep {
namespace {

class Bpe {
 public:
  explicit Bpe(const Subwords& subwords)
      : bpe_(subwords),
        over_bytes_(subwords.kind == Subwords::Kind::byte_bpe),
        by_words_(merges_stay_in_words(subwords)),
        merges_(subwords.merges),
        byte_tokens_(byte_tokens(subwords)),
        words_(subwords.vocabulary.spellings()) {
    whole_words_.reserve(words_.size());
    std::vector<int32_t> ids;
    for (int32_t id = 0; id < std::ssize(words_); ++id) {
      if (over_bytes_) words_[id] = bytes_of_token(bpe_, words_[id]);
      ids.clear();
      if (!bpe_.ignore_merges && append_symbols(words_[id], ids)) merges_.apply(ids, 0);
      if (bpe_.ignore_merges || (ids.size() == 1 && ids[0] == id)) {
        whole_words_.emplace(words_[id], id);
      }
    }
  }

  void encode(std::string_view text, std::vector<int32_t>& ids) const {
    // Llama 2 merges over the whole text. Word by word gives the same, and far sooner.
    while (by_words_ && !text.empty()) {
      size_t letters = 0;
      while (text.substr(letters).starts_with(word_mark)) letters += word_mark.size();
      const std::string_view word = text.substr(0, text.find(word_mark, letters));
      encode_word(word, ids);
      text.remove_prefix(word.size());
    }
    if (!text.empty()) encode_word(text, ids);
  }

 private:
  void encode_word(std::string_view word, std::vector<int32_t>& ids) const {
    if (const auto whole = whole_words_.find(word); whole != whole_words_.end()) {
      ids.push_back(whole->second);
      return;
    }
    const size_t first = ids.size();
    if (!append_symbols(word, ids)) {
      log::warn_once("the tokenizer has no token for some bytes of the text, and leaves them out");
    }
    merges_.apply(ids, first);
  }

  // The tokens before any merge. False if some of the word is lost.
  bool append_symbols(std::string_view word, std::vector<int32_t>& ids) const {
    bool whole = true;
    bool after_unknown = false;
    for (size_t at = 0; at < word.size();) {
      const size_t start = at++;
      while (!over_bytes_ && at < word.size() && continues_character(word[at])) ++at;
      const bool known = append_symbol(word.substr(start, at - start), ids);
      if (!known && !bpe_.unknown) whole = false;
      if (!known && bpe_.unknown && !(bpe_.fuse_unknown && after_unknown)) {
        ids.push_back(*bpe_.unknown);
      }
      after_unknown = !known;
    }
    return whole;
  }

  bool append_symbol(std::string_view symbol, std::vector<int32_t>& ids) const {
    const auto id = over_bytes_ ? std::nullopt : bpe_.vocabulary.find(symbol);
    if (id) ids.push_back(*id);
    return id || append_byte_tokens(byte_tokens_, symbol, ids);
  }

  const Subwords& bpe_;
  bool over_bytes_;
  bool by_words_;
  Merges merges_;
  ByteTokens byte_tokens_;
  std::vector<std::string> words_;  // each token as encode() would be given it
  // Most words are one token. Knowing which in advance does the work of a cache, without a lock.
  std::unordered_map<std::string_view, int32_t> whole_words_;
};

}  // namespace

Encoder bpe_encoder(const Subwords& subwords) {
  return std::bind_front(&Bpe::encode, std::make_shared<const Bpe>(subwords));
}

}  // namespace lockstep
