#pragma once

#include "chat/conversation.h"
#include "data/records/format.h"

// The layouts in which data sets hold conversations.
namespace lockstep {

enum class ChatRecord : uint8_t { messages, completion, sharegpt, alpaca };

// In the order of ChatRecord, without their `convert`.
std::vector<Format> chat_formats(bool first_edition);

struct ChatReading {
  std::optional<ChatRecord> layout;  // a record that lacks it is read by its own fields
  bool needs_reply = true;           // false for a prompt
  bool first_edition = false;        // which read only a message's role, content and weight
};

Conversation conversation_in(const Record& record, const ChatReading& reading);
// Of a record with several replies to one prompt: that prompt, and the reply in the field `reply`.
// A reply that begins with another's turn is a whole conversation.
Conversation conversation_with_reply(const Record& record, const char* reply);
// Whether the field is a message or a list of them, and no text.
bool holds_messages(const Field& field);
// A finished example asks for its last reply anew.
void drop_last_reply(Conversation& conversation);

}  // namespace lockstep
