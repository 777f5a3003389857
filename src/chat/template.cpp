#include "chat/template.h"

#include <algorithm>
#include <set>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "core/strings.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

bool mentions(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// The strings and names of a template, but for those in branches and loops about tools.
class TemplateWords {
 public:
  explicit TemplateWords(std::string_view source) : rest_(source) {
    while (!rest_.empty()) {
      if (rest_.starts_with("{#")) {
        skip(std::min(rest_.find("#}"), rest_.size()) + 2);
      } else if (rest_.starts_with("{{") || rest_.starts_with("{%")) {
        read_tag();
      } else {
        read_text();
      }
    }
  }

  std::set<std::string> strings;
  std::set<std::string> names;
  std::string tags;  // as written, without the comments between them

 private:
  void skip(size_t bytes) { rest_.remove_prefix(std::min(bytes, rest_.size())); }
  bool is_about_tools() const { return std::ranges::count(blocks_, true) > 0; }

  // Between tags. Jinja drops spaces there, as these templates use it.
  void read_text() {
    const std::string_view text = rest_.substr(0, rest_.find('{', 1));
    if (!is_blank(text) && !is_about_tools()) strings.emplace(text);
    skip(text.size());
  }

  std::string read_string() {
    const char quote = rest_[0];
    std::string text;
    for (skip(1); !rest_.empty() && rest_[0] != quote; skip(1)) {
      const bool escaped = rest_[0] == '\\' && rest_.size() > 1;
      if (escaped) skip(1);
      text += escaped && rest_[0] == 'n' ? '\n' : rest_[0];
    }
    skip(1);
    return text;
  }

  void read_tag() {
    const std::string_view whole = rest_;
    const std::string_view closing = rest_[1] == '%' ? "%}" : "}}";
    const auto in_name = [](char c) { return c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z'); };
    std::vector<std::string> own_strings;
    std::vector<std::string> own_names;
    while (!rest_.empty() && !rest_.starts_with(closing)) {
      if (rest_[0] == '\'' || rest_[0] == '"') {
        own_strings.push_back(read_string());
      } else if (in_name(rest_[0])) {
        skip(
            own_names.emplace_back(rest_.begin(), std::ranges::find_if_not(rest_, in_name)).size());
      } else {
        skip(1);
      }
    }
    skip(2);

    const std::string_view tag = whole.substr(0, whole.size() - rest_.size());
    const std::string keyword = closing == "%}" && !own_names.empty() ? own_names[0] : "";
    const bool on_tools = mentions(tag, "tool") && !mentions(tag, "not message.tool") &&
                          !mentions(tag, "not (message.role");
    if (keyword == "if" || keyword == "for") blocks_.push_back(on_tools);
    if ((keyword == "elif" || keyword == "else") && !blocks_.empty()) blocks_.back() = on_tools;
    if ((keyword == "endif" || keyword == "endfor") && !blocks_.empty()) blocks_.pop_back();
    if (is_about_tools() || mentions(tag, "raise_exception")) return;
    tags += tag;
    strings.insert(own_strings.begin(), own_strings.end());
    names.insert(own_names.begin(), own_names.end());
  }

  std::string_view rest_;
  std::vector<bool> blocks_;  // for each open one, whether it is about tools
};

// Every string must be made of `parts`, or be a role or a field of a message.
void expect_only(const TemplateWords& words, std::vector<std::string> parts,
                 std::initializer_list<const char*> unknown_names) {
  parts.insert(parts.end(), {"system", "user", "assistant", "role", "reasoning_content", "content",
                             "ipython", "tool_calls", "tool", "\n"});
  std::string_view unknown;  // the longest says most
  for (const std::string& text : words.strings) {
    std::string rest = text;
    for (const std::string& part : parts) {
      if (!part.empty()) rest = replaced(rest, part, "");
    }
    if (!rest.empty() && text.size() > unknown.size()) unknown = text;
  }
  if (!unknown.empty()) throw InputError("it writes {}", excerpt(unknown));
  for (const char* name : unknown_names) {
    if (words.names.contains(name)) throw InputError("it uses {}", name);
  }
}

ChatRules recognise_chatml(const TemplateWords& words) {
  constexpr std::string_view system_start = "<|im_start|>system\n";
  constexpr std::string_view turn_end = "<|im_end|>\n";
  ChatRules rules = chatml_rules();
  for (std::string_view text : words.strings) {
    if (!text.starts_with(system_start) || !text.ends_with(turn_end)) continue;
    text.remove_suffix(turn_end.size());
    rules.default_system = text.substr(system_start.size());
  }
  rules.thinks =
      words.strings.contains("</think>") && mentions(words.tags, "> ns.last_query_index");
  if (words.strings.contains("<|im_start|>assistant\n<think>\n")) rules.reply_opening = "<think>\n";

  std::vector<std::string> parts{rules.default_system.value_or(""), "<|im_start|>", "<|im_end|>"};
  if (rules.thinks) {
    parts.insert(parts.end(), {"<think>", "</think>", "<tool_response>", "</tool_response>"});
  }
  expect_only(words, parts, {"bos_token", "eos_token", "trim", "strftime_now"});
  return rules;
}

ChatRules recognise_llama3(const TemplateWords& words) {
  const std::string knowledge = "Cutting Knowledge Date: December 2023\n";
  const std::string today = "Today Date: ";
  const std::string date = "26 Jul 2024";
  expect_only(words,
              {"<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", knowledge, today, date,
               "%d %b %Y"},
              {"eos_token"});
  for (const char* name : {"bos_token", "trim"}) {
    if (!words.names.contains(name)) throw InputError("it does not use {}", name);
  }
  ChatRules rules = llama3_rules();
  if (words.strings.contains(knowledge)) {
    rules.default_system = "";
    rules.system_preamble = knowledge + today + date + "\n\n";
  }
  if (words.names.contains("strftime_now")) {
    log::warn_once("the chat template writes today's date; so that runs repeat, it is " + date);
  }
  return rules;
}

ChatRules rules_with_headers(std::string_view before, std::string_view after,
                             std::string_view end) {
  const auto turn = [&](std::string_view role) {
    return fmt::format("{}{}{}{{content}}{}", before, role, after, end);
  };
  return {.system = turn("system"), .user = turn("user"), .assistant = turn("assistant")};
}

}  // namespace

ChatRules chatml_rules() { return rules_with_headers("<|im_start|>", "\n", "<|im_end|>\n"); }

ChatRules llama3_rules() {
  ChatRules rules =
      rules_with_headers("<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>");
  rules.start = "<|begin_of_text|>";
  rules.trims = true;
  return rules;
}

ChatRules recognise_chat_template(std::string_view source) {
  if (mentions(source, "<|im_start|>")) return recognise_chatml(TemplateWords(source));
  if (mentions(source, "<|start_header_id|>")) return recognise_llama3(TemplateWords(source));
  throw InputError("it is neither ChatML nor Llama 3's");
}

}  // namespace lockstep
