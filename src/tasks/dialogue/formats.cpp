#include "tasks/dialogue/formats.h"

#include <algorithm>

#include "core/error.h"
#include "core/strings.h"
#include "data/records/recognition.h"
#include "data/records/sources.h"
#include "files/utf8.h"
#include "tasks/dialogue/replies.h"
#include "tasks/task.h"

namespace lockstep {
namespace {

using AddDialogue = std::function<void(const Dialogue&, Yield&)>;

// All examples of a dialogue are held at once, and each turn is in several.
constexpr size_t most_dialogue_bytes = size_t{4} << 20;
constexpr size_t most_dialogue_turns = 100'000;

std::vector<std::string> texts_in(const Field& turns) {
  std::vector<std::string> texts;
  for (const Field& turn : turns.items()) {
    texts.push_back(turn.is_text() ? turn.text() : turn["text"].text());
  }
  return texts;
}

// What a tab sets apart before or after a line's turns may be a turn, or labels such as
// DailyDialog's topics and acts.
void refuse_further_columns(const Record& line) {
  const std::string_view text = line.text();
  const size_t first_mark = text.find(end_of_utterance), last_mark = text.rfind(end_of_utterance);
  const bool has_marks = first_mark != std::string_view::npos;
  const size_t start = has_marks ? text.rfind('\t', first_mark) + 1 : 0;
  const size_t end = std::min(text.find('\t', has_marks ? last_mark : 0), text.size());
  for (const std::string_view aside : {text.substr(0, start), text.substr(end)}) {
    if (is_blank(aside)) continue;
    line.fail(fmt::format(
        "a tab sets {} apart from the turns; remove it if it is a column of ids or labels, as with "
        "`cut -f`, or else replace the tab",
        excerpt(trimmed(aside))));
  }
}

bool is_pair(const Record& record) {
  return record["context"].exists() && record["reply"].exists();
}

bool is_context_and_reply(const Record& row) {
  const std::vector<std::string> cells = row.texts();
  return cells.size() > 1 && !is_blank(cells[0]) &&
         cells[1].find(end_of_utterance) == std::string::npos;
}

class DialogueReader {
 public:
  DialogueReader(AddDialogue add, bool first_edition)
      : add_(std::move(add)), first_edition_(first_edition) {}

  void read_turns(const Record& record, const std::vector<std::string>& texts, Yield& yield) const {
    check_bytes(record, bytes_in(texts));
    Dialogue dialogue;
    for (const std::string& text : texts) dialogue.push_back({text});
    add(record, dialogue, yield);
  }

  void read_marked_line(const Record& line, Yield& yield) const {
    check_bytes(line, line.text().size());
    if (!first_edition_) refuse_further_columns(line);
    read_turns(line, turns_between(line.text(), end_of_utterance), yield);
  }

  void read_replies(const Record& record, Weights weights, Yield& yield) const {
    const std::vector<Field> cells = context_and_replies(record);
    // The context counts once for each reply.
    size_t bytes =
        cells.empty() ? 0 : cells[0].json().size() * std::max<size_t>(cells.size() - 1, 1);
    for (size_t i = 1; i < cells.size(); ++i) bytes += cells[i].text().size();
    check_bytes(record, bytes);
    for (const Dialogue& dialogue : dialogues_in(record, weights)) add(record, dialogue, yield);
  }

 private:
  static size_t bytes_in(const std::vector<std::string>& texts) {
    size_t bytes = 0;
    for (const std::string& text : texts) bytes += text.size();
    return bytes;
  }

  void check_bytes(const Record& record, size_t bytes) const {
    if (first_edition_ || bytes <= most_dialogue_bytes) return;
    record.fail(fmt::format("the dialogue is over the limit of {} MiB", most_dialogue_bytes >> 20));
  }

  void add(const Record& record, const Dialogue& dialogue, Yield& yield) const {
    if (!first_edition_ && dialogue.size() > most_dialogue_turns) {
      record.fail(fmt::format("the dialogue is over the limit of {} turns", most_dialogue_turns));
    }
    add_(dialogue, yield);
  }

