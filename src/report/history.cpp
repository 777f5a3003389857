#include "report/history.h"

#include <cstring>
#include <fstream>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "files/json.h"
#include "job/run_folder.h"
#include "tasks/tasks.h"

namespace lockstep::report {
namespace {

constexpr int64_t shown_failure_bytes = 8000;

// Calls visit(record, step). The last line may be on its way, or torn by a kill.
template <class Visit>
void read_records(const fs::path& file, Visit visit) {
  if (!is_file(file)) return;
  std::ifstream lines(file);
  if (!lines) throw InputError("{}: cannot read: {}", file.string(), std::strerror(errno));
  int64_t number = 1;
  int64_t damaged = 0;
  int64_t first_damaged = 0;
  for (std::string line; std::getline(lines, line); ++number) {
    const Json record = Json::parse(line, nullptr, false);
    if (const Json& step = member(record, "step"); step.is_number_unsigned()) {
      visit(record, step.get<double>());
    } else if (!lines.eof() && damaged++ == 0) {
      first_damaged = number;
    }
  }
  if (damaged == 0) return;
  log::warn("{}: line {}: it is no record; such lines are left out, {} in all", file.string(),
            first_damaged, damaged);
}

double number_in(const Json& record, const char* field) {
  const Json& value = member(record, field);
  return value.is_number() ? value.get<double>() : 0;
}

std::string word_in(const Json& record, const char* field) {
  const Json& value = member(record, field);
  return value.is_string() ? value.get<std::string>() : "";
}

ScoreTable table_of_loads(const Json& layers) {
  ScoreTable table{
      .title = "Tokens by layer and expert", .heading = {"layer"}, .holds_counts = true};
  int layer = 0;
  for (const Json& loads : layers) {
    std::vector row{std::to_string(layer++)};
    for (const Json& load : loads) row.push_back(load.is_number_unsigned() ? load.dump() : "0");
    while (table.heading.size() < row.size())
      table.heading.push_back(std::to_string(table.heading.size() - 1));
    if (row.size() > 1) table.rows.push_back(std::move(row));
  }
  return table;
}

void add_step(const Json& record, double step, History& history) {
  if (const Json& layers = member(record, "expert_loads"); layers.is_array()) {
    history.expert_loads = table_of_loads(layers);
    history.loads_step = step;
  }
  history.last_step = step;
  for (const char* field :
       {"loss", "grad_norm", "lr", "loss_scale", "expert_imbalance", "balancing_loss"}) {
    if (!member(record, field).is_number()) continue;
    history.steps[field].push_back({step, number_in(record, field)});
  }
  if (const double seconds = number_in(record, "seconds"); seconds > 0) {
    history.steps["tokens_per_second"].push_back({step, number_in(record, "tokens") / seconds});
  }
  if (member(record, "skipped") == true) {
    history.skipped.push_back({step, number_in(record, "loss_scale")});
  }
}

void add_evaluation(const Json& record, double step, History& history) {
  static const std::set<std::string> counts{"step",    "examples",  "targets",    "cut",
                                            "dropped", "malformed", "lost_bytes", "time"};
  for (const auto& [field, value] : record.items()) {
    if (!value.is_number() || counts.contains(field)) continue;
    history.evaluations[field].push_back({step, value.get<double>()});
  }
}

std::vector<std::string> texts_of(const Json& list) {
  std::vector<std::string> texts;
  for (const Json& item : list) texts.push_back(item.is_string() ? item.get<std::string>() : "");
  return texts;
}

void add_tables(const Json& record, double step, History& history) {
  history.tables_step = step;
  for (const Json& given : member(record, "tables")) {
    ScoreTable& table =
        history.tables.emplace_back(ScoreTable{.title = word_in(given, "title"),
                                               .heading = texts_of(member(given, "heading")),
                                               .holds_counts = member(given, "counts") == true});
    for (const Json& row : member(given, "rows")) table.rows.push_back(texts_of(row));
  }
}

void add_to_ranks(const Json& values, double step, std::vector<Curve>& curves) {
  if (!values.is_array()) return;
  curves.resize(std::max(curves.size(), values.size()));
  for (size_t rank = 0; rank < values.size(); ++rank) {
    if (values[rank].is_number()) curves[rank].push_back({step, values[rank].get<double>()});
  }
}

std::string end_of(const fs::path& path) {
  if (!is_file(path)) return "";
  const InputFile file(path);
  std::string text(std::min(file.size(), shown_failure_bytes), '\0');
  file.read(file.size() - std::ssize(text), text.data(), std::ssize(text));
  return text;
}

std::vector<Setting> settings_in(const fs::path& deck) {
  try {
    return settings_of(load_deck(deck, task_sections()));
  } catch (const InputError& error) {
    log::warn("{}; the report goes without its settings", error.what());
    return {};
  }
}

std::string state_of(const fs::path& folder, const History& history) {
  if (is_locked(folder)) return "running";
  // A run that was made longer has an older model/ until it ends again.
  std::error_code absent;
  const char* name = is_folder(folder / "model") ? "model" : "adapter";
  const auto exported = fs::last_write_time(folder / name, absent);
  if (absent) return "unfinished";
  const bool is_current = exported >= fs::last_write_time(folder / "metrics.jsonl", absent);
  const bool is_at_end =
      history.launches.empty() || history.last_step >= history.launches.back().total_steps;
  return is_at_end || is_current ? "finished" : "unfinished";
}

}  // namespace

History History::read(const fs::path& folder) {
  if (!is_file(folder / "metrics.jsonl") && !is_file(folder / "deck.yaml")) {
    throw InputError("{}: {}", folder.string(),
                     is_folder(folder) ? "not a run folder: it has no metrics.jsonl or deck.yaml"
                                       : "no such folder; name a run's output folder");
  }
  History history{.name = folder.string(),
                  .settings = settings_in(folder / "deck.yaml"),
                  .failures = end_of(folder / "failures.log")};
  read_records(folder / "metrics.jsonl", [&](const Json& record, double step) {
    if (member(record, "event") == "step") add_step(record, step, history);
    if (member(record, "event") == "eval") add_evaluation(record, step, history);
  });
  read_records(folder / "evaluation.json",
               [&](const Json& record, double step) { add_tables(record, step, history); });
  read_records(folder / "ranks.jsonl", [&](const Json& record, double step) {
    add_to_ranks(member(record, "seconds"), step, history.rank_seconds);
    add_to_ranks(member(record, "bytes"), step, history.rank_bytes);
    add_to_ranks(member(record, "watts"), step, history.rank_watts);
    add_to_ranks(member(record, "megahertz"), step, history.rank_megahertz);
    if (member(record, "event") != "start") return;
    history.launches.push_back(
        {step, number_in(record, "steps"),
         fmt::format("{} x {} in {}", number_in(record, "ranks"), word_in(record, "device"),
                     word_in(record, "precision"))});
  });
  history.state = state_of(folder, history);
  return history;
}

}  // namespace lockstep::report
