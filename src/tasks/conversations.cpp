#include "tasks/conversations.h"

#include <algorithm>

#include "core/strings.h"
#include "data/records/spelled_list.h"
#include "tasks/messages.h"

namespace lockstep {
namespace {

// The first of two names that the record has, or else the first.
Field either(const Record& record, const char* name, const char* other) {
  return record[name].exists() || !record[other].exists() ? record[name] : record[other];
}

constexpr std::array media_fields{"image", "images", "audio", "audios", "video", "videos"};
constexpr std::array verdict_fields{"label", "kto_tag"};
constexpr std::array weight_fields{"weight", "sample_weight", "loss_weight", "loss_mask"};

std::string text_or_nothing(const Field& field) { return field.exists() ? field.text() : ""; }

constexpr std::array question_fields{"instruction", "prompt", "input", "context"};

bool quotes(std::string_view text, std::string_view part) {
  return text.find(trimmed(part)) != std::string_view::npos;
}

// A reply may well be a list of other objects, as text.
bool spells_messages(const Field& field) {
  const std::optional<Record> list = spelled_list(field);
  return list && !list->structure().empty() &&
         std::ranges::all_of(list->structure(), [](const OrderedJson& item) {
           return (item.contains("role") &&
                   (item.contains("content") || item.contains("tool_calls"))) ||
                  (item.contains("from") && item.contains("value"));
         });
}

ChatRecord layout_of(const Record& record, bool first_edition) {
  const bool has_prompt = record["prompt"].exists();
  if (record["messages"].exists()) return ChatRecord::messages;
  if (!first_edition) {
    if (record["conversations"].exists()) return ChatRecord::sharegpt;
    // Some of Alpaca's copies have a `prompt` too, which is the instruction filled into a form.
    const bool is_completion = has_prompt && either(record, "completion", "response").exists();
    const bool is_alpaca =
        record["instruction"].exists() || (record["input"].exists() && record["output"].exists());
    if (is_alpaca && !is_completion) return ChatRecord::alpaca;
  }
  return has_prompt ? ChatRecord::completion : ChatRecord::messages;
}

class ConversationReader {
 public:
  ConversationReader(const Record& record, const ChatReading& reading)
      : record_(record), reading_(reading) {}

  Conversation read() && {
    const ChatRecord layout = chosen_layout();
    switch (layout) {
      case ChatRecord::messages: add_messages("messages", true); break;
      case ChatRecord::sharegpt: add_messages("conversations", true); break;
      case ChatRecord::completion: read_completion(); break;
      case ChatRecord::alpaca: read_alpaca(); break;
    }
    return finish(layout);
  }

  Conversation read_with(const char* reply) && {
    const bool is_listed = holds_messages(record_[reply]);
    const Field given = is_listed ? structured(reply) : record_[reply];
    std::vector<ReadMessage> replies;
    if (!is_listed) replies.push_back({{{"role", "assistant"}, {"content", given.text()}}});
    if (is_listed && !given.is_list()) replies.push_back(message_in(given));
    if (is_listed && given.is_list()) {
      std::ranges::transform(given.items(), std::back_inserter(replies), message_in);
    }
    const ChatRecord layout = chosen_layout();
    if (replies.front().message["role"] == "assistant") {
      switch (layout) {
        case ChatRecord::messages:
          record_["question"].exists() ? add("user", record_["question"].text())
                                       : add_messages("messages", false);
          break;
        case ChatRecord::sharegpt: add_messages("conversations", false); break;
        case ChatRecord::completion: read_completion(); break;
        case ChatRecord::alpaca: read_alpaca(); break;
      }
    }
    for (ReadMessage& read : replies) conversation_.add(std::move(read.message), read.is_learnt);
    return finish(layout);
  }

 private:
  Conversation finish(ChatRecord layout) {
    if (reading_.first_edition) {
      for (const char* name : {"tools", "functions"}) refuse_in_first_edition(record_[name]);
    } else {
      refuse_other_data();
      read_system();
      read_variables();
      read_tools(layout);
    }
    return std::move(conversation_);
  }

  ChatRecord chosen_layout() const {
    constexpr std::array marks{"messages", "prompt", "conversations", "instruction"};
    const bool is_given = reading_.layout && !reading_.first_edition &&
                          record_[marks.at(static_cast<size_t>(*reading_.layout))].exists();
    return is_given ? *reading_.layout : layout_of(record_, reading_.first_edition);
  }

