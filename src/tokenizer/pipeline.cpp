#include "tokenizer/pipeline.h"

#include <algorithm>

#include "core/digest.h"
#include "core/strings.h"

namespace lockstep {
namespace {

// What the digest takes for a token's text, whatever the decoder makes of it.
std::string digested_text(const Subwords& subwords, std::string_view spelling) {
  if (spelling.empty() || subwords.kind == Subwords::Kind::byte_bpe)
    return bytes_spelled_by(spelling);
  if (subwords.kind == Subwords::Kind::word_piece) {
    if (spelling.starts_with(subwords.continuation)) {
      return std::string(spelling.substr(subwords.continuation.size()));
    }
    return (spelling.find_first_of(".?!,") == 0 ? "" : " ") + std::string(spelling);
  }
  if (const auto byte = fallback_byte(spelling); byte && subwords.byte_fallback) {
    return {static_cast<char>(*byte)};
  }
  return replaced(spelling, word_mark, " ");
}

// An option goes in only where it is used, so that a new one leaves recorded digests valid.
void add_steps(const Pipeline& steps, Digest& digest) {
  digest.add(steps.normalizers.size()).add(steps.splitters.size());
  for (const Normalizer& step : steps.normalizers) {
    digest.add(static_cast<uint64_t>(step.kind)).add(step.pattern).add(step.content);
    if (step.regex) digest.add(step.regex->is_literal());
  }
  for (const Splitter& step : steps.splitters) {
    digest.add(static_cast<uint64_t>(step.kind));
    if (step.mark != word_mark) digest.add(step.mark);
    if (step.behavior != Splitter::Behavior::isolated)
      digest.add(static_cast<uint64_t>(step.behavior));
    if (step.regex)
      digest.add(step.regex->pattern()).add(step.regex->is_literal()).add(step.invert);
  }
  const Subwords& subwords = steps.subwords;
  digest.add(static_cast<uint64_t>(subwords.kind)).add(subwords.unknown.value_or(-1));
  digest.add(subwords.fuse_unknown).add(subwords.byte_fallback);
  digest.add(subwords.continuation).add(subwords.longest_word);
  if (subwords.has_affixes()) digest.add(subwords.inner_prefix).add(subwords.word_suffix);
  for (const std::string& spelling : subwords.vocabulary.spellings()) digest.add(spelling);
  // A SentencePiece model holds floats, and JSON may have lost a double's last digit.
  const std::vector<float> scores(subwords.scores.begin(), subwords.scores.end());
  digest.add_bytes(scores.data(), scores.size() * sizeof(float));
}

}  // namespace

std::optional<int32_t> Pipeline::id_of(std::string_view spelling) const {
  const auto place = places_.find(spelling);
  return place == places_.end() ? subwords.vocabulary.find(spelling) : added[place->second].id;
}

std::vector<int32_t> Pipeline::opening() const {
  std::vector<int32_t> ids;
  for (auto piece = single.begin(); piece->id >= 0; ++piece) ids.push_back(piece->id);
  return ids;
}

std::vector<AddedToken> Pipeline::added_by_id() const {
  std::vector<AddedToken> tokens = added;
  std::ranges::sort(tokens, {}, &AddedToken::id);
  return tokens;
}

int32_t Pipeline::size() const {
  return std::max<int32_t>(next_id_, std::ssize(subwords.vocabulary.spellings()));
}

const AddedToken& Pipeline::add(AddedToken token) {
  if (!has_added(token.content)) added_bytes_ += token.content.size();
  Vocabulary::check_size(added.size(), added_bytes_, source);
  next_id_ = size();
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

bool Pipeline::has_splitter(Splitter::Kind kind) const {
  return std::ranges::count(splitters, kind, &Splitter::kind) > 0;
}

bool Pipeline::is_like_gpt2() const {
  const size_t first =
      !splitters.empty() && splitters[0].kind == Splitter::Kind::prefix_space ? 1 : 0;
  return subwords.kind == Subwords::Kind::byte_bpe && normalizers.empty() &&
         splitters.size() == first + 1 && splitters[first].kind == Splitter::Kind::gpt2;
}

uint64_t Pipeline::digest() const {
  std::vector<std::string> texts;
  texts.reserve(size());
  for (const std::string& spelling : subwords.vocabulary.spellings()) {
    texts.push_back(digested_text(subwords, spelling));
  }
  texts.resize(size());
  for (const AddedToken& token : added) {
    texts[token.id] = (subwords.kind == Subwords::Kind::word_piece ? " " : "") + token.content;
  }
  Digest digest;
  digest.add("byte-level BPE").add(has_splitter(Splitter::Kind::prefix_space));
  digest.add(subwords.ignore_merges).add(texts.size());
  for (const std::string& text : texts) digest.add(text);
  digest.add(subwords.merges.size());
  for (const MergeRule& rule : subwords.merges) digest.add(rule.left).add(rule.right);
  for (const AddedToken& token : added_by_id()) {
    digest.add(token.id).add(token.lstrip).add(token.rstrip);
    if (!normalizers.empty()) digest.add(token.normalized);
    if (token.single_word) digest.add("single word");
    if (token.special && splits_special_tokens) digest.add("split");
  }
  if (!is_like_gpt2() || subwords.fuse_unknown) add_steps(*this, digest);
  return digest.value();
}

}  // namespace lockstep
