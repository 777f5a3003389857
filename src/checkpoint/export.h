#pragma once

#include "checkpoint/adapter.h"
#include "checkpoint/export_folder.h"
#include "deck/deck.h"

// From a checkpoint to the folders that other programs read.
namespace lockstep {

// A Hugging Face folder, with any adapters merged in. With LoRA there is also a PEFT folder, at
// `adapter` or else inside it. Without `merge` there is only that, at `adapter` or else at `to`.
// Returns false if they were there already. `before_commit` may throw, and then nothing is left.
bool export_model(Checkpoint& checkpoint, const Deck::Export& options, const fs::path& to,
                  const fs::path& adapter = {}, const std::function<void()>& before_commit = {});
// Whether that call has nothing to write.
bool is_exported(const Checkpoint& checkpoint, const Deck::Export& options, const fs::path& to,
                 const fs::path& adapter = {});

// Its config and tokenizer.
void copy_description(const Checkpoint& checkpoint, const fs::path& to, bool with_carried = true);
// One parameter as it is exported.
Elements merged_weights(Checkpoint& checkpoint, const Manifest::Entry& entry);

}  // namespace lockstep
