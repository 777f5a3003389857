// A first deck for a task. Its keys, defaults and comments come from the table that checks decks.
#include <fmt/ranges.h>

#include <map>

#include "cli/commands.h"
#include "core/log.h"
#include "deck/keys.h"
#include "files/files.h"
#include "files/quantities.h"
#include "files/utf8.h"

namespace lockstep::cli {
namespace {

using Values = std::map<std::string_view, std::string_view>;

struct Starter {
  std::string_view task;
  std::string_view purpose;
  std::string_view data;
  Values values;  // for a model that a laptop can train
};

const std::vector<Starter>& starters() {
  static const std::vector<Starter> all{
      {"causal_lm",
       "A left-to-right model learns to continue text",
       R"(plain text, or JSON lines of {"text": "..."})",
       {{"model.from", "openai-community/gpt2"}, {"data.max_length", "256"}}},
      {"dialogue",
       "GPT-2 or XLNet learns to reply",
       R"(a turn on each line with a blank line after each dialogue, or JSON lines of {"dialogue": ["Tea?", "Yes."]})",
       {{"model.from", "openai-community/gpt2"}, {"data.max_length", "256"}}},
      {"masked_lm",
       "BERT, RoBERTa or XLM-R learns to fill in hidden words",
       R"(plain text, or JSON lines of {"text": "..."})",
       {{"model.from", "google-bert/bert-base-uncased"}, {"data.max_length", "256"}}},
      {"extractive",
       "BERT or RoBERTa learns to choose the sentences of a summary",
       R"(JSON lines of {"source": ["A sentence.", "Another."], "target": "A summary."})",
       {{"model.from", "google-bert/bert-base-uncased"}, {"optimizer.lr", "2.0e-5"}}},
      {"fusion_qa",
       "T5 learns to answer questions from passages",
       R"(JSON lines of {"question": "...", "answers": ["..."], "ctxs": [{"title": "...", "text": "..."}]})",
       {{"model.from", "google/flan-t5-small"},
        {"data.max_length", "250"},
        {"fusion_qa.passages", "10"},
        {"optimizer.lr", "1.0e-4"}}},
      {"chat",
       "Llama or Qwen learns to be the assistant in conversations",
       R"(JSON lines of {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]})",
       {{"model.from", "HuggingFaceTB/SmolLM2-135M-Instruct"},
        {"data.max_length", "1024"},
        {"optimizer.lr", "1.0e-4"}}},
  };
  return all;
}

const Starter& starter_for(const std::string& task) {
  const auto found = std::ranges::find(starters(), lower_case(task), &Starter::task);
  if (found != starters().end()) return *found;
  std::vector<std::string_view> tasks;
  for (const Starter& starter : starters()) tasks.push_back(starter.task);
  throw InputError("command line: there is no task {}; expected one of {}", excerpt(task),
                   fmt::join(tasks, ", "));
}

std::string commented_deck(const Starter& starter, const std::string& file) {
  Values values = starter.values;
  values.insert({{"task", starter.task},
                 {"data.train", "null"},
                 {"data.valid", "null"},
                 {"batch.size", "8"},
                 {"optimizer.lr", "5.0e-5"},
                 {"schedule.warmup_fraction", "0.05"},
                 {"train.epochs", "1"},
                 {"train.eval_first", "true"}});
  std::string text = fmt::format(
      "# {}. Name your data below, or on the command line:\n#\n"
      "#   lockstep train {} data.train=TRAIN data.valid=VALID\n#\n"
      "# Among the formats that it may have:\n#   {}\n#\n"
      "# A key behind # is at its default.\n",
      starter.purpose, on_one_line(file), starter.data);
  Deck unused;
  std::string_view open_section;
  for (const DeckKey& key : deck_keys(unused)) {
    const std::string_view section = section_of(key.name);
    if (is_task(section) && section != starter.task) continue;
    const bool is_nested = section != key.name;
    if (section != std::exchange(open_section, section)) {
      text += is_nested ? fmt::format("\n{}:\n", section) : "\n";
    }
    const bool is_set = values.contains(key.name);
    const std::string setting =
        fmt::format("{}{}{}: {}", is_nested ? "  " : "", is_set ? "" : "# ", leaf_of(key.name),
                    is_set ? values[key.name] : key.fallback);
    text += fmt::format("{:<28} # {}{}\n", setting, key.meaning,
                        key.rule.choices.empty() ? "" : ": " + describe(key));
  }
  return text;
}

}  // namespace

void init(const std::string& task, std::string file) {
  const Starter& starter = starter_for(task);
  if (file == "-") return print(commented_deck(starter, "DECK"));
  if (file.empty()) file = fmt::format("{}.yaml", starter.task);
  if (fs::exists(fs::symlink_status(file))) {
    throw InputError(
        "{0}: it exists already; name a new file, as in: lockstep init {1} my-{1}.yaml", file,
        starter.task);
  }
  make_folder(fs::path(file).parent_path());
  write_file(file, commented_deck(starter, file));
  log::info("wrote {0}; next: lockstep train {0} data.train=TRAIN data.valid=VALID", file);
}

}  // namespace lockstep::cli
