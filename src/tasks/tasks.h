#pragma once

#include "tasks/task.h"

namespace lockstep {

std::unique_ptr<Task> make_causal_lm(const TaskSetup& setup);

}  // namespace lockstep
