#include "text/byte_level_bpe.h"

#include <algorithm>
#include <unordered_map>

#include "core/digest.h"
#include "core/error.h"
#include "core/log.h"
#include "io/utf8.h"
#include "text/words.h"

namespace lockstep {
namespace {

constexpr int32_t no_token = -1;

class ByteLevelBpe final : public Tokenizer {
 public:
  explicit ByteLevelBpe(BpeDefinition definition)
      : bpe_(std::move(definition)), merges_(bpe_.merges), added_(bpe_.added) {
    byte_ids_.fill(no_token);
    for (int32_t id = 0; id < std::ssize(bpe_.tokens); ++id) {
      if (bpe_.tokens[id].size() == 1) byte_ids_[static_cast<uint8_t>(bpe_.tokens[id][0])] = id;
    }
    whole_words_.reserve(bpe_.tokens.size());
    for (int32_t id = 0; id < std::ssize(bpe_.tokens); ++id) {
      if (bpe_.ignore_merges || merges_lead_to(id)) whole_words_.emplace(bpe_.tokens[id], id);
    }
    spellings_.assign(bpe_.tokens.begin(), bpe_.tokens.end());
    for (const AddedToken& token : bpe_.added) {
      spellings_.resize(std::max<size_t>(spellings_.size(), token.id + 1));
      spellings_[token.id] = token.content;
    }
  }

  std::vector<int32_t> encode(std::string_view text) const override {
    if (const size_t valid = valid_utf8_length(text); valid < text.size()) {
      throw InputError("byte {} of the text, 0x{:02X}, is not valid UTF-8", valid + 1,
                       static_cast<uint8_t>(text[valid]));
    }
    std::vector<int32_t> ids;
    added_.split(text, ids, [&](std::string_view between) {
      if (bpe_.add_prefix_space && between[0] != ' ') {
        encode_words(" " + std::string(between), ids);
      } else {
        encode_words(between, ids);
      }
    });
    return ids;
  }

  std::string decode(std::span<const int32_t> ids) const override {
    std::string bytes;
    for (const int32_t id : ids) {
      if (id >= 0 && id < vocabulary_size()) bytes += spellings_[id];
    }
    return bytes;
  }

  size_t last_safe_cut(std::string_view text) const override {
    const bool words_do_not_matter =
        bpe_.merges.empty() && !bpe_.ignore_merges &&
        std::ranges::none_of(bpe_.added, [](const AddedToken& t) { return t.lstrip || t.rstrip; });
    for (size_t at = text.size(); at > 0;) {
      at = previous_character(text, at);
      if (at > 0 && !added_.may_cross(text, at) && (!bpe_.add_prefix_space || text[at] == ' ') &&
          (words_do_not_matter || surely_ends_word(text, at))) {
        return at;
      }
    }
    return 0;
  }

  int64_t vocabulary_size() const override { return std::ssize(spellings_); }
  std::optional<int32_t> id_of(std::string_view spelling) const override {
    const auto found = std::ranges::find(spellings_, spelling);
    if (found == spellings_.end()) return std::nullopt;
    return found - spellings_.begin();
  }
  std::optional<int32_t> find_token(TokenRole role) const override {
    return role <= TokenRole::sep ? bpe_.end_token : std::nullopt;
  }
  int32_t token(TokenRole role, std::string_view needed_by) const override {
    if (const auto id = find_token(role)) return *id;
    throw InputError("the tokenizer lacks a special token that {} needs", needed_by);
  }
  bool is_special(int32_t id) const override { return id == bpe_.end_token; }
  int32_t add_token(const std::string& spelling) override {
    if (const auto id = id_of(spelling)) return *id;
    throw InputError("cannot add {} to this tokenizer", excerpt(spelling));
  }
  const std::string& chat_template() const override { return chat_template_; }
  void save(const fs::path& folder) const override { bpe_.save(folder); }

  // Shards record this, so what goes into it is part of their format.
  uint64_t digest() const override {
    Digest digest;
    digest.add("byte-level BPE").add(bpe_.add_prefix_space).add(bpe_.ignore_merges);
    digest.add(spellings_.size());
    for (const std::string_view spelling : spellings_) digest.add(spelling);
    digest.add(bpe_.merges.size());
    for (const Merges::Rule& rule : bpe_.merges) digest.add(rule.left).add(rule.right);
    for (const AddedToken& token : bpe_.added) {
      digest.add(token.id).add(token.lstrip).add(token.rstrip);
    }
    return digest.value();
  }

 private:
  bool merges_lead_to(int32_t id) const {
    std::vector<int32_t> ids;
    ids.reserve(bpe_.tokens[id].size());
    for (const uint8_t byte : bpe_.tokens[id]) {
      if (byte_ids_[byte] == no_token) return false;
      ids.push_back(byte_ids_[byte]);
    }
    merges_.apply(ids, 0);
    return ids.size() == 1 && ids[0] == id;
  }

  void encode_words(std::string_view text, std::vector<int32_t>& ids) const {
    for (size_t start = 0; start < text.size();) {
      const std::string_view word = text.substr(start, end_of_word(text, start) - start);
      start += word.size();
      if (const auto whole = whole_words_.find(word); whole != whole_words_.end()) {
        ids.push_back(whole->second);
        continue;
      }
      const size_t first = ids.size();
      for (const uint8_t byte : word) append_byte(byte, ids);
      merges_.apply(ids, first);
    }
  }

  void append_byte(uint8_t byte, std::vector<int32_t>& ids) const {
    if (byte_ids_[byte] != no_token) {
      ids.push_back(byte_ids_[byte]);
    } else if (bpe_.unknown_token) {
      ids.push_back(*bpe_.unknown_token);
    } else {
      log::warn_once("the tokenizer has no token for some bytes of the text, and leaves them out");
    }
  }

  BpeDefinition bpe_;
  std::string chat_template_;
  Merges merges_;
  AddedTokens added_;
  std::array<int32_t, 256> byte_ids_{};
  // Most words are one token. Knowing which in advance does the work of a cache, without a lock.
  std::unordered_map<std::string_view, int32_t> whole_words_;
  std::vector<std::string_view> spellings_;  // by id, with the added tokens
};

}  // namespace

std::unique_ptr<Tokenizer> make_byte_level_bpe(BpeDefinition definition) {
  std::ranges::sort(definition.added, {}, &AddedToken::id);
  return std::make_unique<ByteLevelBpe>(std::move(definition));
}

}  // namespace lockstep
