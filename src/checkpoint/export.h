#pragma once

#include "checkpoint/checkpoint.h"

// From a checkpoint to the folders that other programs read. Each replaces `to`.
namespace lockstep {

// A Hugging Face folder, with any adapters merged in.
void export_model(Checkpoint& checkpoint, const fs::path& to);
// A PEFT folder. Without LoRA it does nothing.
void export_adapter(Checkpoint& checkpoint, const fs::path& to);

}  // namespace lockstep
