#include "tasks/dialogue/replies.h"

#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <optional>
#include <span>

#include "core/error.h"
#include "core/strings.h"
#include "files/utf8.h"

namespace lockstep {
namespace {

// A leading number, unless it is all there is.
std::optional<double> weight_of(std::string_view turn) {
  const size_t space = turn.find(' ');
  if (space == std::string_view::npos) return {};
  const std::string_view word = trimmed(turn.substr(0, space), " \t\r\n\v\f");
  double weight = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), weight);
  const bool is_number = error == std::errc{} && end == word.data() + word.size();
  return is_number && std::isfinite(weight) ? std::optional(weight) : std::nullopt;
}

Dialogue weighted_turns(const Field& cell, Weights weights) {
  Dialogue turns;
  for (const std::string& text :
       weights == Weights::any ? turns_between(cell.text(), " EOS ") : turns_in_cell(cell)) {
    if (text.starts_with("0,0 ") || text.starts_with("1,0 ")) {
      cell.fail(fmt::format("{0},0 may be a weight or text; write {0}.0", text[0]));
    }
    const std::optional<double> weight = weights == Weights::none ? std::nullopt : weight_of(text);
    if (weights == Weights::all && !weight) {
      cell.fail(fmt::format(
          "the turn {} has no weight, though others in the file start with one; give every turn a "
          "weight, such as 1.0, or none",
          excerpt(text)));
    }
    const std::vector<std::string> words = turns_between(text, " ");
    turns.push_back({fmt::to_string(fmt::join(words.begin() + (weight ? 1 : 0), words.end(), " ")),
                     weight != 0.0});
  }
  return turns;
}

}  // namespace

std::vector<std::string> turns_between(std::string_view text, std::string_view separator) {
  return trimmed_parts(text, separator, " \t\r\n\v\f");
}

std::vector<std::string> turns_in_cell(const Field& cell) {
  if (cell.is_list()) {
    std::vector<std::string> turns = cell.texts();
    for (std::string& turn : turns) turn = std::string(trimmed(turn, " \t\r\n\v\f"));
    std::erase(turns, "");
    return turns;
  }
  return turns_between(replaced(cell.text(), end_of_utterance, " EOS "), " EOS ");
}

std::vector<Field> context_and_replies(const Record& record) {
  return record.is_list() ? record.items() : std::vector{record["context"], record["reply"]};
}

// Where most records have DialoGPT's 0.0 or 1.0 but some turns have nothing, neither reading is
// safe. Such a file counts as weighted, and so is refused at the first turn without a weight.
bool has_weights(const std::vector<Record>& records) {
  constexpr size_t longest_cell = size_t{1} << 20;
  size_t weighted = 0, unweighted = 0, marked_records = 0;
  for (const Record& record : records) {
    bool is_marked = false;
    for (const Field& cell : context_and_replies(record)) {
      if (!cell.exists() || cell.json().size() > longest_cell) continue;
      try {
        for (const std::string& turn : turns_in_cell(cell)) {
          ++(weight_of(turn) ? weighted : unweighted);
          is_marked |= turn.starts_with("0.0 ") || turn.starts_with("1.0 ");
        }
      } catch (const InputError&) {
        continue;  // it is reported when its turn comes
      }
    }
    marked_records += is_marked ? 1 : 0;
  }
  return (weighted > 0 && unweighted == 0) || 2 * marked_records > records.size();
}

Dialogue context_in(const Record& record, Weights weights) {
  const std::vector<Field> cells = context_and_replies(record);
  if (cells.empty()) record.fail("the context is empty");
  Dialogue context = weighted_turns(cells[0], weights);
  if (context.empty()) cells[0].fail("the context is empty");
  return context;
}

std::vector<Dialogue> dialogues_in(const Record& record, Weights weights) {
  const std::vector<Field> cells = context_and_replies(record);
  Dialogue context = context_in(record, weights);
  std::vector<Dialogue> dialogues;
  for (const Field& cell : std::span(cells).subspan(1)) {
    const Dialogue reply = weighted_turns(cell, weights);
    if (reply.empty()) continue;
    Dialogue& whole = dialogues.emplace_back(context);
    whole.insert(whole.end(), reply.begin(), reply.end());
    for (Turn& turn : context) turn.is_taught = false;
  }
  if (dialogues.empty()) record.fail("expected a context, a tab and a reply, but found no reply");
  return dialogues;
}

}  // namespace lockstep
