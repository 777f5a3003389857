// Learning the assistant's turns of a conversation.
#include <algorithm>

#include "core/error.h"
#include "core/strings.h"
#include "tasks/conversation_task.h"
#include "tasks/conversations.h"

namespace lockstep {
namespace {

struct ChatOptions : ChatSettings {
  std::vector<DeckKey> keys() {
    return layout_keys(*this, {"chat.layout", "chat.start", "chat.system", "chat.user",
                               "chat.assistant", "chat.date"});
  }
};

// It would teach the model to say nothing. One with calls or reasoning has more than two fields.
bool ends_in_empty_reply(const Conversation& conversation) {
  const OrderedJson& last = conversation.messages.back();
  return conversation.learnt.back() && last.size() == 2 && last.contains("content") &&
         last["content"].is_string() && is_blank(words_of(last));
}

class Chat final : public ConversationTask {
 public:
  explicit Chat(const TaskSetup& setup)
      : ConversationTask(setup, setup.deck.options<ChatOptions>()) {}

  std::vector<Format> formats() const override {
    const bool first_edition = deck().keeps_first_edition();
    std::vector<Format> formats = chat_formats(first_edition);
    for (size_t i = 0; i < formats.size(); ++i) {
      const ChatReading reading{static_cast<ChatRecord>(i), true, first_edition};
      formats[i].convert = [this, reading, &layout = layout()](const Record& record, Yield& yield) {
        add_example(layout, conversation_in(record, reading), yield);
      };
    }
    return formats;
  }

  bool has_new_rows() const override { return true; }

  RowLimits::Need need() const override {
    if (deck().keeps_first_edition()) return {};
    return {"the end of a reply within data.max_length, so the model would never learn to stop",
            [this](const Example& example) { return ends_a_reply(example); }};
  }

 private:
  bool ends_a_reply(const Example& example) const {
    // Without a layout the rows are the user's own shards, which nothing here has cut.
    if (!has_made_layout() || example.labels.empty()) return true;
    const std::vector<int32_t>& labels = example.labels;
    const auto is_learnt = [](int32_t label) { return label != no_label; };
    const auto reply = std::ranges::find_if(labels, is_learnt);
    const std::vector<int32_t> stops = stop_tokens();
    return std::ssize(labels) < setup().max_length ||
           std::find(reply, labels.end(), no_label) != labels.end() ||
           std::ranges::find_first_of(labels, stops) != labels.end();
  }

  void add_example(const ChatLayout& layout, const Conversation& conversation, Yield& yield) const {
    constexpr const char* no_reply = "it has no assistant's turn to learn";
    if (conversation.messages.empty()) return yield.drop(no_reply);
    if (!deck().keeps_first_edition() && ends_in_empty_reply(conversation)) {
      return yield.drop("its last reply is empty");
    }
    ChatTokens tokens = layout.encode(conversation, setup().max_length);
    const bool is_long = std::ssize(tokens.ids) > setup().max_length;
    if (is_long) tokens.ids.resize(setup().max_length);
    Example example{tokens.ids, tokens.ids};
    for (size_t i = 0; i < tokens.ids.size(); ++i) {
      if (!tokens.learnt[i]) example.labels[i] = no_label;
    }
    if (count_targets(example) > 0) return yield.add(std::move(example), is_long);
    const bool is_late = is_long && std::ranges::count(conversation.learnt, true) > 0;
    yield.drop(is_late ? "its reply starts after data.max_length" : no_reply);
  }
};

}  // namespace

TaskKind chat_task() {
  return {
      .section = task_section<ChatOptions>("chat"),
      .make = make_task<Chat>,
      .usual_model = "llama",
      .purpose = "Llama or Qwen learns to be the assistant in conversations",
      .sample =
          R"(JSON lines of {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]})",
      .starter = {{"model.from", "HuggingFaceTB/SmolLM2-135M-Instruct"},
                  {"data.max_length", "1024"},
                  {"optimizer.lr", "1.0e-4"}}};
}

}  // namespace lockstep