  // The field's list or object, which files often hold as a string of JSON.
  Field structured(const char* name) {
    Field field = record_[name];
    if (!field.exists() || !field.is_text() || reading_.first_edition) return field;
    OrderedJson holder;
    holder[name] = spelled_by(field);
    return parsed_.emplace_back(Record::of_object(record_.where(), std::move(holder)))[name];
  }

  void add(const char* role, const std::string& content) {
    conversation_.add({{"role", role}, {"content", content}});
  }

  void add_messages(const char* name, bool may_be_learnt) {
    for (const Field& message : structured(name).items()) {
      ReadMessage read =
          reading_.first_edition ? first_edition_message(message) : message_in(message);
      conversation_.add(std::move(read.message), may_be_learnt && read.is_learnt);
    }
  }

  void add_history(bool may_be_learnt) {
    if (!is_filled(record_["history"])) return;
    for (const Field& exchange : structured("history").items()) {
      const std::vector<std::string> pair = exchange.texts();
      if (pair.size() != 2) exchange.fail("expected a question and its reply");
      add("user", pair[0]);
      conversation_.add({{"role", "assistant"}, {"content", pair[1]}}, may_be_learnt);
    }
  }

  void read_completion() {
    if (!reading_.first_edition) add_history(false);
    // In a table, a text such as ["a", "b"] passes for a list too.
    const auto add_side = [&](const char* name, const char* role) {
      const Field field = record_[name];
      const bool has_messages =
          field.is_list() && std::ranges::all_of(field.structure(), [](const OrderedJson& item) {
            return item.contains("role") || item.contains("from");
          });
      const bool is_reply = role == std::string_view("assistant");
      if (has_messages || (!reading_.first_edition && spells_messages(field))) {
        add_messages(name, is_reply);
        if (!is_reply && !reading_.first_edition) refuse_text_beside_messages();
        return;
      }
      const std::string& text = field.text();
      add(role, is_reply || reading_.first_edition ? text : question_around(text));
    };
    add_side("prompt", "user");
    if (!reading_.needs_reply) return;
    const bool is_response =
        !reading_.first_edition && !record_["completion"].exists() && record_["response"].exists();
    add_side(is_response ? "response" : "completion", "assistant");
  }

  void refuse_text_beside_messages() const {
    for (const std::string_view name : question_fields) {
      if (name == "prompt") continue;
      const std::string text = text_or_nothing(record_[name]);
      const auto has_it = [&](const OrderedJson& message) {
        const OrderedJson content = message.value("content", OrderedJson());
        return content.is_string() && quotes(content.get_ref<const std::string&>(), text);
      };
      if (is_blank(text) || std::ranges::any_of(conversation_.messages, has_it)) continue;
      record_[name].fail("the prompt is a list of messages that lacks it; write it into one");
    }
  }

  // A line break joins the parts of a question, but for those that `prompt` already quotes.
  std::string question_around(const std::string& prompt) const {
    std::string question;
    for (const std::string_view name : question_fields) {
      const std::string part = name == "prompt" ? prompt : text_or_nothing(record_[name]);
      if (name == "prompt" ? part.empty() : quotes(prompt, part)) continue;
      question.append(question.empty() ? "" : "\n").append(part);
    }
    return question;
  }

  void read_alpaca() {
    add_history(true);
    const std::string instruction = text_or_nothing(record_["instruction"]);
    const std::string prompt = text_or_nothing(record_["prompt"]);
    const bool is_form = !is_blank(instruction) && quotes(prompt, instruction);
    add("user", question_around(is_form ? "" : prompt));
    if (reading_.needs_reply) add("assistant", either(record_, "output", "response").text());
  }

  void refuse_other_data() const {
    for (const char* name : media_fields) {
      if (is_filled(record_[name])) record_[name].fail("only text is implemented");
    }
    for (const char* name : verdict_fields) {
      if (record_[name].exists() && word_in(record_[name]) == "false") {
        record_[name].fail("it marks the reply as one not to give, and chat would learn it");
      }
    }
    for (const char* name : weight_fields) {
      const Field weight = record_[name];
      if (weight.exists() && (weight.is_list() || weight.number() != 1)) {
        weight.fail("only a message can have a weight, of 0 or 1");
      }
    }
  }

  void read_system() {
    const Field field = either(record_, "system", "system_prompt");
    if (is_blank(text_or_nothing(field))) return;
    OrderedJson& messages = conversation_.messages;
    if (!messages.empty() && conversation_.role_of(0) == "system") {
      if (messages[0]["content"] != field.text())
        field.fail("the first message is another system prompt");
      return;
    }
    messages.insert(messages.begin(), OrderedJson{{"role", "system"}, {"content", field.text()}});
    conversation_.learnt.insert(conversation_.learnt.begin(), false);
  }

