#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "files/files.h"
#include "tokenizer/coverage.h"

namespace lockstep {

// As in transformers' bos_token and so on. bos and cls stand in for each other where a tokenizer
// has only one of them, and so do eos and sep.
enum class TokenRole : uint8_t { bos, eos, cls, sep, pad, mask, unk };

// What transformers puts around a text, or a pair: special tokens, and the places of the texts.
struct TemplatePiece {
  static constexpr int32_t first_text = -1, second_text = -2;

  int32_t id = first_text;
  int32_t type = 0;
};
using TextTemplate = std::vector<TemplatePiece>;

// Text to ids and back. Its const members are safe to use from many threads at once.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // Adds no special tokens, but finds those that the text spells out. Invalid UTF-8 is an
  // InputError.
  virtual std::vector<int32_t> encode(std::string_view text) const = 0;
  // Of what the calling thread has encoded since it last asked.
  virtual Coverage take_coverage() const = 0;
  // What transformers puts before a single text, such as Llama's BOS.
  virtual std::vector<int32_t> opening_tokens() const = 0;
  // Its types are 0 unless transformers hands them to the model.
  virtual TextTemplate text_template(bool for_pair) const = 0;
  // The tokens' bytes, end to end, to be shown after the text that came before them: they can
  // start with a space and end inside a character. An id that the tokenizer lacks, as a model with
  // a larger vocabulary can produce, gives nothing.
  virtual std::string decode(std::span<const int32_t> ids) const = 0;
  // A whole answer or reply: valid UTF-8, without special tokens or spaces at its ends.
  virtual std::string readable(std::span<const int32_t> ids) const = 0;
  // The last place where `text`, however it goes on, can be cut in two and encoded to the same ids
  // as the whole; 0 if there is none.
  virtual size_t last_safe_cut(std::string_view text) const = 0;

  // One more than the largest id.
  virtual int64_t vocabulary_size() const = 0;
  // By its spelling in the vocabulary, like "[CLS]" or "<|im_end|>".
  virtual std::optional<int32_t> id_of(std::string_view spelling) const = 0;
  virtual std::optional<int32_t> find_token(TokenRole role) const = 0;
  // Lacking it is an InputError that names the tokenizer and `needed_by`, like "task NAME".
  virtual int32_t token(TokenRole role, std::string_view needed_by) const = 0;
  std::optional<int32_t> end_token() const { return find_token(TokenRole::eos); }
  // What text without a token becomes, whether or not it has the role. BPE may have none.
  virtual std::optional<int32_t> unknown_token() const = 0;
  // Whether it has a role or was added as special. Masking and readable() leave these alone.
  virtual bool is_special(int32_t id) const = 0;
  // Appends a special token to the vocabulary, unless it is there, and returns its id.
  virtual int32_t add_token(const std::string& spelling) = 0;
  // The same for a word like any other, which is found after normalizing, masked and shown.
  virtual int32_t add_word(const std::string& spelling) = 0;
  // These two make the saved files say how a task uses the tokens. The first takes an added one.
  virtual void give_role(TokenRole role, int32_t id) = 0;
  virtual void wrap_texts(int32_t opening, int32_t closing) = 0;

  // Its Jinja source, or empty: see chat/layout.h.
  virtual const std::string& chat_template() const = 0;
  // The one named tool_use, which transformers takes for conversations with tools; or empty.
  virtual const std::string& tool_template() const = 0;
  // The spellings of bos_token and its like, which are variables of those templates.
  virtual std::map<std::string, std::string> named_tokens() const = 0;
  // Equal for tokenizers that give the same ids, whichever files they came from.
  virtual uint64_t digest() const = 0;
  // Whether shards with that digest are its own: it is digest(), or was in the first edition.
  virtual bool has_digest(uint64_t recorded) const = 0;
  // Writes the files that transformers and load_tokenizer read, with the tokens that were added,
  // into an existing folder. A model's config.json must be there first.
  virtual void save(const fs::path& folder) const = 0;
};

// `source` is "bytes" (256 bytes and an end token) or a local folder. The first edition passed over
// some of the files' settings: see Deck::keeps_first_edition.
std::unique_ptr<Tokenizer> load_tokenizer(const std::string& source, bool first_edition = false);
// The source for a deck's model.tokenizer: "bytes", or a folder by way of find_model.
std::string find_tokenizer(const std::string& name, const std::string& where,
                           const std::string& revision = "main");

}  // namespace lockstep
