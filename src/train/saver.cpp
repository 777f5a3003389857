#include "train/saver.h"

#include <array>

#include "core/log.h"

namespace lockstep {

Saver::Saver(const Deck& deck, const ModelSource& model, Replica& replica,
             Checkpointer& checkpointer, bool saves_midway)
    : deck_(deck),
      model_(model),
      replica_(replica),
      world_(replica.world()),
      checkpointer_(checkpointer),
      slice_(replica.plan(), !model.weights.empty() && replica.plan().request.lora),
      index_(slice_.index(world_)) {
  if (!saves_midway) return;
  const int64_t bytes = slice_.values() * size_of(DType::f32);
  std::array short_ranks{bytes > replica.spare_host_bytes() ? 1.0 : 0.0};
  world_.sum(short_ranks);
  has_copy_ = short_ranks[0] == 0;
  if (!has_copy_) {
    log::warn(
        "training waits for each checkpoint: to save in the background, a rank needs {} more of "
        "the host's memory",
        log::human_bytes(bytes));
    return;
  }
  // Touched now, so that no save waits for fresh pages.
  progress::at("allocating memory for saves");
  copy_.reserve(slice_.values());
  for (; std::ssize(copy_) < slice_.values(); progress::beat()) {
    copy_.resize(std::min(std::ssize(copy_) + (int64_t{1} << 24), slice_.values()));
  }
}

void Saver::begin(Manifest manifest) {
  finish();
  progress::at("saving a checkpoint");
  manifest_ = std::move(manifest);
  folder_ = checkpointer_.path_of(manifest_.state.step);
  checksums_.clear();
  world_.on_first_rank([&] { begin_folder(folder_); });

  const auto write = [this](const auto& write_slice) {
    const fs::path aside = aside_of(folder_);
    if (world_.rank() == 0) {
      model_.save_description(aside);
      model_.save_carried_tensors(aside);
      for (const fs::path& file : fs::recursive_directory_iterator(aside)) {
        const std::string name = file.lexically_relative(aside);
        const bool is_a_slice = name.starts_with('.') || name.starts_with("rank-");
        if (!is_a_slice && is_file(file)) checksums_[name] = checksum_of(file);
      }
    }
    const std::string name = rank_file(world_.rank());
    checksums_[name] = write_slice(aside / name);
  };
  if (!has_copy_) {
    together_or_discard([&] {
      write([&](const fs::path& file) { return slice_.write(replica_.executor(), file); });
    });
    publish();
    return finish();
  }
  slice_.copy(replica_.executor(), copy_.data());
  task_.emplace("saving " + folder_.string(), [this, write] {
    write([&](const fs::path& file) { return slice_.write(copy_.data(), file); });
  });
  stage_ = Stage::writing;
}

void Saver::publish() {
  const Fields all = world_.all_gather(checksums_.at(rank_file(world_.rank())));
  stage_ = Stage::publishing;
  if (world_.rank() != 0) return;
  manifest_.checksums = checksums_;
  for (int rank = 0; rank < world_.size(); ++rank) manifest_.checksums[rank_file(rank)] = all[rank];
  task_.emplace("saving " + folder_.string(), [this] {
    // A resume keeps the records up to its checkpoint's step.
    sync_to_disk(fs::path(deck_.output) / "metrics.jsonl");
    manifest_.parameters = index_;
    manifest_.save(aside_of(folder_));
    commit_folder(folder_);
    // While the numbers are wrong, the older checkpoints may be the only good ones.
    if (manifest_.state.hopeless_steps == 0) checkpointer_.remove_old(manifest_.state.audited_step);
  });
}

void Saver::advance(double seconds_to_wait) {
  if (stage_ == Stage::idle) return;
  std::array busy{task_ && !task_->is_over(seconds_to_wait) ? 1.0 : 0.0};
  world_.sum(busy);
  if (busy[0] > 0) return;
  const Stage ended = std::exchange(stage_, Stage::idle);
  together_or_discard([&] {
    if (task_) task_->rethrow();
  });
  task_.reset();
  if (ended == Stage::writing) return publish();
  log::info("saved {}", folder_.string());
}

void Saver::finish() {
  if (stage_ != Stage::idle) progress::at("saving a checkpoint");
  while (stage_ != Stage::idle) advance(0.05);
}

void Saver::amend(const RunState& state) {
  if (stage_ == Stage::writing) {
    manifest_.state = state;
    return;
  }
  finish();
  world_.on_first_rank([&] {
    sync_to_disk(fs::path(deck_.output) / "metrics.jsonl");
    Manifest manifest = Checkpoint(checkpointer_.path_of(state.step)).manifest();
    manifest.state = state;
    manifest.save(checkpointer_.path_of(state.step));
  });
}

// The disk may be full, or may hang.
void Saver::together_or_discard(const std::function<void()>& work) {
  try {
    world_.together(work);
  } catch (const SharedError&) {
    if (world_.rank() == 0) {
      BackgroundTask("", [aside = aside_of(folder_)] { discard(aside); }).is_over(2);
    }
    throw;
  }
}

}  // namespace lockstep