  AddDialogue add_;
  bool first_edition_;
};

}  // namespace

std::vector<Format> dialogue_formats(const AddDialogue& convert, bool first_edition) {
  const DialogueReader reader(convert, first_edition);
  std::vector<Format> formats{
      {.name = "json",
       .sample = R"({"dialogue": [{"text": "Tea?"}, {"text": "Yes."}]})",
       .framing = Framing::json,
       .recognises = [](const Record& record) { return record["dialogue"].exists(); },
       .convert =
           [=](const Record& record, Yield& yield) {
             reader.read_turns(record, texts_in(record["dialogue"]), yield);
           },
       .fields = {"dialogue"}},
      {.name = "eou",
       .sample = "a dialogue on each line, with __eou__ after its turns",
       .framing = Framing::line,
       .recognises =
           [](const Record& line) {
             return line.text().find(end_of_utterance) != std::string::npos;
           },
       .convert = [=](const Record& line, Yield& yield) { reader.read_marked_line(line, yield); }}};

  const Format tsv{
      .name = "tsv",
      .sample = "a context, a tab and a reply",
      .framing = Framing::row,
      .recognises = [](const Record& row) { return row.items().size() > 1; },
      .recognises_prompt = is_context_and_reply,
      .headings = {{"context", "source", "src", "prompt", "input", "question"},
                   {"reply", "response", "target", "tgt", "completion", "output", "answer"}}};
  const Format pairs{.name = "pairs",
                     .sample = R"({"context": "Tea?", "reply": "Yes."})",
                     .recognises = is_pair,
                     .recognises_prompt = [](const Record& record) {
                       return is_pair(record) && !record["dialogue"].exists();
                     }};
  const auto offer = [&](Format format, Weights weights) {
    format.convert = [=](const Record& record, Yield& yield) {
      reader.read_replies(record, weights, yield);
    };
    format.fields = {"context", "reply"};
    format.as_prompt = [=](const Record& record) {
      std::vector<std::string> turns;
      for (const Turn& turn : context_in(record, weights)) turns.push_back(turn.text);
      return Record::of_list(record.where(), "turn", turns);
    };
    if (weights == Weights::all) format.suits = has_weights;
    formats.push_back(std::move(format));
  };
  if (first_edition) {
    offer(tsv, Weights::any);
  } else {
    for (const Format& format : {tsv, pairs}) {
      for (const Weights weights : {Weights::all, Weights::none}) offer(format, weights);
    }
  }
  formats.push_back({.name = "turns",
                     .sample = "a turn on each line, and a blank line after each dialogue",
                     .framing = Framing::paragraph,
                     .convert = [=](const Record& lines, Yield& yield) {
                       reader.read_turns(lines, lines.texts(), yield);
                     }});
  return formats;
}

bool holds_whole_dialogues(const Deck& deck) {
  const bool first_edition = deck.keeps_first_edition();
  const auto& sources = deck.data.train.empty() ? deck.data.valid : deck.data.train;
  const Formats formats{.offered = dialogue_formats({}, first_edition),
                        .forced = deck.data.format,
                        .columns = deck.data.columns,
                        .first_edition = first_edition};
  try {
    const fs::path first =
        list_files(sources, "", first_edition ? Listing::all : Listing::data).front();
    if (is_shard(first)) return false;
    const Format& format = formats.offered[recognise({first, first.string()}, formats).format];
    return std::ranges::count(format.fields, "reply") == 0;
  } catch (const InputError&) {
    return false;  // a command that needs the data says what is wrong with it
  }
}

std::vector<std::string> history_in(const Record& prompt) {
  if (prompt.is_list()) return prompt.texts();
  if (prompt.is_text()) return turns_between(prompt.text(), end_of_utterance);
  if (prompt["dialogue"].exists()) return texts_in(prompt["dialogue"]);
  const bool has_text = prompt["prompt"].exists() || prompt["text"].exists();
  if (prompt["context"].exists() && !has_text) return turns_in_cell(prompt["context"]);
  return {prompt_text(prompt)};
}

}  // namespace lockstep
