#pragma once

#include "tasks/task.h"

// The tasks that there are.
namespace lockstep {

const std::vector<TaskKind>& task_kinds();
const TaskKind& task_kind(const Deck& deck);
std::vector<std::string_view> task_names();
// For load_deck.
std::vector<TaskSection> task_sections();
// The columns of all tasks, as the task named `reader` sees them.
Columns known_columns(std::string_view reader = "");

}  // namespace lockstep
