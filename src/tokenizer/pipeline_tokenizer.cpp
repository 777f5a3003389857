// Runs the steps of a Pipeline.
#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/strings.h"
#include "files/utf8.h"
#include "tokenizer/pipeline.h"
#include "tokenizer/tried_cut.h"
#include "tokenizer/unicode/unicode.h"
#include "tokenizer/word_cache.h"

namespace lockstep {
namespace {

constexpr size_t longest_uncut_text = size_t{256} << 20;

Encoder encoder_of(const Subwords& subwords) {
  if (subwords.kind == Subwords::Kind::word_level) return word_level_encoder(subwords);
  if (subwords.kind == Subwords::Kind::word_piece) {
    return with_word_cache(word_piece_encoder(subwords));
  }
  return subwords.kind == Subwords::Kind::unigram ? with_word_cache(unigram_encoder(subwords))
                                                  : bpe_encoder(subwords);
}

class PipelineTokenizer final : public Tokenizer {
 public:
  explicit PipelineTokenizer(Pipeline pipeline)
      : steps_(std::move(pipeline)),
        subwords_(steps_.subwords),
        encode_words_(after_splitting(steps_.splitters, encoder_of(subwords_))),
        decoder_(steps_.decoder, steps_.normalizers, steps_.splitters, subwords_),
        boundaries_(steps_.splitters),
        found_first_(steps_.splits_special_tokens),
        found_normalized_(steps_.splits_special_tokens) {
    if (merges_stay_in_words(subwords_)) boundaries_.push_back({Splitter::Kind::at_marks});
    // After another splitter, the second half of a cut text would get a mark of its own.
    if (steps_.has_splitter(Splitter::Kind::mark_first) &&
        steps_.splitters[0].kind != Splitter::Kind::mark_spaces) {
      boundaries_.clear();
    }
    if (!std::ranges::all_of(steps_.normalizers, works_word_by_word)) boundaries_.clear();
    token_bytes_.reserve(subwords_.vocabulary.spellings().size());
    for (const std::string& spelling : subwords_.vocabulary.spellings()) {
      token_bytes_.push_back(decoder_.text_of(spelling));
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
    Coverage& coverage = thread_coverage();
    const int64_t most_lost = coverage.lost_bytes + std::ssize(text);  // normalized text is longer
    std::vector<int32_t> ids;
    const AddedTokens::OnText on_words = [&](std::string_view words) { encode_words_(words, ids); };
    found_first_.split(text, ids, [&](std::string_view between) {
      if (steps_.normalizers.empty()) return found_normalized_.split(between, ids, on_words);
      found_normalized_.split(normalized(between, steps_.normalizers), ids, on_words);
    });
    coverage.bytes += std::ssize(text);
    coverage.lost_bytes = std::min(coverage.lost_bytes, most_lost);
    return ids;
  }

  Coverage take_coverage() const override { return std::exchange(thread_coverage(), {}); }
  std::vector<int32_t> opening_tokens() const override { return steps_.opening(); }
  TextTemplate text_template(bool for_pair) const override {
    return for_pair ? steps_.pair : steps_.single;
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
    for (size_t at = text.size(); at > 0 && (words_do_not_matter || !boundaries_.empty());) {
      at = previous_character(text, at);
      if (at > 0 && !found_first_.may_cross(text, at) && !found_normalized_.may_cross(text, at) &&
          (words_do_not_matter ||
           surely_ends_word(boundaries_, !steps_.normalizers.empty(), text, at))) {
        return at;
      }
    }
    if (steps_.first_edition) return 0;
    const Coverage before = thread_coverage();
    const size_t cut = tried_cut(text, [&](std::string_view part) { return encode(part); });
    thread_coverage() = before;
    if (cut == 0 && text.size() > longest_uncut_text) {
      throw InputError(
          "{}: the tokenizer has nowhere to cut the text {}, and the limit on one piece is {}; "
          "give its documents as records",
          steps_.source, excerpt(text), log::human_bytes(longest_uncut_text));
    }
    return cut;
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

  std::optional<int32_t> unknown_token() const override { return subwords_.unknown; }

  bool is_special(int32_t id) const override {
    return id >= 0 && id < vocabulary_size() && special_[id];
  }

  int32_t add_token(const std::string& spelling) override {
    return append({.content = spelling, .special = true});
  }
  int32_t add_word(const std::string& spelling) override {
    return append({.content = spelling, .normalized = true});
  }

  void give_role(TokenRole role, int32_t id) override {
    steps_.roles[static_cast<size_t>(role)] = id;
    special_.at(id) = true;
  }

  void wrap_texts(int32_t opening, int32_t closing) override {
    steps_.single = {{opening}, {}, {closing}};
    steps_.pair = {{opening}, {}, {closing}, {TemplatePiece::second_text}, {closing}};
    steps_.is_wrapped_by_task = true;
  }

  const std::string& chat_template() const override { return steps_.chat.usual_template; }
  const std::string& tool_template() const override { return steps_.chat.tool_template; }

  std::map<std::string, std::string> named_tokens() const override {
    std::map<std::string, std::string> tokens = steps_.chat.other_tokens;
    for (const AddedToken& token : steps_.added) {
      for (size_t role = 0; role < role_keys.size(); ++role) {
        if (steps_.roles[role] == token.id) tokens[role_keys[role]] = token.content;
      }
    }
    return tokens;
  }

  void save(const fs::path& folder) const override { steps_.save(steps_, folder); }

  uint64_t digest() const override { return steps_.digest(); }

  bool has_digest(uint64_t recorded) const override {
    if (recorded == digest()) return true;
    const auto first = load_tokenizer(steps_.source, true);
    for (const std::string& spelling : appended_) first->add_token(spelling);
    return recorded == first->digest();
  }

 private:
  int32_t append(AddedToken token) {
    if (token.content.empty() || valid_utf8_length(token.content) < token.content.size()) {
      throw InputError("{}: cannot add the token {}", steps_.source, excerpt(token.content));
    }
    Vocabulary::check_sought(token.content, steps_.source);
    appended_.push_back(token.content);
    if (!steps_.has_added(token.content)) learn(steps_.add(std::move(token)));
    return steps_.id_of(appended_.back()).value();
  }

  void learn(AddedToken token) {
    token_bytes_.resize(std::max<size_t>(token_bytes_.size(), token.id + 1));
    special_.resize(token_bytes_.size());
    token_bytes_[token.id] = decoder_.text_of(token);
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

  Pipeline steps_;
  const Subwords& subwords_;
  Encoder encode_words_;
  TokenDecoder decoder_;
  std::vector<Splitter> boundaries_;  // the splitters that show where text can be cut
  AddedTokens found_first_;
  AddedTokens found_normalized_;
  std::vector<std::string> token_bytes_;  // by id, with the added tokens
  std::vector<bool> special_;
  std::vector<std::string> appended_;  // since it was loaded
};

}  // namespace

std::unique_ptr<Tokenizer> make_tokenizer(Pipeline pipeline) {
  return std::make_unique<PipelineTokenizer>(std::move(pipeline));
}

}  // namespace lockstep
