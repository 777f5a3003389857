#include "deck/deck.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/strings.h"
#include "deck/hints.h"
#include "deck/keys.h"
#include "files/line_reader.h"
#include "files/quantities.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

using Kind = Yaml::Kind;

constexpr size_t most_deck_bytes = size_t{1} << 20;
constexpr std::string_view config_key = "model.config";
constexpr std::string_view config_prefix = "model.config.";
constexpr const char* command_line = "command line";
// The first release saved 78 keys, and nobody writes as many.
constexpr size_t fewest_saved_keys = 70;

bool is_between(std::string_view text, char opening, char closing) {
  return text.size() >= 2 && text.front() == opening && text.back() == closing;
}

bool takes_texts(const DeckKey* key) {
  return key != nullptr && std::holds_alternative<std::vector<std::string>*>(key->field);
}

// The shell has been over this text, so YAML's comments, anchors, tags and directives have no place
// in it. What is not null, quoted, a list or a map stands for itself.
Yaml read_argument(const DeckKey* key, const std::string& text) {
  if (text == "~" || lower_case(text) == "null") return {.place = command_line};
  const bool is_text = takes_texts(key) || (key != nullptr && key->rule.form != Rule::Form::json &&
                                            key->rule.choices.empty() &&
                                            std::holds_alternative<std::string*>(key->field));
  const std::string_view bare = trimmed(text);
  Yaml plain{
      .kind = Kind::scalar, .text = std::string(is_text ? text : bare), .place = command_line};
  const bool is_quoted = is_between(bare, '"', '"') || is_between(bare, '\'', '\'');
  const bool is_list = takes_texts(key) && is_between(bare, '[', ']');
  if (is_text && !is_quoted && !is_list) return plain;
  try {
    const Yaml value = parse_yaml(text, command_line, false);
    return is_quoted || value.kind == Kind::list || value.kind == Kind::map ? value : plain;
  } catch (const InputError&) {
    if (is_list && key->rule.form == Rule::Form::plain) return plain;  // a glob, as [0-9]*.[ch]
    throw;
  }
}

// Gathers the values of the file and then of the command line, by their keys' full names.
class DeckReader {
 public:
  explicit DeckReader(Deck& deck) : deck_(deck), keys_(deck_keys(deck)) {}

  void read_file(std::string_view text) {
    const Yaml root = parse_yaml(text, deck_.file, true);
    if (root.kind == Kind::null) throw InputError("{}: the deck is empty", deck_.file);
    if (root.kind != Kind::map) {
      throw InputError("{}: expected keys and values, as in 'task: {}'", root.place,
                       deck_.tasks.front().name);
    }
    for (const Yaml& item : root.items) set(item.key, item);
    deck_.is_saved = values_.size() >= fewest_saved_keys;
  }

  // From now on it knows no other keys.
  void read_only(std::string_view text, std::string_view section) {
    std::erase_if(keys_, [&](const DeckKey& key) { return section_of(key.name) != section; });
    const Yaml root = parse_yaml(text, deck_.file, true);
    for (const Yaml& item : root.items) {
      if (section_of(item.key) == section) set(item.key, item);
    }
  }

  void read_override(const std::string& argument) {
    const size_t equals = argument.find('=');
    if (equals == std::string::npos) {
      throw InputError("{}: expected key=value, but found {}", command_line, excerpt(argument));
    }
    const std::string name = argument.substr(0, equals);
    const std::string text = argument.substr(equals + 1);
    const DeckKey* key = find_key(name);
    if (text.empty()) {
      // As an unset variable of the shell leaves it.
      throw InputError("{}: {} has no value; for none, write null", command_line,
                       excerpt(argument));
    }
    Yaml value;
    try {
      value = read_argument(key, text);
    } catch (const InputError& error) {
      throw InputError("{} (in {})", error.what(), excerpt(argument));
    }
    // The shell turns key={a,b} into key=a key=b.
    const bool is_item = value.kind == Kind::scalar && takes_list(key);
    if (std::exchange(growing_, is_item ? name : "") == name && is_item) return append(name, value);
    set(name, value);
  }

  void assign_all() {
    for (const DeckKey& key : keys_) {
      if (const auto found = values_.find(key.name); found != values_.end()) {
        assign(key, found->second);
      } else if (key.fallback.empty()) {
        throw InputError("{}: missing; expected {}", deck_.where(key.name), describe(key));
      } else {
        assign(key, parse_yaml(key.fallback, deck_.file, false));
      }
    }
  }

