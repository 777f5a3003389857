#include "train/disk.h"

#include <algorithm>

#include "train/checkpointer.h"
#include "train/state_slice.h"

namespace lockstep {

DiskUse::DiskUse(const Deck& deck, const Plan& plan, int64_t steps, int64_t first_step)
    : checkpoint_bytes(plan.mesh().splits_model()
                           ? plan.trained_count() * size_of(DType::f32) * std::ssize(state_kinds)
                           : plan.saved_bytes() * plan.mesh().ranks()),
      exports(deck.train.keep_best ? 2 : 1),
      export_bytes(plan.parameter_count() * size_of(DType::f32)) {
  // LoRA's base is saved only if no model folder has it.
  if (plan.request.lora ? deck.model.from.empty() : plan.mesh().splits_model()) {
    checkpoint_bytes += (plan.parameter_count() - plan.trained_count()) * size_of(DType::f32);
  }
  const auto before_the_end = [&](int64_t every) {
    return every > 0 && first_step < steps ? (steps - 1) / every - first_step / every : 0;
  };
  const auto& train = deck.train;
  const int64_t milestones = before_the_end(train.keep_every.value_or(0));
  int64_t saves = 1 + before_the_end(train.save_interval ? 1 : train.save_every);
  if (train.save_every == 0 || train.keep_every.value_or(0) % train.save_every != 0) {
    saves += milestones;
  }
  if (!train.branch_from.empty()) ++saves;  // its first
  if (train.keep_best) saves += before_the_end(train.eval_every);
  // The newest is written before the oldest goes.
  most_at_once_ = milestones + std::min(train.keep, steps) + 1;
  // And the last one before an audit stays until the next.
  if (plan.mesh().data > 1 && train.audit_every > 0 && steps > train.audit_every) ++most_at_once_;
  checkpoints = std::min(saves, most_at_once_);
}

// An old model/ stays until the new one is whole, so it frees nothing.
void DiskUse::take_off_existing(const fs::path& output) {
  std::vector<fs::path> replaced = checkpoints_in(output / "checkpoints");
  std::erase_if(replaced, is_kept_for_good);
  checkpoints = std::clamp<int64_t>(most_at_once_ - std::ssize(replaced), 1, checkpoints);
  if (exports > 1 && is_folder(output / "best")) --exports;
}

}  // namespace lockstep
