#include "tokenizer/pipeline.h"

#include <algorithm>

#include "core/digest.h"
#include "core/error.h"
#include "core/log.h"
#include "core/strings.h"
#include "files/utf8.h"
#include "tokenizer/unicode/unicode.h"

namespace lockstep {
namespace {

Encoder encoder_of(const Subwords& subwords) {
  if (subwords.kind == Subwords::Kind::word_piece) return word_piece_encoder(subwords);
  return subwords.kind == Subwords::Kind::unigram ? unigram_encoder(subwords)
                                                  : bpe_encoder(subwords);
}

class PipelineTokenizer final : public Tokenizer {
 public:
  explicit PipelineTokenizer(Pipeline pipeline)
      : steps_(std::move(pipeline)),
        subwords_(steps_.subwords),
        encode_words_(after_splitting(steps_.splitters, encoder_of(subwords_))),
        boundaries_(steps_.splitters) {
    if (merges_stay_in_words(subwords_)) boundaries_.push_back(Splitter::at_marks);
    if (!std::ranges::all_of(steps_.normalizers, works_word_by_word)) boundaries_.clear();
    token_bytes_.reserve(subwords_.vocabulary.spellings().size());
    for (const std::string& spelling : subwords_.vocabulary.spellings()) {
      token_bytes_.push_back(bytes_of_token(subwords_, spelling));
    }
    special_.resize(token_bytes_.size());
    for (const AddedToken& token : steps_.added) learn(token);
    for (const std::optional<int32_t>& id : steps_.roles) {
      if (id) special_[*id] = true;
    }
  }

  std::vector<int32_t> encode(std::string_view text) const override {
    if (const size_t valid = valid_utf8_length(text); valid < text.size()) {
      throw InputError("byte {} of the text, 0x{:02X}, is not valid UTF-8", valid + 1,
                       static_cast<uint8_t>(text[valid]));
    }
    std::vector<int32_t> ids;
    const AddedTokens::OnText on_words = [&](std::string_view words) { encode_words_(words, ids); };
    found_first_.split(text, ids, [&](std::string_view between) {
      found_normalized_.split(normalized(between, steps_.normalizers), ids, on_words);
    });
    return ids;
  }

  std::string decode(std::span<const int32_t> ids) const override {
    std::string bytes;
    for (const int32_t id : ids) {
      if (id >= 0 && id < vocabulary_size()) bytes += token_bytes_[id];
    }
    return bytes;
  }

