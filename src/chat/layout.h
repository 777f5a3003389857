#pragma once

#include "chat/template.h"
#include "tokenizer/tokenizer.h"

namespace lockstep {

struct ChatMessage {
  std::string role;  // system, user or assistant
  std::string content;
};

// A task's section of the deck. A turn is a pattern like "[INST] {content} [/INST]".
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
  // The tokenizer must outlive it. Errors start with `where`, and name keys of the deck's
  // `section`.
  ChatLayout(const Tokenizer& tokenizer, const ChatSettings& settings, std::string_view section,
             const std::string& where);

  // A role that the layout lacks, such as `tool`, is an InputError. The caller adds the place.
  ChatTokens encode(std::span<const ChatMessage> messages) const;
  // The messages and the start of the assistant's next turn.
  std::vector<int32_t> prompt(std::span<const ChatMessage> messages) const;
  // Generation stops at it.
  int32_t end_of_turn() const { return end_of_turn_; }

 private:
  struct Written {
    std::string text;
    std::vector<std::pair<size_t, size_t>> replies;  // where their contents start and end
  };

  const std::string& turn_of(const std::string& role) const;
  Written write(std::span<const ChatMessage> messages) const;

  const Tokenizer& tokenizer_;
  ChatRules rules_;
  std::string section_;
  int32_t end_of_turn_ = 0;
};

// For a record with `tools` or `tool_calls`: what is unsupported, and what to do instead.
std::string tool_calls_advice(std::string_view section);

}  // namespace lockstep