  void read_variables() {
    if (is_filled(record_["documents"]))
      conversation_.documents = structured("documents").structure();
    if (const Field thinks = record_["enable_thinking"]; thinks.exists())
      conversation_.variables["enable_thinking"] = flag_in(thinks);
    const Field variables = structured("chat_template_kwargs");
    if (!variables.exists()) return;
    if (!variables.structure().is_object()) variables.fail("expected an object");
    if (variables.structure().size() > 100) variables.fail("it is over the limit of 100 variables");
    for (const std::string& name : variables.names()) {
      const Field variable = variables[name];
      if (!variable.exists()) continue;
      for (const char* option :
           {"messages", "add_generation_prompt", "continue_final_message", "chat_template"}) {
        if (name == option && variable.structure() != false)
          variable.fail("a record cannot set it");
      }
      OrderedJson& place = name == "tools"       ? conversation_.tools
                           : name == "documents" ? conversation_.documents
                                                 : conversation_.variables[name];
      if (!place.is_null()) variable.fail("the record has that field too");
      place = variable.structure();
    }
  }

  // ShareGPT and OpenAI's `functions` list bare functions; templates expect them as tools.
  void read_tools(ChatRecord layout) {
    for (const char* name : {"tools", "functions"}) {
      if (!is_filled(record_[name])) continue;
      const bool may_be_bare =
          layout != ChatRecord::messages || name == std::string_view("functions");
      const Field tools = structured(name);
      if (!tools.exists()) continue;
      for (const Field& item : tools.items()) {
        OrderedJson tool = item.is_text() ? spelled_by(item) : item.structure();
        if (!tool.is_object()) item.fail("expected an object that describes a function");
        conversation_.tools.push_back(may_be_bare ? with_function(std::move(tool))
                                                  : std::move(tool));
      }
    }
    if (conversation_.tools.empty()) conversation_.tools = nullptr;
  }

  const Record& record_;
  const ChatReading& reading_;
  std::vector<Record> parsed_;  // fields point into what they own
  Conversation conversation_;
};

}  // namespace

std::vector<Format> chat_formats(bool first_edition) {
  std::vector<Format> formats{
      {.name = "messages",
       .sample = R"({"messages": [{"role": "user", "content": "..."}, ...]})",
       .fields = {"messages"}},
      {.name = "completion",
       .sample = R"({"prompt": "...", "completion": "..."})",
       .fields = {"prompt", "completion", "response", "history", "instruction", "input",
                  "context"}},
      {.name = "sharegpt",
       .sample = R"({"conversations": [{"from": "human", "value": "..."}, ...]})",
       .fields = {"conversations"}},
      {.name = "alpaca",
       .sample = R"({"instruction": "...", "input": "...", "output": "..."})",
       .fields = {"instruction", "input", "context", "output", "response", "history", "prompt"}}};
  if (first_edition) formats.resize(2);
  for (size_t i = 0; i < formats.size(); ++i) {
    Format& format = formats[i];
    format.recognises = [=](const Record& record) {
      return layout_of(record, first_edition) == static_cast<ChatRecord>(i) &&
             (i > 0 || record["messages"].exists());
    };
    const auto reads = [&](const auto& names) {
      format.fields.insert(format.fields.end(), names.begin(), names.end());
    };
    reads(std::array{"system", "system_prompt", "tools", "functions", "documents",
                     "enable_thinking", "chat_template_kwargs"});
    reads(media_fields);
    reads(verdict_fields);
    reads(weight_fields);
  }
  return formats;
}

Conversation conversation_in(const Record& record, const ChatReading& reading) {
  return ConversationReader(record, reading).read();
}

Conversation conversation_with_reply(const Record& record, const char* reply) {
  return ConversationReader(record, {.needs_reply = false}).read_with(reply);
}

bool holds_messages(const Field& field) {
  const auto is_message = [](const OrderedJson& item) {
    return item.contains("role") || (item.contains("from") && item.contains("value"));
  };
  const OrderedJson& value = field.structure();
  if (!value.is_array()) return is_message(value) || spells_messages(field);
  return !value.empty() && std::ranges::all_of(value, is_message);
}

void drop_last_reply(Conversation& conversation) {
  OrderedJson& messages = conversation.messages;
  if (messages.empty() || messages.back()["role"] != "assistant") return;
  messages.erase(messages.size() - 1);
  conversation.learnt.pop_back();
}

}  // namespace lockstep
