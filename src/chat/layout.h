#pragma once

#include "tokenizer/tokenizer.h"

namespace lockstep {

struct ChatMessage {
  std::string role;  // system, user or assistant
  std::string content;
};

// A task's section of the deck. A turn is a pattern around {content}, like "[INST] {content}
// [/INST]".
struct ChatSettings {
  std::string layout = "auto";  // auto (from the tokenizer's template), chatml, llama3 or custom
  std::string start;            // this and the turns are for custom
  std::string system;
  std::string user;
  std::string assistant;
};

struct ChatTokens {
  std::vector<int32_t> ids;
  // For each id: which of the assistant's turns it is a word or the end of, from 1; or else 0.
  std::vector<int> reply;
};

// How a conversation is written out for a model. It gives the ids of apply_chat_template.
class ChatLayout {
 public:
  virtual ~ChatLayout() = default;

  // A role that the layout lacks, such as `tool`, is an InputError. The caller adds the place.
  virtual ChatTokens encode(std::span<const ChatMessage> messages) const = 0;
  // The messages and the start of the assistant's next turn.
  virtual std::vector<int32_t> prompt(std::span<const ChatMessage> messages) const = 0;
  // Generation stops at it.
  virtual int32_t end_of_turn() const = 0;
};

// The tokenizer must outlive it. Errors start with `where`, and advise keys of the deck's
// `section`.
std::unique_ptr<ChatLayout> make_chat_layout(const Tokenizer& tokenizer,
                                             const ChatSettings& settings, std::string_view section,
                                             const std::string& where);

// For a record with `tools` or `tool_calls`: what is unsupported, and what to do instead.
std::string tool_calls_advice(std::string_view section);

}  // namespace lockstep
