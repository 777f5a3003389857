#include "tasks/dialogue/formats.h"

#include <fmt/ranges.h>

#include <charconv>
#include <cmath>

#include "core/error.h"
#include "core/strings.h"
#include "data/records/recognition.h"
#include "data/records/sources.h"
#include "tasks/task.h"

namespace lockstep {
namespace {

constexpr std::string_view end_of_utterance = "__eou__";

std::vector<std::string> parts_of(std::string_view text, std::string_view separator) {
  return trimmed_parts(text, separator, " \t\r\n\v\f");
}

std::vector<std::string> texts_in(const Field& turns) {
  std::vector<std::string> texts;
  for (const Field& turn : turns.items()) {
    texts.push_back(turn.is_text() ? turn.text() : turn["text"].text());
  }
  return texts;
}

// "0.0 hi  there": a leading number is the weight, unless it is all there is.
Turn weighted_turn(std::string_view text) {
  const std::vector<std::string> words = parts_of(text, " ");
  const std::string& first = words.front();
  double weight = 1;
  const auto [end, error] = std::from_chars(first.data(), first.data() + first.size(), weight);
  const bool is_weighted = words.size() > 1 && error == std::errc{} &&
                           end == first.data() + first.size() && std::isfinite(weight);
  return {fmt::format("{}", fmt::join(words.begin() + (is_weighted ? 1 : 0), words.end(), " ")),
          !is_weighted || weight != 0};
}

Dialogue weighted_turns(const Field& cell) {
  Dialogue turns;
  for (const std::string& text : parts_of(cell.text(), " EOS ")) {
    if (text.starts_with("0,0 ") || text.starts_with("1,0 ")) {
      cell.fail(
          fmt::format("{0},0 may be a weight or text; write {0}.0, or put 1.0 before it", text[0]));
    }
    turns.push_back(weighted_turn(text));
  }
  return turns;
}

// The context's own turns are taught with the first reply only.
std::vector<Dialogue> dialogues_in_row(const Record& row) {
  const std::vector<Field> cells = row.items();
  Dialogue context = weighted_turns(cells[0]);
  if (context.empty()) cells[0].fail("the context is empty");
  std::vector<Dialogue> dialogues;
  for (const Field& cell : std::span(cells).subspan(1)) {
    const Dialogue reply = weighted_turns(cell);
    if (reply.empty()) continue;
    Dialogue& whole = dialogues.emplace_back(context);
    whole.insert(whole.end(), reply.begin(), reply.end());
    for (Turn& turn : context) turn.is_taught = false;
  }
  if (dialogues.empty()) row.fail("expected a context, a tab and a reply, but found no reply");
  return dialogues;
}

}  // namespace

std::vector<Format> dialogue_formats(const std::function<void(const Dialogue&, Yield&)>& convert) {
  const auto teach_all = [=](const std::vector<std::string>& texts, Yield& yield) {
    Dialogue dialogue;
    for (const std::string& text : texts) dialogue.push_back({text});
    convert(dialogue, yield);
  };
  return {
      {.name = "json",
       .sample = R"({"dialogue": [{"text": "Tea?"}, {"text": "Yes."}]})",
       .framing = Framing::json,
       .recognises = [](const Record& record) { return record["dialogue"].exists(); },
       .convert = [=](const Record& record,
                      Yield& yield) { teach_all(texts_in(record["dialogue"]), yield); }},
      {.name = "eou",
       .sample = "a dialogue on each line, with __eou__ after its turns",
       .framing = Framing::line,
       .recognises =
           [](const Record& line) {
             return line.text().find(end_of_utterance) != std::string::npos;
           },
       .convert = [=](const Record& line,
                      Yield& yield) { teach_all(parts_of(line.text(), end_of_utterance), yield); }},
      {.name = "tsv",
       .sample = "a context, a tab and a reply",
       .framing = Framing::row,
       .recognises = [](const Record& row) { return row.items().size() > 1; },
       .convert =
           [=](const Record& row, Yield& yield) {
             for (const Dialogue& dialogue : dialogues_in_row(row)) convert(dialogue, yield);
           },
       .headings = {{"context", "source", "src", "prompt", "input", "question"},
                    {"reply", "response", "target", "tgt", "completion", "output", "answer"}}},
      {.name = "turns",
       .sample = "a turn on each line, and a blank line after each dialogue",
       .framing = Framing::paragraph,
       .convert = [=](const Record& lines, Yield& yield) { teach_all(lines.texts(), yield); }},
  };
}

bool holds_whole_dialogues(const std::vector<std::string>& sources, const std::string& format) {
  try {
    const fs::path first = list_files(sources, "").front();
    const Formats formats{dialogue_formats({}), format};
    return !is_shard(first) &&
           formats.offered[recognise({first, first.string()}, formats).format].name != "tsv";
  } catch (const InputError&) {
    return false;  // a command that needs the data says what is wrong with it
  }
}

std::vector<std::string> history_in(const Record& prompt) {
  if (prompt.is_list()) return prompt.texts();
  if (prompt.is_text()) return parts_of(prompt.text(), end_of_utterance);
  if (prompt["dialogue"].exists()) return texts_in(prompt["dialogue"]);
  return {prompt_text(prompt)};
}

}  // namespace lockstep