 private:
  const DeckKey* find_key(std::string_view name) const {
    const auto key = std::ranges::find(keys_, name, &DeckKey::name);
    return key == keys_.end() ? nullptr : &*key;
  }

  static bool takes_list(const DeckKey* key) {
    return takes_texts(key) ||
           (key != nullptr && (std::holds_alternative<std::vector<double>*>(key->field) ||
                               std::holds_alternative<std::pair<double, double>*>(key->field)));
  }

  void append(const std::string& name, const Yaml& item) {
    Yaml& list = values_[name];
    if (deck_.repeated.insert(name).second) {
      list = {.kind = Kind::list, .items = {list}, .place = command_line};
    }
    list.items.push_back(item);
  }

  void set(const std::string& name, const Yaml& value) {
    const auto in_section = [&](const DeckKey& key) { return section_of(key.name) == name; };
    if (name == "lora" && value.items.empty() && value.kind != Kind::scalar) {
      set_lora_as_a_whole(value);
    } else if (name == config_key) {
      set_config(value);
    } else if (name.starts_with(config_prefix)) {
      set_in_config(name, value);
    } else if (name.starts_with("data.columns.")) {
      set_column(name, value);
    } else if (find_key(name) != nullptr) {
      note_origin(name, value);
      values_[name] = value;
      deck_.repeated.erase(name);
    } else if (std::ranges::none_of(keys_, in_section)) {
      refuse_unknown(name, value);
    } else if (value.kind == Kind::map || value.kind == Kind::null) {
      for (const Yaml& item : value.items) set(name + "." + item.key, item);
    } else {
      throw InputError("{}: {}: expected keys such as {}{}", value.place, name,
                       std::ranges::find_if(keys_, in_section)->name, hint_for(value.text));
    }
  }

  void set_lora_as_a_whole(const Yaml& value) {
    if (value.kind != Kind::null) throw InputError("{}: lora: it needs a rank", value.place);
    const auto is_lora = [](const auto& entry) { return section_of(entry.first) == "lora"; };
    std::erase_if(values_, is_lora);
    std::erase_if(deck_.origins, is_lora);
  }

  void set_config(const Yaml& value) {
    note_origin(std::string(config_key), value);
    if (value.place == command_line) {
      std::erase_if(deck_.origins,
                    [](const auto& origin) { return origin.first.starts_with(config_prefix); });
      values_.erase(std::string(config_key));
    }
    if (value.kind == Kind::map || value.kind == Kind::null) {
      for (const Yaml& item : value.items)
        set_in_config(std::string(config_prefix) + item.key, item);
    } else {
      values_[std::string(config_key)] = value;
    }
  }

  void set_in_config(const std::string& name, Yaml value) {
    note_origin(name, value);
    value.key = name.substr(config_prefix.size());
    if (value.key.empty() || value.key.find_first_of(".:=") != std::string::npos) {
      throw InputError("{}: {}: {} is not a key of config.json{}", value.place, config_key,
                       excerpt(value.key), hint_for(value.key));
    }
    if (value.kind == Kind::null && parse_number(value.key)) refuse_unknown(name, value);
    Yaml& config =
        values_.try_emplace(std::string(config_key), Yaml{.kind = Kind::map}).first->second;
    std::erase_if(config.items, [&](const Yaml& item) { return item.key == value.key; });
    config.items.push_back(std::move(value));
  }

  void set_column(const std::string& name, Yaml value) {
    note_origin(name, value);
    value.key = name.substr(name.rfind('.') + 1);
    Yaml& columns = values_["data.columns"];
    if (columns.kind == Kind::null) columns = {.kind = Kind::map, .place = value.place};
    columns.items.push_back(std::move(value));
  }

  // A file may spell a key nested or dotted, but only once. On the command line the last one wins.
  void note_origin(const std::string& name, const Yaml& value) {
    const auto [origin, is_new] = deck_.origins.try_emplace(name, value.place);
    if (!is_new && value.place != command_line) {
      throw InputError("{}: the key {} is repeated (first at {})", value.place, excerpt(name),
                       origin->second);
    }
    origin->second = value.place;
  }

  static std::string_view hint_for(std::string_view text) {
    const bool joined = text.find_first_of(":=") != std::string_view::npos;
    return joined ? "; write 'key: value', with a space after the colon" : "";
  }

