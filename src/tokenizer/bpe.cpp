// Byte-pair encoding, over bytes (GPT-2, Llama 3, Qwen) or over characters (Llama 2).
#include <algorithm>
#include <bit>
#include <memory>
#include <unordered_map>

#include "core/log.h"
#include "core/progress.h"
#include "core/random.h"
#include "files/utf8.h"
#include "tokenizer/subwords.h"

namespace lockstep {
namespace {

// The pair of the lowest rank merges first, and of equal ones the leftmost.
class Merges {
 public:
  // A rule's rank is its place.
  explicit Merges(const std::vector<MergeRule>& rules)
      : slots_(std::bit_ceil(2 * rules.size() + 1)) {
    int32_t rank = 0;
    for (const MergeRule& rule : rules) slots_[slot_of(rule.left, rule.right)] = {rule, rank++};
  }

  // Merges the word that is ids[first...] in place, in O(n log n).
  void apply(std::vector<int32_t>& ids, size_t first) const {
    constexpr int32_t gone = -1;
    int32_t* word = ids.data() + first;
    const auto length = static_cast<int32_t>(ids.size() - first);
    if (length < 2) return;

    // The symbols form a linked list. The heap holds rank << 32 | place for each pair that could
    // merge; an entry that a neighbour's merge has overtaken is noticed when it comes up.
    struct Link {
      int32_t previous;
      int32_t next;
    };
    thread_local std::vector<Link> links;
    thread_local std::vector<int64_t> heap;
    const auto pair_at = [&](int32_t place) -> const Slot* {
      if (place < 0 || word[place] == gone || links[place].next == length) return nullptr;
      const Slot& slot = slots_[slot_of(word[place], word[links[place].next])];
      return slot.rank >= 0 ? &slot : nullptr;
    };
    const auto offer = [&](int32_t place) {
      if (const Slot* slot = pair_at(place)) {
        heap.push_back(int64_t{slot->rank} << 32 | place);
        std::ranges::push_heap(heap, std::greater());
      }
    };

    links.resize(length);
    for (int32_t place = 0; place < length; ++place) links[place] = {place - 1, place + 1};
    for (int32_t place = 0; place < length; ++place) offer(place);
    for (int64_t turn = 1; !heap.empty(); ++turn) {
      if (turn % (1 << 20) == 0) progress::beat();
      std::ranges::pop_heap(heap, std::greater());
      const int64_t rank = heap.back() >> 32;
      const auto place = static_cast<int32_t>(heap.back());
      heap.pop_back();
      const Slot* slot = pair_at(place);
      if (slot == nullptr || slot->rank != rank) continue;
      Link& link = links[place];
      word[place] = slot->rule.merged;
      word[link.next] = gone;
      link.next = links[link.next].next;
      if (link.next < length) links[link.next].previous = place;
      offer(link.previous);
      offer(place);
    }
    ids.resize(first + (std::remove(word, word + length, gone) - word));
  }

 private:
  struct Slot {
    MergeRule rule;
    int32_t rank = -1;  // none
  };

  // The pair's slot, or the free one where it would go.
  size_t slot_of(int32_t left, int32_t right) const {
    const size_t mask = slots_.size() - 1;
    size_t at = mix64(static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right)) & mask;
    while (slots_[at].rank >= 0 &&
           (slots_[at].rule.left != left || slots_[at].rule.right != right)) {
      at = (at + 1) & mask;
    }
    return at;
  }

  std::vector<Slot> slots_;  // open addressing, at most half full
};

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
