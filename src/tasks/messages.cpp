#include "tasks/messages.h"

#include <algorithm>
#include <map>

#include "chat/conversation.h"
#include "core/strings.h"
#include "files/quantities.h"
#include "files/record_json.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

constexpr size_t most_message_fields = 100;
const std::string call_role = "function_call";
// The names under which trainers let a record leave a message out of the loss.
constexpr std::array loss_flags{"weight",    "loss",       "train",       "training",
                                "loss_mask", "loss_scale", "loss_weight", "masked"};

// A template may know any `role`, but a ShareGPT speaker that is not here would go unlearnt.
std::string role_in(const Field& field, bool is_speaker) {
  static const std::map<std::string, std::string> roles{{"system", "system"},
                                                        {"user", "user"},
                                                        {"human", "user"},
                                                        {"assistant", "assistant"},
                                                        {"gpt", "assistant"},
                                                        {"chatgpt", "assistant"},
                                                        {"bing", "assistant"},
                                                        {"bard", "assistant"},
                                                        {"model", "assistant"},
                                                        {"tool", "tool"},
                                                        {"observation", "tool"},
                                                        {"function", "tool"},
                                                        {"function_response", "tool"},
                                                        {"tool_response", "tool"},
                                                        {"function_call", call_role},
                                                        {"tool_call", call_role}};
  if (const auto known = roles.find(lower_case(field.text())); known != roles.end())
    return known->second;
  if (is_speaker) {
    field.fail(excerpt(field.text()) + " is not system, human, gpt, function_call or observation");
  }
  return field.text();
}

// A table's struct has a null for each member that only other rows have.
OrderedJson without_nulls(const Field& field, const OrderedJson& object) {
  if (!object.is_object())
    field.fail("expected an object, but found " + excerpt(json_line(object)));
  if (object.size() > most_message_fields) {
    field.fail(fmt::format("it is over the limit of {} fields", most_message_fields));
  }
  OrderedJson kept = OrderedJson::object();
  auto& members = kept.get_ref<OrderedJson::object_t&>();
  members.reserve(object.size() + 1);  // growing would copy them
  for (const auto& member : object.get_ref<const OrderedJson::object_t&>()) {
    if (!member.second.is_null()) members.push_back(member);
  }
  return kept;
}

// One call or a list of them, which may be written as JSON.
OrderedJson calls_in(const Field& field) {
  const OrderedJson given = field.is_text() ? spelled_by(field) : field.structure();
  OrderedJson calls = OrderedJson::array();
  for (const OrderedJson& item : given.is_object() ? OrderedJson::array({given}) : given) {
    OrderedJson call = with_function(without_nulls(field, item));
    OrderedJson& function = call["function"] = without_nulls(field, call["function"]);
    if (!function["name"].is_string()) field.fail("a call has no name");
    if (function.contains("parameters") && !function.contains("arguments")) {  // as Llama writes it
      function["arguments"] = OrderedJson(function["parameters"]);
      function.erase("parameters");
    }
    function.emplace("arguments", OrderedJson::object());
    calls.push_back(std::move(call));
  }
  return calls;
}

OrderedJson content_in(const Field& content, const std::string& role) {
  const auto is_typed = [](const OrderedJson& part) { return part.contains("type"); };
  const OrderedJson& given = content.structure();
  const bool is_result = role == "tool" || role == "ipython";
  if (is_result && content.exists() && !has_parts(given)) {
    const bool has_image =
        given.is_array() && std::ranges::any_of(given, [&](auto& part) {
          return is_typed(part) && (part["type"] == "image" || part["type"] == "image_url");
        });
    if (!has_image) return given;
  }
  if (!content.is_list()) return content.text();
  OrderedJson parts = OrderedJson::array();
  for (const Field& part : content.items()) {
    const std::string& type = part["type"].text();
    const bool is_text = type == "text" || type == "input_text" || type == "output_text";
    if (!is_text && type != "thinking") part["type"].fail("only text is implemented");
    for (const char* flag : loss_flags) {
      if (part[flag].exists()) part[flag].fail("only a whole message can be left out of the loss");
    }
    const char* name = is_text ? "text" : "thinking";
    parts.push_back({{"type", name}, {name, part[name].text()}});
  }
  return parts.empty() ? OrderedJson("") : parts;
}

