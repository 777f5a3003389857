#pragma once

#include <mutex>

#include "chat/layout.h"
#include "tasks/next_token.h"

namespace lockstep {

// The keys of ChatSettings, by their names in the order of its fields: layout, start and so on.
std::vector<DeckKey> layout_keys(ChatSettings& settings,
                                 const std::array<std::string_view, 6>& names);

// A message's text.
std::string words_of(const OrderedJson& message);

// What the tasks share in which a model replies to messages that a template writes out.
class ConversationTask : public NextTokenTask {
 public:
  ConversationTask(const TaskSetup& setup, ChatSettings settings)
      : NextTokenTask(setup), settings_(std::move(settings)) {}

  // The templates decide the ids too, and are no part of the tokenizer's digest.
  std::string recipe() const override;
  bool converses() const override { return true; }
  Example read_prompt(const Record& record) const override;
  std::vector<Prediction> predict(std::span<const Prompt> prompts, Runner& runner) const override;

  std::vector<int32_t> stop_tokens() const override { return layout().stop_tokens(); }
  std::vector<int32_t> marker_tokens() const override { return layout().marker_tokens(); }
  std::string chat_template() const override { return layout().stated(); }

 protected:
  // Made on first use, since shards need no tokenizer.
  const ChatLayout& layout() const;
  bool has_made_layout() const;
  // The messages that a prompt asks a reply to, or none if it is a text to go on from.
  virtual std::optional<Conversation> question_in(const Record& record) const;

 private:
  ChatSettings settings_;
  mutable std::mutex making_layout_;
  mutable std::optional<ChatLayout> layout_;
};

}  // namespace lockstep