  std::string readable(std::span<const int32_t> ids) const override {
    std::vector<int32_t> ordinary(ids.begin(), ids.end());
    std::erase_if(ordinary, [&](int32_t id) { return is_special(id); });
    std::string text = valid_utf8(decode(ordinary));
    if (steps_.closes_up_punctuation) {
      for (const std::string_view spaced :
           {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
        text = replaced(text, spaced, stripped(spaced));
      }
    }
    return std::string(stripped(text));
  }

  size_t last_safe_cut(std::string_view text) const override {
    const bool words_do_not_matter =
        steps_.is_like_gpt2() && steps_.splitters.size() == 1 && subwords_.merges.empty() &&
        !subwords_.ignore_merges && !subwords_.fuse_unknown &&
        std::ranges::none_of(steps_.added,
                             [](const AddedToken& t) { return t.lstrip || t.rstrip; });
    for (size_t at = text.size(); at > 0;) {
      at = previous_character(text, at);
      if (at > 0 && !found_first_.may_cross(text, at) && !found_normalized_.may_cross(text, at) &&
          (words_do_not_matter ||
           surely_ends_word(boundaries_, !steps_.normalizers.empty(), text, at))) {
        return at;
      }
    }
    if (text.size() > 1 << 24) {
      log::warn_once(steps_.source +
                     ": this tokenizer has nowhere to cut a long text, so it is encoded whole, by "
                     "one thread and with memory to match");
    }
    return 0;
  }

  int64_t vocabulary_size() const override { return std::ssize(token_bytes_); }

  std::optional<int32_t> id_of(std::string_view spelling) const override {
    return steps_.id_of(spelling);
  }

  std::optional<int32_t> find_token(TokenRole role) const override {
    const auto index = static_cast<size_t>(role);
    if (steps_.roles[index] || role > TokenRole::sep) return steps_.roles[index];
    return steps_.roles[index ^ 2];  // bos and cls, eos and sep
  }

  int32_t token(TokenRole role, std::string_view needed_by) const override {
    if (const auto id = find_token(role)) return *id;
    throw InputError("{}: the tokenizer has no {}, which {} needs; set it in tokenizer_config.json",
                     steps_.source, role_keys[static_cast<size_t>(role)], needed_by);
  }

  bool is_special(int32_t id) const override {
    return id >= 0 && id < vocabulary_size() && special_[id];
  }

  int32_t add_token(const std::string& spelling) override {
    if (spelling.empty() || valid_utf8_length(spelling) < spelling.size()) {
      throw InputError("{}: cannot add the token {}", steps_.source, excerpt(spelling));
    }
    const size_t before = steps_.added.size();
    const int32_t id = steps_.add_special({spelling});
    if (steps_.added.size() > before) {
      learn(steps_.added.back());
      grown_ = true;
    }
    return id;
  }

  const std::string& chat_template() const override { return steps_.chat_template; }

  void save(const fs::path& folder) const override {
    steps_.save(folder, grown_ ? added_by_id() : std::vector<AddedToken>());
  }

  // Shards record this, so what goes into it is part of their format.
  uint64_t digest() const override {
    Digest digest;
    const bool prefix_space = std::ranges::count(steps_.splitters, Splitter::prefix_space) > 0;
    digest.add("byte-level BPE").add(prefix_space).add(subwords_.ignore_merges);
    digest.add(token_bytes_.size());
    for (const std::string& bytes : token_bytes_) digest.add(bytes);
    digest.add(subwords_.merges.size());
    for (const MergeRule& rule : subwords_.merges) digest.add(rule.left).add(rule.right);
    for (const AddedToken& token : added_by_id()) {
      digest.add(token.id).add(token.lstrip).add(token.rstrip);
      if (!steps_.normalizers.empty()) digest.add(token.normalized);
    }
    if (!steps_.is_like_gpt2() || subwords_.fuse_unknown) add_steps_to(digest);
    return digest.value();
  }

 private:
  void learn(AddedToken token) {
    token_bytes_.resize(std::max<size_t>(token_bytes_.size(), token.id + 1));
    special_.resize(token_bytes_.size());
    const bool spaced = subwords_.kind == Subwords::Kind::word_piece;
    token_bytes_[token.id] = (spaced ? " " : "") + token.content;
    special_[token.id] = token.special;
    if (!token.normalized || steps_.normalizers.empty()) {
      (token.normalized ? found_normalized_ : found_first_).add(token);
      return;
    }
    token.content = normalized(token.content, steps_.normalizers);
    found_normalized_.add(token);
    // The text before normalizing does not show where such a token lies.
    if (token.rstrip || token.content.find_first_of(" \n") != std::string::npos)
      boundaries_.clear();
  }

  std::vector<AddedToken> added_by_id() const {
    std::vector<AddedToken> tokens = steps_.added;
    std::ranges::sort(tokens, {}, &AddedToken::id);
    return tokens;
  }

  void add_steps_to(Digest& digest) const {
    digest.add(steps_.normalizers.size()).add(steps_.splitters.size());
    for (const Normalizer& step : steps_.normalizers) {
      digest.add(static_cast<uint64_t>(step.kind)).add(step.pattern).add(step.content);
    }
    for (const Splitter step : steps_.splitters) digest.add(static_cast<uint64_t>(step));
    digest.add(static_cast<uint64_t>(subwords_.kind)).add(subwords_.unknown.value_or(-1));
    digest.add(subwords_.fuse_unknown).add(subwords_.byte_fallback);
    digest.add(subwords_.continuation).add(subwords_.longest_word);
    for (const std::string& spelling : subwords_.vocabulary.spellings()) digest.add(spelling);
    // A SentencePiece model holds floats, and JSON may have lost a double's last digit.
    const std::vector<float> scores(subwords_.scores.begin(), subwords_.scores.end());
    digest.add_bytes(scores.data(), scores.size() * sizeof(float));
  }

  Pipeline steps_;
  const Subwords& subwords_;
  Encoder encode_words_;
  std::vector<Splitter> boundaries_;  // the splitters that show where text can be cut
  AddedTokens found_first_;
  AddedTokens found_normalized_;
  std::vector<std::string> token_bytes_;  // by id, with the added tokens
  std::vector<bool> special_;
  bool grown_ = false;
};

}  // namespace

std::optional<int32_t> Pipeline::id_of(std::string_view spelling) const {
  const auto place = places_.find(spelling);
  return place == places_.end() ? subwords.vocabulary.find(spelling) : added[place->second].id;
}

const AddedToken& Pipeline::add(AddedToken token) {
  next_id_ = std::max<int32_t>(next_id_, std::ssize(subwords.vocabulary.spellings()));
  const std::optional<int32_t> known = id_of(token.content);
  token.id = known ? *known : next_id_++;
  const size_t place = places_.try_emplace(token.content, added.size()).first->second;
  added.resize(places_.size());
  return added[place] = std::move(token);
}

int32_t Pipeline::add_special(AddedToken token) {
  token.special = true;
  const auto place = places_.find(token.content);
  return place == places_.end() ? add(std::move(token)).id : added[place->second].id;
}

bool Pipeline::is_like_gpt2() const {
  return subwords.kind == Subwords::Kind::byte_bpe && normalizers.empty() &&
         (splitters == std::vector{Splitter::gpt2} ||
          splitters == std::vector{Splitter::prefix_space, Splitter::gpt2});
}

std::unique_ptr<Tokenizer> make_tokenizer(Pipeline pipeline) {
  return std::make_unique<PipelineTokenizer>(std::move(pipeline));
}

}  // namespace lockstep
