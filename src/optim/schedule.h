#pragma once

#include "deck/deck.h"

namespace lockstep {

// The run's length, for data of this many examples.
int64_t steps_in_run(const Deck& deck, int64_t examples);

// The learning rate after `updates` updates, in a run of `steps` steps. The curves are those of
// transformers, so a warm-up starts from 0. Noam's alone depends on the model's width.
double learning_rate(const Deck& deck, int64_t updates, int64_t steps, int64_t model_width);

}  // namespace lockstep
