#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

// How a conversation is written out. Each turn is a pattern around {content}.
struct ChatRules {
  std::string start;
  std::string system;  // empty if there are no such turns
  std::string user;
  std::string assistant;

  std::optional<std::string> default_system;  // for a conversation that starts with none
  std::string system_preamble;                // before the first system message's content
  std::string reply_opening;                  // ends a prompt, after the start of the turn
  bool trims = false;                         // the spaces around each content
  bool thinks = false;                        // Qwen3's <think>
};

ChatRules chatml_rules();
ChatRules llama3_rules();

// The rules of a Jinja template, which is recognised and not run. One that could write anything
// that we do not know is an InputError that says what, for the caller to complete.
ChatRules recognise_chat_template(std::string_view source);

}  // namespace lockstep
