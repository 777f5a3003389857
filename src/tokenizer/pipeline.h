#pragma once

#include <map>

#include "tokenizer/chat_files.h"
#include "tokenizer/decoder.h"
#include "tokenizer/tokenizer.h"

namespace lockstep {

// By TokenRole.
constexpr std::array role_keys{"bos_token", "eos_token",  "cls_token", "sep_token",
                               "pad_token", "mask_token", "unk_token"};
constexpr const char* end_of_text = "<|endoftext|>";

// Every tokenizer is these steps: added tokens are found, and the text between them is normalized,
// split into words and cut into subwords.
struct Pipeline {
  std::string source;  // as for load_tokenizer
  bool first_edition = false;
  std::vector<AddedToken> added;
  std::vector<Normalizer> normalizers;
  std::vector<Splitter> splitters;
  Subwords subwords;
  DecoderOptions decoder;

  TextTemplate single{{}};
  TextTemplate pair{{}, {TemplatePiece::second_text}};
  bool is_wrapped_by_task = false;
  bool splits_special_tokens = false;  // text that spells one stays text
  std::array<std::optional<int32_t>, role_keys.size()> roles;
  bool closes_up_punctuation = false;  // readable() gives "it's." for "it 's ."
  ChatFiles chat;
  std::function<void(const Pipeline&, const fs::path& folder)> save;

  std::vector<int32_t> opening() const;  // before a single text
  // An added token, or else one of the vocabulary.
  std::optional<int32_t> id_of(std::string_view spelling) const;
  bool has_added(std::string_view spelling) const { return places_.contains(spelling); }
  std::vector<AddedToken> added_by_id() const;
  // One more than the largest id.
  int32_t size() const;
  // Replaces a token of the same content. As in `tokenizers`, it takes its id from the vocabulary,
  // or else the next one.
  const AddedToken& add(AddedToken token);
  // Unless it has been added.
  int32_t add_special(AddedToken token);
  bool has_splitter(Splitter::Kind kind) const;
  // GPT-2's steps, with or without a space before the text.
  bool is_like_gpt2() const;
  // Shards record this, so what goes into it is part of their format.
  uint64_t digest() const;

 private:
  std::map<std::string, size_t, std::less<>> places_;  // in `added`, by content
  int32_t next_id_ = 0;
  size_t added_bytes_ = 0;
};

std::unique_ptr<Tokenizer> make_tokenizer(Pipeline pipeline);

}  // namespace lockstep