  [[noreturn]] void refuse_unknown(std::string_view name, const Yaml& value) const {
    // Between braces, YAML takes "lr: 0,001" for lr: 0 and a key 001.
    if (value.kind == Kind::null && parse_number(leaf_of(name))) {
      throw InputError("{}: {}: {} follows a comma{}", value.place, section_of(name),
                       excerpt(leaf_of(name)), comma_advice);
    }
    throw InputError("{}: unknown key {}; {}{}", value.place, excerpt(name),
                     hint_for_key(name, value.kind == Kind::map, keys_), hint_for(name));
  }

  Deck& deck_;
  std::vector<DeckKey> keys_;
  std::map<std::string, Yaml, std::less<>> values_;
  std::string growing_;  // the key of the last override, if that gave one item of a list
};

void complete(Deck& deck) {
  if (deck.model.from.empty() && deck.model.config == "{}") {
    throw InputError("{}: missing; name a model, or describe a new one in model.config",
                     deck.where("model.from"));
  }
  deck.data.format = lower_case(deck.data.format);
  if (lower_case(deck.model.tokenizer) == "bytes") deck.model.tokenizer = "bytes";
  if (deck.optimizer.clip == 0.0) deck.optimizer.clip.reset();
  if (deck.output.empty()) deck.output = "runs" / fs::path(deck.file).stem();
}

}  // namespace

std::string Deck::where(std::string_view key) const {
  const auto found = origins.find(key);
  return fmt::format("{}: {}", found == origins.end() ? file : found->second, key);
}

bool Deck::is_overridden(std::string_view key) const {
  const auto found = origins.find(key);
  return found != origins.end() && found->second == command_line;
}

bool Deck::states(std::string_view key) const {
  if (!is_saved || is_overridden(key)) return origins.contains(key);
  const std::vector<Setting> settings = settings_of(*this);
  const Setting& setting = *std::ranges::find(settings, key, &Setting::key);
  return setting.value != setting.fallback;
}

std::string Deck::revision_of(const std::string& name) const {
  if (const auto found = commits.find(name); found != commits.end()) return found->second;
  return name == model.from ? model.revision : "main";
}

const TaskSection* Deck::find_task(std::string_view name) const {
  const auto found = std::ranges::find(tasks, name, &TaskSection::name);
  return found == tasks.end() ? nullptr : &*found;
}

Deck load_deck(const fs::path& file, std::vector<TaskSection> tasks,
               std::span<const std::string> overrides) {
  LineReader reader(file);
  std::string text;
  for (std::string_view part; !(part = reader.next_part()).empty();) {
    text += part;
    if (text.size() > most_deck_bytes) {
      throw InputError("{}: over 1 MiB, which is too large for a deck", file.string());
    }
  }
  return parse_deck(text, file.string(), std::move(tasks), overrides);
}

Deck parse_deck(std::string_view yaml, const std::string& file, std::vector<TaskSection> tasks,
                std::span<const std::string> overrides) {
  Deck deck{.tasks = std::move(tasks), .file = file};
  DeckReader reader(deck);
  reader.read_file(yaml);
  for (const std::string& argument : overrides) reader.read_override(argument);
  reader.assign_all();
  complete(deck);
  return deck;
}

Deck::Export parse_export_keys(std::string_view yaml, const std::string& file,
                               std::span<const std::string> overrides) {
  Deck deck{.file = file};
  DeckReader reader(deck);
  reader.read_only(yaml, "export");
  for (const std::string& argument : overrides) {
    if (!argument.starts_with("export.")) {
      throw InputError("{}: {}: export takes only export.dtype and export.merge", command_line,
                       excerpt(argument));
    }
    reader.read_override(argument);
  }
  reader.assign_all();
  return deck.exports;
}

std::vector<Setting> settings_of(const Deck& deck) {
  Deck copy = deck;
  std::vector<Setting> settings;
  for (const DeckKey& key : deck_keys(copy)) {
    Setting& setting = settings.emplace_back(
        Setting{std::string(key.name), spell(key), defines_run(deck, key.name)});
    if (key.fallback.empty()) continue;
    assign(key, parse_yaml(key.fallback, deck.file, false));
    setting.fallback = spell(key);
  }
  return settings;
}

std::string to_yaml(const Deck& deck) {
  std::string yaml;
  std::string open_section;
  for (const Setting& setting : settings_of(deck)) {
    const std::string_view section = section_of(setting.key);
    const bool nested = section != setting.key;
    if (nested && section != open_section) yaml += fmt::format("{}:\n", section);
    open_section = section;
    yaml += fmt::format("{}{}: {}\n", nested ? "  " : "", leaf_of(setting.key), setting.value);
  }
  return yaml;
}

}  // namespace lockstep
