#include "chat/layout.h"

#include <algorithm>

#include "core/error.h"
#include "core/strings.h"
#include "files/utf8.h"
#include "tokenizer/unicode/unicode.h"

namespace lockstep {
namespace {

constexpr std::string_view placeholder = "{content}";

std::string_view before_content(std::string_view turn) {
  return turn.substr(0, turn.find(placeholder));
}

std::string_view after_content(std::string_view turn) {
  return turn.substr(turn.find(placeholder) + placeholder.size());
}

std::string_view past_newlines(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

// Qwen3 keeps a reply's reasoning only after the last question, and gives the last reply an empty
// one if it has none.
std::string with_thinking(std::span<const ChatMessage> messages, size_t index) {
  constexpr std::string_view opening = "<think>";
  constexpr std::string_view closing = "</think>";
  std::string_view content = messages[index].content;
  std::string_view reasoning;
  if (const size_t end = content.find(closing); end != std::string_view::npos) {
    const size_t opened = content.substr(0, end).rfind(opening);
    const size_t start = opened == std::string_view::npos ? 0 : opened + opening.size();
    reasoning = trimmed(content.substr(start, end - start), "\n");
    content = past_newlines(content.substr(content.rfind(closing) + closing.size()));
  }
  const auto is_question = [](const ChatMessage& message) {
    return message.role == "user" && !(message.content.starts_with("<tool_response>") &&
                                       message.content.ends_with("</tool_response>"));
  };
  const bool follows_last_question = std::ranges::none_of(messages.subspan(index), is_question) &&
                                     std::ranges::any_of(messages, is_question);
  if (!follows_last_question || (reasoning.empty() && index + 1 < messages.size())) {
    return std::string(content);
  }
  return fmt::format("<think>\n{}\n</think>\n\n{}", reasoning, past_newlines(content));
}

// Finds places of a text among its ids, from left to right, in linear time.
class TokenCounter {
 public:
  TokenCounter(const Tokenizer& tokenizer, std::string_view text, std::span<const int32_t> ids)
      : tokenizer_(tokenizer), text_(text), ids_(ids) {}

  // A token that spans the place is not counted.
  size_t tokens_before(size_t place) {
    const std::string_view part = text_.substr(settled_bytes_, place - settled_bytes_);
    const size_t cut = tokenizer_.last_safe_cut(part);
    settled_bytes_ += cut;
    settled_ids_ += tokenizer_.encode(part.substr(0, cut)).size();
    const std::vector<int32_t> rest = tokenizer_.encode(part.substr(cut));
    return std::ranges::mismatch(ids_.subspan(settled_ids_), rest).in1 - ids_.begin();
  }

 private:
  const Tokenizer& tokenizer_;
  std::string_view text_;
  std::span<const int32_t> ids_;
  size_t settled_bytes_ = 0;
  size_t settled_ids_ = 0;
};

ChatRules custom_rules(const ChatSettings& settings, std::string_view section,
                       const std::string& where) {
  const auto check = [&](std::string_view key, const std::string& turn) {
    const size_t at = turn.find(placeholder);
    if (at == std::string::npos || at != turn.rfind(placeholder)) {
      throw InputError("{}: custom needs {}.{} to hold {} once", where, section, key, placeholder);
    }
  };
  if (!settings.system.empty()) check("system", settings.system);
  check("user", settings.user);
  check("assistant", settings.assistant);
  return {settings.start, settings.system, settings.user, settings.assistant};
}

ChatRules rules_for(const Tokenizer& tokenizer, const ChatSettings& settings,
                    std::string_view section, const std::string& where) {
  if (settings.layout == "custom") return custom_rules(settings, section, where);
  if (!(settings.start + settings.system + settings.user + settings.assistant).empty()) {
    throw InputError("{}: the turns' patterns are for custom, not {}", where, settings.layout);
  }
  if (settings.layout == "chatml") return chatml_rules();
  if (settings.layout == "llama3") return llama3_rules();
  const std::string how_to_state = fmt::format(
      "State the layout in the deck: {0}.layout=chatml, llama3, or custom with patterns like "
      "{0}.user='[INST] {1} [/INST]' and {0}.assistant='{1}</s>' (see docs/tokenizers.md)",
      section, placeholder);
  if (tokenizer.chat_template().empty()) {
    throw InputError("{}: the tokenizer has no chat template. {}", where, how_to_state);
  }
  try {
    return recognise_chat_template(tokenizer.chat_template());
  } catch (const InputError& error) {
    throw InputError("{}: the tokenizer's chat template is not supported: {}. {}", where,
                     error.what(), how_to_state);
  }
}

}  // namespace

std::string tool_calls_advice(std::string_view section) {
  return fmt::format(
      "tool calls are not supported. Write the tools, calls and results into the content of "
      "system, assistant and user messages, and if their turns differ state a layout in the deck "
      "with {}.layout=custom (see docs/tokenizers.md)",
      section);
}

ChatLayout::ChatLayout(const Tokenizer& tokenizer, const ChatSettings& settings,
                       std::string_view section, const std::string& where)
    : tokenizer_(tokenizer),
      rules_(rules_for(tokenizer, settings, section, where)),
      section_(section) {
  const std::vector<int32_t> ending = tokenizer.encode(after_content(rules_.assistant));
  const auto end =
      std::ranges::find_if(ending, [&](int32_t id) { return tokenizer.is_special(id); });
  if (end == ending.end()) {
    throw InputError("{}: a reply ends with {}, in which the tokenizer finds no special token",
                     where, excerpt(after_content(rules_.assistant)));
  }
  end_of_turn_ = *end;
}

ChatTokens ChatLayout::encode(std::span<const ChatMessage> messages) const {
  const Written written = write(messages);
  ChatTokens tokens{tokenizer_.encode(written.text)};
  tokens.reply.resize(tokens.ids.size());
  TokenCounter counter(tokenizer_, written.text, tokens.ids);
  int number = 0;
  for (const auto& [start, end] : written.replies) {
    ++number;
    const size_t first = counter.tokens_before(start);
    size_t last = counter.tokens_before(end);
    while (last + 1 < tokens.ids.size() && tokens.ids[last] != end_of_turn_) ++last;
    for (size_t i = first; i <= last && i < tokens.ids.size(); ++i) tokens.reply[i] = number;
  }
  return tokens;
}

std::vector<int32_t> ChatLayout::prompt(std::span<const ChatMessage> messages) const {
  return tokenizer_.encode(
      write(messages).text.append(before_content(rules_.assistant)).append(rules_.reply_opening));
}

const std::string& ChatLayout::turn_of(const std::string& role) const {
  if (role == "user") return rules_.user;
  if (role == "assistant") return rules_.assistant;
  if (role == "system" && !rules_.system.empty()) return rules_.system;
  if (role == "system") throw InputError("the layout has no system turn; set {}.system", section_);
  if (role == "tool" || role == "ipython" || role == "function") {
    throw InputError("role {}: {}", excerpt(role), tool_calls_advice(section_));
  }
  throw InputError("role {} is not system, user or assistant", excerpt(role));
}

ChatLayout::Written ChatLayout::write(std::span<const ChatMessage> messages) const {
  Written written{rules_.start};
  const auto add_turn = [&](const std::string& role, std::string_view content, bool is_first) {
    const std::string& turn = turn_of(role);
    std::string& text = written.text.append(before_content(turn));
    if (is_first && role == "system") text += rules_.system_preamble;
    const size_t start = text.size();
    text += rules_.trims ? stripped(content) : content;
    if (role == "assistant") written.replies.emplace_back(start, text.size());
    text += after_content(turn);
  };
  if (rules_.default_system && (messages.empty() || messages[0].role != "system")) {
    add_turn("system", *rules_.default_system, true);
  }
  for (size_t i = 0; i < messages.size(); ++i) {
    const auto& [role, content] = messages[i];
    if (valid_utf8_length(content) < content.size()) {
      throw InputError("message {} is not valid UTF-8", i + 1);
    }
    const bool thinks = rules_.thinks && role == "assistant";
    add_turn(role, thinks ? with_thinking(messages, i) : content, i == 0);
  }
  return written;
}

}  // namespace lockstep
