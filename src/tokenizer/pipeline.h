#pragma once

#include <map>

#include "tokenizer/added_tokens.h"
#include "tokenizer/normalizer.h"
#include "tokenizer/splitter.h"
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
  std::vector<AddedToken> added;
  std::vector<Normalizer> normalizers;
  std::vector<Splitter> splitters;
  Subwords subwords;

  std::array<std::optional<int32_t>, role_keys.size()> roles;
  bool closes_up_punctuation = false;  // readable() gives "it's." for "it 's ."
  std::string chat_template;
  // Given the added tokens if there are more than the source has, and otherwise none.
  std::function<void(const fs::path& folder, std::span<const AddedToken>)> save;

  // An added token, or else one of the vocabulary.
  std::optional<int32_t> id_of(std::string_view spelling) const;
  // Replaces a token of the same content. As in `tokenizers`, it takes its id from the vocabulary,
  // or else the next one.
  const AddedToken& add(AddedToken token);
  // Unless it has been added.
  int32_t add_special(AddedToken token);
  // GPT-2's steps, with or without a space before the text.
  bool is_like_gpt2() const;

 private:
  std::map<std::string, size_t, std::less<>> places_;  // in `added`, by content
  int32_t next_id_ = 0;
};

std::unique_ptr<Tokenizer> make_tokenizer(Pipeline pipeline);

}  // namespace lockstep
