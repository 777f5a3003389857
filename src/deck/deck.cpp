#include "deck/deck.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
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

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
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
  }

  void read_override(const std::string& argument) {
    const size_t equals = argument.find('=');
    if (equals == std::string::npos) {
      throw InputError("{}: expected key=value, but found {}", command_line, excerpt(argument));
    }
    const std::string name = argument.substr(0, equals);
    const std::string text = argument.substr(equals + 1);
    Yaml value;
    try {
      value = parse_yaml(text, command_line, false);
    } catch (const InputError& error) {
      // A glob such as *.txt is not YAML, but its meaning is plain.
      if (!takes_paths(name)) throw InputError("{} (in {})", error.what(), excerpt(argument));
      value = {.kind = Kind::scalar, .text = text, .place = command_line};
    }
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
  bool takes_paths(std::string_view name) const {
    const auto key = std::ranges::find(keys_, name, &DeckKey::name);
    return key != keys_.end() && std::holds_alternative<std::vector<std::string>*>(key->field);
  }

  void set(const std::string& name, const Yaml& value) {
    const auto in_section = [&](const DeckKey& key) { return section_of(key.name) == name; };
    if (name == "lora" && value.items.empty() && value.kind != Kind::scalar) {
      set_lora_as_a_whole(value);
    } else if (name == config_key) {
      set_config(value);
    } else if (name.starts_with(config_prefix)) {
      set_in_config(name, value);
    } else if (std::ranges::find(keys_, name, &DeckKey::name) != keys_.end()) {
      note_origin(name, value);
      values_[name] = value;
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

  // A key under the wrong section counts as near, and so does a misspelled section.
  [[noreturn]] void refuse_unknown(std::string_view name, const Yaml& value) const {
    // Between braces, YAML takes "lr: 0,001" for lr: 0 and a key 001.
    if (value.kind == Kind::null && parse_number(leaf_of(name))) {
      throw InputError("{}: {}: {} follows a comma{}", value.place, section_of(name),
                       excerpt(leaf_of(name)), comma_advice);
    }
    const std::string_view typed = name.substr(0, std::min(name.find_first_of(":="), size_t{100}));
    std::pair<size_t, std::string_view> nearest{SIZE_MAX, ""};
    // Of equals, the first in the table is the more usual.
    const auto consider = [&](size_t distance, std::string_view key) {
      if (distance < nearest.first) nearest = {distance, key};
    };
    for (const DeckKey& key : keys_) {
      const size_t moved = section_of(key.name) == section_of(typed) ? 0 : 1;
      const std::string_view leaf = leaf_of(key.name);
      const bool shares_word = leaf_of(typed).size() > 3 &&
                               (leaf_of(typed).ends_with(leaf) || leaf.starts_with(leaf_of(typed)));
      consider(2 * edit_distance(typed, key.name), key.name);
      consider(2 * edit_distance(leaf_of(typed), leaf) + 3 * moved, key.name);
      if (shares_word) consider(5 + moved, key.name);
      if (value.kind == Kind::map) {
        consider(2 * edit_distance(typed, section_of(key.name)), section_of(key.name));
      }
    }
    throw InputError("{}: unknown key {}; the nearest is '{}'{}", value.place, excerpt(name),
                     nearest.second, hint_for(name));
  }

  Deck& deck_;
  std::vector<DeckKey> keys_;
  std::map<std::string, Yaml, std::less<>> values_;
};

// A setting that would do nothing is a mistake. Defaults pass, since a resolved deck has every key.
void refuse_idle_keys(const Deck& deck) {
  for (const Setting& setting : settings_of(deck)) {
    const std::string_view section = section_of(setting.key);
    const bool is_set = setting.value != setting.fallback;
    if (is_set && deck.find_task(section) != nullptr && section != deck.task) {
      throw InputError("{}: it is for task {}, but the task is {}", deck.where(setting.key),
                       section, deck.task);
    }
    const bool is_meant =
        is_set || (deck.origins.contains(setting.key) && !deck.origins.contains("lora.rank"));
    if (section == "lora" && is_meant && !deck.lora.rank) {
      throw InputError("{}: it needs lora.rank", deck.where(setting.key));
    }
    if (is_set && setting.key == "optimizer.momentum" && deck.optimizer.name != "muon") {
      throw InputError("{}: it is Muon's; AdamW has optimizer.betas", deck.where(setting.key));
    }
  }
}

// What one key cannot decide alone.
void complete(Deck& deck) {
  if (deck.model.from.empty() && deck.model.config == "{}") {
    throw InputError("{}: missing; name a model, or describe a new one in model.config",
                     deck.where("model.from"));
  }
  if (deck.loss_scale.dynamic && deck.loss_scale.initial < deck.loss_scale.min) {
    throw InputError("{}: {} is below loss_scale.min, {}", deck.where("loss_scale.initial"),
                     deck.loss_scale.initial, deck.loss_scale.min);
  }
  if (deck.parallel.reproducible && deck.parallel.reduce_in != "fp32") {
    throw InputError("{}: parallel.reproducible sums exactly, so it cannot round to {}",
                     deck.where("parallel.reduce_in"), deck.parallel.reduce_in);
  }
  refuse_idle_keys(deck);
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