bool is_learnt_by_flags(const Field& field, const OrderedJson& message) {
  bool is_learnt = true;
  for (const std::string_view name : loss_flags) {
    if (!message.contains(name)) continue;
    const bool learns = flag_in(field[name]) != (name == "masked");
    if (learns && name != "weight" && message["role"] != "assistant") {
      field[name].fail("only the assistant's messages can be learnt");
    }
    is_learnt = is_learnt && learns;
  }
  if (message.contains("train_detail")) field["train_detail"].fail("it is not implemented");
  return is_learnt;
}

}  // namespace

std::string word_in(const Field& field) {
  return field.is_text() ? lower_case(field.text()) : field.json();
}

bool flag_in(const Field& flag) {
  const std::string word = word_in(flag);
  if (word == "true" || word == "false") return word == "true";
  if (flag.number() != 0 && flag.number() != 1) flag.fail("expected 0 or 1");
  return flag.number() == 1;
}

bool is_filled(const Field& field) {
  if (!field.exists()) return false;
  return field.is_text() ? !is_blank(field.text()) : !field.structure().empty();
}

OrderedJson spelled_by(const Field& field) {
  if (is_blank(field.text()) || field.text() == "null") return nullptr;
  std::optional<OrderedJson> parsed = parse_cell(field.text(), field.where());
  if (!parsed)
    field.fail("expected a list or an object, but found the text " + excerpt(field.text()));
  return std::move(*parsed);
}

OrderedJson with_function(OrderedJson bare) {
  if (bare.contains("function") || !bare.contains("name")) return bare;
  OrderedJson whole;
  if (bare.contains("id")) whole["id"] = bare["id"];
  bare.erase("id");
  bare.erase("type");
  whole["type"] = "function";
  whole["function"] = std::move(bare);
  return whole;
}

ReadMessage message_in(const Field& field) {
  OrderedJson message = without_nulls(field, field.structure());
  const bool is_sharegpt = message.contains("from") && !message.contains("role");
  const std::string role = role_in(field[is_sharegpt ? "from" : "role"], is_sharegpt);
  const Field content = field[is_sharegpt && !message.contains("content") ? "value" : "content"];
  if (is_sharegpt) {
    message.erase("from");
    message.erase("value");
  }
  message["role"] = role == call_role ? "assistant" : role;

  OrderedJson calls = role == call_role ? calls_in(content) : OrderedJson::array();
  for (const char* name : {"tool_calls", "function_call"}) {
    if (!message.contains(name)) continue;
    for (OrderedJson& call : calls_in(field[name])) calls.push_back(std::move(call));
  }
  message.erase("function_call");
  const bool has_calls = !calls.empty() || message.contains("function_calls");
  if (has_calls && message["role"] != "assistant") field.fail("only the assistant has tool_calls");
  if (calls.empty()) {
    message.erase("tool_calls");
  } else {
    message["tool_calls"] = std::move(calls);
  }

  const auto has = [&](const char* name) { return message.contains(name); };
  const bool has_more =
      has_calls || has("tool_responses") || std::ranges::any_of(reasoning_fields, has);
  if (role == call_role) {
    message.erase("content");
  } else if (!content.is_text() && (content.exists() || !has_more)) {
    message["content"] = content_in(content, role);
  } else if (is_sharegpt && content.exists()) {
    message["content"] = content.text();
  }
  const bool is_learnt = is_learnt_by_flags(field, message);
  return {std::move(message), is_learnt};
}

void refuse_in_first_edition(const Field& tools) {
  if (tools.exists() && !(tools.is_list() && tools.items().empty())) {
    tools.fail("edition 1 has no tool calls");
  }
}

ReadMessage first_edition_message(const Field& field) {
  for (const char* name : {"tool_calls", "function_call"}) refuse_in_first_edition(field[name]);
  const std::string& role = field["role"].text();
  if (role != "system" && role != "user" && role != "assistant") {
    field["role"].fail("edition 1 has only system, user and assistant");
  }
  const Field content = field["content"];
  std::string text = content.is_list() ? "" : content.text();
  for (const Field& part : content.is_list() ? content.items() : std::vector<Field>()) {
    if (part["type"].text() != "text") part["type"].fail("only text is implemented");
    text += part["text"].text();
  }
  return {{{"role", role}, {"content", text}},
          !field["weight"].exists() || flag_in(field["weight"])};
}

}  // namespace lockstep
