// A first deck for a task. Its keys, defaults and comments come from the table that checks decks.
#include <fmt/ranges.h>

#include <map>

#include "cli/commands.h"
#include "core/log.h"
#include "deck/keys.h"
#include "files/files.h"
#include "files/quantities.h"
#include "files/utf8.h"
#include "tasks/tasks.h"

namespace lockstep::cli {
namespace {

const TaskKind& kind_named(const std::string& task) {
  const auto found = std::ranges::find(task_kinds(), lower_case(task), &TaskKind::name);
  if (found != task_kinds().end()) return *found;
  throw InputError("command line: there is no task {}; expected one of {}", excerpt(task),
                   fmt::join(task_names(), ", "));
}

std::string commented_deck(const TaskKind& kind, const std::string& file) {
  std::map<std::string_view, std::string_view> values = kind.starter;
  values.insert({{"task", kind.name()},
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
      kind.purpose, on_one_line(file), kind.sample);
  Deck unused{.tasks = task_sections()};
  std::string_view open_section;
  for (const DeckKey& key : deck_keys(unused)) {
    const std::string_view section = section_of(key.name);
    if (unused.find_task(section) != nullptr && section != kind.name()) continue;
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
  const TaskKind& kind = kind_named(task);
  if (file == "-") return print(commented_deck(kind, "DECK"));
  if (file.empty()) file = fmt::format("{}.yaml", kind.name());
  if (fs::exists(fs::symlink_status(file))) {
    throw InputError(
        "{0}: it exists already; name a new file, as in: lockstep init {1} my-{1}.yaml", file,
        kind.name());
  }
  make_folder(fs::path(file).parent_path());
  write_file(file, commented_deck(kind, file));
  log::info("wrote {0}; next: lockstep train {0} data.train=TRAIN data.valid=VALID", file);
}

}  // namespace lockstep::cli
