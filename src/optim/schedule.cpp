#include "optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "data/batches/sampler.h"

namespace lockstep {

int64_t steps_in_run(const Deck& deck, int64_t examples) {
  const Sampler sampler{examples, deck.batch.size};
  return deck.train.steps.value_or(deck.train.epochs * sampler.steps_per_epoch());
}

double learning_rate(const Deck& deck, int64_t updates, int64_t steps, int64_t model_width) {
  const auto& schedule = deck.schedule;
  const double lr = deck.optimizer.lr;
  const auto done = static_cast<double>(updates);
  const auto end = static_cast<double>(steps);
  const double warmup = std::max(static_cast<double>(schedule.warmup_steps),
                                 std::ceil(end * schedule.warmup_fraction));

  if (schedule.name.starts_with("noam")) {
    // As in DialoGPT's and its relatives' recipes, whose rates carry over unchanged.
    const double t = done + 1;
    const double shape = t < warmup ? t * std::pow(warmup, -1.5) : 1 / std::sqrt(t);
    const double halvings = schedule.name == "noamwd" ? std::floor((t + 500) / 1000) : 0;
    return lr * 1e4 * shape * std::exp2(-halvings) / std::sqrt(static_cast<double>(model_width));
  }
  if (done < warmup) return lr * done / warmup;
  if (schedule.name == "constant") return lr;

  double decay_from = warmup;
  if (schedule.name == "wsd") {
    decay_from = std::max(warmup, end - std::round(end * schedule.decay_fraction));
  }
  const double decayed =
      std::clamp((done - decay_from) / std::max(end - decay_from, 1.0), 0.0, 1.0);
  const double height =
      schedule.name == "cosine" ? (1 + std::cos(std::numbers::pi * decayed)) / 2 : 1 - decayed;
  return lr * (schedule.min_ratio + (1 - schedule.min_ratio) * height);
}

}  // namespace lockstep
