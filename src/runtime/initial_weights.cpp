#include "runtime/initial_weights.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "checkpoint/export.h"
#include "comm/agreement.h"
#include "core/digest.h"
#include "core/log.h"
#include "core/normal.h"
#include "core/random.h"
#include "runtime/stored_weights.h"

namespace lockstep {
namespace {

// Vaswani et al., 2017, with each sine beside its cosine.
void fill_sinusoids(int64_t width, int64_t first, std::span<float> to) {
  for (int64_t i = 0; i < std::ssize(to); ++i) {
    const int64_t position = (first + i) / width, column = (first + i) % width;
    const double share = static_cast<double>(column - column % 2) / static_cast<double>(width);
    const double angle = static_cast<double>(position) / std::pow(10000.0, share);
    to[i] = static_cast<float>(column % 2 == 0 ? std::sin(angle) : std::cos(angle));
  }
}

Source random_weights(uint64_t seed, int threads) {
  return [=](const Parameter& parameter, int64_t first, std::span<float> to) {
    if (parameter.init.is_sinusoidal) return fill_sinusoids(parameter.shape.back(), first, to);
    const uint64_t key = random_key(seed, Purpose::weights, {Digest().add(parameter.name).value()});
    constexpr int64_t piece = 4096;
#pragma omp parallel for num_threads(threads)
    for (int64_t done = 0; done < std::ssize(to); done += piece) {
      fill_normal(key, first + done, parameter.init.mean, parameter.init.deviation,
                  to.subspan(done, std::min(piece, std::ssize(to) - done)));
    }
  };
}

void say_that_it_is_new(const ModelSource& model) {
  log::info("{}starting a new model from random weights",
            model.folder.empty() ? "" : model.folder.string() + " has a config but no weights; ");
}

void refuse_checkpoint(const ModelSource& model) {
  if (!is_checkpoint(model.weights)) return;
  throw InputError(
      "model.from: {} is a checkpoint; go on from it with train.branch_from, or start from what "
      "`lockstep export` makes of it",
      model.base);
}

// The same numbers as in its export.
Source checkpoint_weights(Replica& replica, const fs::path& folder) {
  World& world = replica.world();
  std::shared_ptr<Checkpoint> checkpoint;
  world.together([&] {
    checkpoint = std::make_shared<Checkpoint>(folder);
    checkpoint->verify(world.rank(), world.size());
    for (const Parameter& parameter : replica.plan().graph.parameters()) {
      const Manifest::Entry* entry = checkpoint->manifest().find(parameter.name);
      if (entry != nullptr && entry->shape == parameter.shape) continue;
      throw InputError("{}: it has no {} that fits this deck's task and model", folder.string(),
                       parameter.name);
    }
  });
  return [checkpoint, current = std::pair<std::string, Elements>()](
             const Parameter& parameter, int64_t first, std::span<float> to) mutable {
    if (current.first != parameter.name) {
      current = {parameter.name,
                 merged_weights(*checkpoint, *checkpoint->manifest().find(parameter.name))};
    }
    current.second(first, to);
  };
}

}  // namespace

Source initial_weights(Replica& replica, const ModelSource& model, uint64_t seed) {
  const Plan& plan = replica.plan();
  const bool trains = plan.request.mode == Mode::training;
  Source random = random_weights(seed, replica.threads());
  if (model.weights.empty()) {
    say_that_it_is_new(model);
    return random;
  }
  if (!trains && is_checkpoint(model.weights)) return checkpoint_weights(replica, model.weights);
  std::shared_ptr<StoredWeights> stored;
  replica.world().together([&] {
    refuse_checkpoint(model);
    stored = std::make_shared<StoredWeights>(model);
    stored->match(plan);
  });
  if (model.adapter) {
    log::info("{} the adapter in {}, on {}", plan.request.lora ? "going on with" : "merging",
              model.adapter_folder.string(), model.base);
  }
  if (stored->rounds_any()) log::info("rounding the base model to NF4, as QLoRA trains on it");
  if (model.stored_vocabulary > 0) {
    log::info("the vocabulary grows from {} to {} tokens; the new ones start as the others' mean",
              model.stored_vocabulary, model.model->sizes().vocabulary);
    if (!trains) {
      log::warn("the deck adds tokens that this model never learnt{}",
                model.task->added_tokens_advice());
    }
  }
  // Under ZeRO each rank reads only its slice, so unequal files would blend unnoticed.
  require_agreement(replica.world(), {{"the digest of the weights", stored->sample_digest()}});
  return [stored, random](const Parameter& parameter, int64_t first, std::span<float> to) {
    stored->read(parameter, first, to, std::bind_front(random, std::cref(parameter)));
  };
}

void check_initial_weights(const Plan& plan, const ModelSource& model) {
  if (model.weights.empty()) {
    if (!model.folder.empty()) say_that_it_is_new(model);
  } else if (is_folder(model.base) || is_file(model.base)) {
    refuse_checkpoint(model);
    StoredWeights(model).match(plan);
  }
}

void require_trained_model(const Deck& deck, const ModelSource& model, std::string_view command) {
  if (!model.weights.empty()) return;
  throw InputError(
      "{0}: {1}{2} needs a trained model; `lockstep {2} {3}` takes that of the deck's run",
      deck.where("model.from"),
      model.folder.empty() ? "" : model.folder.string() + " has no weights, and ", command,
      deck.output);
}

}  // namespace lockstep
