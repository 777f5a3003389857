#include "tasks/conversation_task.h"

#include <algorithm>

#include "core/error.h"
#include "files/utf8.h"
#include "tasks/conversations.h"

namespace lockstep {

std::vector<DeckKey> layout_keys(ChatSettings& settings,
                                 const std::array<std::string_view, 6>& names) {
  using namespace rules;
  return {
      {names[0], &settings.layout, one_of("auto, chatml, llama3, custom"), "auto",
       "How messages are written out; `auto` runs the tokenizer's template"},
      {names[1], &settings.start, verbatim, "null", "For `custom`: the text before all turns"},
      {names[2], &settings.system, verbatim, "null",
       "For `custom`: a system turn, as a pattern around `{content}`"},
      {names[3], &settings.user, verbatim, "null", "The same for the user's turns"},
      {names[4], &settings.assistant, verbatim, "null", "The same for the assistant's"},
      {names[5], &settings.date, verbatim, "null",
       "For a template that writes today's date: the day to write, as 2025-01-31"},
  };
}

std::string words_of(const OrderedJson& message) {
  const OrderedJson content = message.value("content", OrderedJson(""));
  if (!has_parts(content))
    return content.is_string() ? content.get<std::string>() : json_line(content);
  std::string words;
  for (const OrderedJson& part : content) words += part.value("text", "");
  return words;
}

std::string ConversationTask::recipe() const {
  if (!setup().has_tokenizer) return Task::recipe();
  std::string recipe = Task::recipe() + tokenizer().chat_template();
  if (deck().keeps_first_edition()) return recipe;
  for (const auto& [name, token] : tokenizer().named_tokens()) {
    recipe += fmt::format(" {}={}", name, token);
  }
  return recipe + tokenizer().tool_template();
}

Example ConversationTask::read_prompt(const Record& record) const {
  std::optional<Conversation> conversation = question_in(record);
  if (!conversation) {
    Example prompt{tokenizer().encode(prompt_text(record))};
    if (prompt.tokens.empty()) record.fail("it is empty");
    check_prompt(record, prompt.tokens, context_length() - 1);
    return prompt;
  }
  OrderedJson& messages = conversation->messages;
  if (messages.empty()) record.fail("it has no message to reply to");

  const ChatLayout& layout = this->layout();
  const auto write = [&] {
    try {
      return layout.prompt(*conversation);
    } catch (const InputError& error) {
      record.fail(error.what());  // the layout does not know where the messages came from
    }
  };
  Example prompt{.tokens = write()};
  // A long live conversation forgets its beginning.
  while (record.is_list() && messages.size() > 2 &&
         std::ssize(prompt.tokens) + deck().predict.max_tokens > context_length()) {
    messages.erase(messages.begin(), messages.begin() + 2);
    conversation->learnt.resize(messages.size());
    prompt.tokens = write();
  }
  check_prompt(record, prompt.tokens, context_length() - 1);
  return prompt;
}

std::vector<Prediction> ConversationTask::predict(std::span<const Prompt> prompts,
                                                  Runner& runner) const {
  std::vector<GenerationRequest> requests = requests_for(prompts);
  std::vector<std::string> questions;
  std::vector<std::vector<std::string>> stops(prompts.size());
  for (size_t i = 0; i < prompts.size(); ++i) {
    const std::optional<Conversation> conversation = question_in(prompts[i].record);
    questions.push_back(conversation ? words_of(conversation->messages.back())
                                     : prompt_text(prompts[i].record));
    if (conversation) stops[i] = layout().stops(*conversation);
    std::vector<int32_t>& ends = requests[i].rules.end_tokens;
    for (const std::string& stop : stops[i]) {
      if (const std::optional<int32_t> id = tokenizer().id_of(stop)) ends.push_back(*id);
    }
    if (const std::optional<int32_t> end = tokenizer().end_token()) ends.push_back(*end);
  }
  const auto replies = go_on(prompts, requests, runner);
  std::vector<Prediction> predictions;
  for (size_t i = 0; i < prompts.size(); ++i) {
    std::string text = valid_utf8(tokenizer().decode(replies[i]));
    for (const std::string& stop : stops[i]) text.resize(std::min(text.find(stop), text.size()));
    predictions.push_back({text, json_line({{"prompt", questions[i]}, {"text", text}})});
  }
  return predictions;
}

const ChatLayout& ConversationTask::layout() const {
  const std::scoped_lock lock(making_layout_);
  if (!layout_) {
    layout_.emplace(tokenizer(), settings_, deck().task, deck().where(deck().task + ".layout"),
                    deck().keeps_first_edition());
  }
  return *layout_;
}

bool ConversationTask::has_made_layout() const {
  const std::scoped_lock lock(making_layout_);
  return layout_.has_value();
}

std::optional<Conversation> ConversationTask::question_in(const Record& record) const {
  Conversation conversation;
  OrderedJson& messages = conversation.messages;
  if (record.is_text() || record.is_list()) {
    for (const std::string& turn : record.texts()) {
      conversation.add(
          {{"role", messages.size() % 2 == 0 ? "user" : "assistant"}, {"content", turn}});
    }
  } else {
    conversation = conversation_in(record, {std::nullopt, false, deck().keeps_first_edition()});
  }
  drop_last_reply(conversation);
  return conversation;
}

}  // namespace lockstep
