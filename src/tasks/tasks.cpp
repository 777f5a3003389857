#include "tasks/tasks.h"

#include <algorithm>

// Declares and calls NAME_task(), which the folder NAME defines.
#define LOCKSTEP_TASK(name)        \
  [] {                             \
    extern TaskKind name##_task(); \
    return name##_task();          \
  }()

namespace lockstep {

const std::vector<TaskKind>& task_kinds() {
  static const std::vector<TaskKind> kinds{
      // clang-format off
      LOCKSTEP_TASK(causal_lm),
      LOCKSTEP_TASK(dialogue),
      LOCKSTEP_TASK(masked_lm),
      LOCKSTEP_TASK(extractive),
      LOCKSTEP_TASK(fusion_qa),
      LOCKSTEP_TASK(chat),
      LOCKSTEP_TASK(preference),
      LOCKSTEP_TASK(classification),
      LOCKSTEP_TASK(tagging),
      LOCKSTEP_TASK(seq2seq),
      // clang-format on
  };
  return kinds;
}

const TaskKind& task_kind(const Deck& deck) {
  return *std::ranges::find(task_kinds(), deck.task, &TaskKind::name);
}

std::vector<std::string_view> task_names() {
  std::vector<std::string_view> names;
  for (const TaskKind& kind : task_kinds()) names.push_back(kind.name());
  return names;
}

std::vector<TaskSection> task_sections() {
  std::vector<TaskSection> sections;
  for (const TaskKind& kind : task_kinds()) sections.push_back(kind.section);
  return sections;
}

Columns known_columns(std::string_view reader) {
  std::map<std::string_view, KnownColumn, std::greater<>> by_name;
  for (const TaskKind& kind : task_kinds()) {
    for (const Column& column : kind.columns) {
      const auto known = by_name.try_emplace(column.name, KnownColumn{column, kind.name()}).first;
      known->second.is_own |= kind.name() == reader;
    }
  }
  Columns columns;
  for (const auto& [name, column] : by_name) columns.push_back(column);
  return columns;
}

}  // namespace lockstep
