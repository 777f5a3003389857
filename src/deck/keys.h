#pragma once

#include <limits>
#include <variant>

#include "deck/deck.h"
#include "files/yaml.h"

namespace lockstep {

// What a key accepts, beyond what the type of its field says.
struct Rule {
  enum class Form { plain, verbatim, choice, implemented, bytes, duration, json };
  static constexpr double endless = std::numeric_limits<double>::infinity();

  Form form = Form::plain;
  double low = -endless;
  double high = endless;
  bool above_low = false;  // the bound itself is out of range
  bool below_high = false;
  std::string_view choices;  // separated by ", "
};

struct DeckKey {
  using Field = std::variant<std::string*, std::vector<std::string>*, bool*, int64_t*, double*,
                             std::optional<int64_t>*, std::optional<double>*,
                             std::pair<double, double>*, std::vector<double>*>;

  std::string_view name;
  Field field;
  Rule rule;
  std::string_view fallback;  // as YAML; empty if the key is required
  std::string_view meaning;
};

// Of "batch.size": "batch" and "size". A key without a section is both.
constexpr std::string_view section_of(std::string_view key) { return key.substr(0, key.find('.')); }
constexpr std::string_view leaf_of(std::string_view key) { return key.substr(key.rfind('.') + 1); }

// Every key, bound to its field in `deck`.
std::vector<DeckKey> deck_keys(Deck& deck);
// Whether a section holds the options of the task of that name.
bool is_task(std::string_view section);
bool defines_run(std::string_view key);

inline constexpr std::string_view comma_advice =
    "; a comma in a number is ambiguous: write 0.001 or 1000";

// "a whole number, at least 1"
std::string describe(const DeckKey& key);
// Stores the value in the key's field, or throws an InputError.
void assign(const DeckKey& key, const Yaml& value);
// The field's value as one line of YAML.
std::string spell(const DeckKey& key);

}  // namespace lockstep
