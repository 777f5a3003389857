// Builds the tree from yaml-cpp's events. Its own nodes would hide repeated keys and later
// documents, and their aliases can form cycles.
#include "files/yaml.h"

#include <yaml-cpp/anchor.h>
#include <yaml-cpp/emitterstyle.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>

#include "core/error.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

constexpr size_t most_nesting = 16;
constexpr size_t most_bytes = size_t{32} << 20;  // of the tree, with its aliases spelled out

size_t bytes_of(const Yaml& node, size_t depth) {
  if (depth > most_nesting) return most_bytes + 1;
  size_t bytes = sizeof node + node.text.size() + node.key.size() + node.place.size();
  for (const Yaml& item : node.items) bytes += bytes_of(item, depth + 1);
  return bytes;
}

class TreeBuilder : public YAML::EventHandler {
 public:
  TreeBuilder(std::string_view text, const std::string& name, bool with_lines)
      : text_(text), name_(name), with_lines_(with_lines) {}

  Yaml take_root() { return std::move(root_); }

  std::string place(int line) const {
    return with_lines_ ? fmt::format("{}: line {}", name_, line + 1) : name_;
  }

  // An unclosed quote swallows the keys below it, up to the next quote or the end.
  void check_quote(const YAML::Mark& mark) const {
    if (mark.pos < 0 || mark.pos >= std::ssize(text_)) return;
    const char quote = text_[mark.pos];
    if (quote != '"' && quote != '\'') return;
    for (size_t at = mark.pos + 1; at < text_.size() && text_[at] != '\n'; ++at) {
      if (text_[at] == quote) return;
      if (quote == '"' && text_[at] == '\\') ++at;
    }
    throw InputError("{}: the quote is not closed on this line", place(mark.line));
  }

 private:
  struct Open {
    Yaml node;
    YAML::anchor_t anchor;
    std::optional<Yaml> key;  // waiting for its value
    std::map<std::string, std::string> key_places;
  };

  void OnDocumentStart(const YAML::Mark& mark) override {
    // yaml-cpp starts documents without end at a stray comma.
    if (++documents_ > most_nesting) throw InputError("{}: not valid YAML", place(mark.line));
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add({.place = place(mark.line)}, anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    check_quote(mark);
    const bool is_text = tag == "!" || tag == "tag:yaml.org,2002:str";
    if (!is_text) check_tag(mark, tag);
    add({.kind = Yaml::Kind::scalar, .text = value, .quoted = is_text, .place = place(mark.line)},
        anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw InputError("{}: an alias inside itself", place(mark.line));
    Yaml copy = found->second;
    copy.place = place(mark.line);
    add(std::move(copy), YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    begin(Yaml::Kind::list, mark, tag, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    begin(Yaml::Kind::map, mark, tag, anchor);
  }
  void OnSequenceEnd() override { end(); }
  void OnMapEnd() override { end(); }

  void check_tag(const YAML::Mark& mark, const std::string& tag) const {
    if (tag.starts_with('!')) {
      throw InputError("{}: the tag {} is not supported", place(mark.line), excerpt(tag));
    }
  }

  void begin(Yaml::Kind kind, const YAML::Mark& mark, const std::string& tag,
             YAML::anchor_t anchor) {
    check_tag(mark, tag);
    if (open_.size() == most_nesting) throw InputError("{}: nested too deeply", place(mark.line));
    open_.push_back({{.kind = kind, .place = place(mark.line)}, anchor});
  }

  void end() {
    Open done = std::move(open_.back());
    open_.pop_back();
    add(std::move(done.node), done.anchor);
  }

  void add(Yaml node, YAML::anchor_t anchor) {
    bytes_ += bytes_of(node, open_.size());
    if (bytes_ > most_bytes) throw InputError("{}: too large or nested too deeply", node.place);
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (open_.empty()) return set_root(std::move(node));
    Open& parent = open_.back();
    if (parent.node.kind == Yaml::Kind::map) {
      if (!parent.key) return set_key(parent, std::move(node));
      node.key = std::move(parent.key->text);
      node.place = std::move(parent.key->place);
      parent.key.reset();
    }
    parent.node.items.push_back(std::move(node));
  }

  void set_root(Yaml node) {
    if (node.kind == Yaml::Kind::null) return;
    if (root_.kind != Yaml::Kind::null) {
      throw InputError("{}: a second YAML document begins; check the indentation and any ---",
                       node.place);
    }
    root_ = std::move(node);
  }

  static void set_key(Open& map, Yaml key) {
    if (key.kind != Yaml::Kind::scalar) throw InputError("{}: expected a key's name", key.place);
    if (key.text == "<<") throw InputError("{}: merging with << is not supported", key.place);
    const auto [first, is_new] = map.key_places.emplace(key.text, key.place);
    if (!is_new) {
      throw InputError("{}: the key {} is repeated (first at {})", key.place, excerpt(key.text),
                       first->second);
    }
    map.key = std::move(key);
  }

  std::string_view text_;
  const std::string& name_;
  bool with_lines_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Yaml> anchors_;
  size_t bytes_ = 0;
  size_t documents_ = 0;
  Yaml root_;
};

// yaml-cpp stumbles over these faults some lines later, with a misleading message.
void blame_earlier_lines(std::string_view text, const TreeBuilder& builder, int last_line) {
  YAML::Mark mark;
  for (size_t start = 0; start < text.size() && mark.line <= last_line; ++mark.line) {
    const std::string_view line = text.substr(start, text.find('\n', start) - start);
    const size_t first = line.find_first_not_of(" \t");
    if (first != std::string_view::npos && line[first] != '#') {
      if (line.find('\t') < first) {
        throw InputError("{}: indented with a tab; YAML needs spaces", builder.place(mark.line));
      }
      if (line.find("\u00a0") < line.find_first_of("#'\"")) {
        throw InputError("{}: has a no-break space (U+00A0); YAML needs plain spaces",
                         builder.place(mark.line));
      }
      if (const size_t colon = line.find(": "); colon < line.find('#')) {
        mark.pos = static_cast<int>(start + colon + 2);
        builder.check_quote(mark);
      }
    }
    start += line.size() + 1;
  }
}

}  // namespace

Yaml parse_yaml(std::string_view text, const std::string& name, bool with_lines) {
  TreeBuilder builder(text, name, with_lines);
  std::istringstream stream{std::string(text)};
  try {
    for (YAML::Parser parser(stream); parser.HandleNextDocument(builder);) {
    }
  } catch (const YAML::Exception& error) {
    blame_earlier_lines(text, builder, error.mark.line);
    throw InputError("{}: not valid YAML: {}", builder.place(std::max(0, error.mark.line)),
                     valid_utf8(error.msg.substr(0, error.msg.find('\n'))));
  }
  Yaml root = builder.take_root();
  if (root.place.empty()) root.place = name;
  return root;
}

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') quoted += '\\';
    if (byte == '\n') {
      quoted += "\\n";
    } else if (static_cast<uint8_t>(byte) < ' ') {
      quoted += fmt::format("\\u{:04x}", int{byte});
    } else {
      quoted += byte;
    }
  }
  return quoted + '"';
}

}  // namespace lockstep
