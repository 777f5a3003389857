#include "runtime/planning.h"

#include <algorithm>

#include "core/log.h"
#include "core/random.h"
#include "plan/advice.h"
#include "plan/search.h"
#include "runtime/adaptation.h"

namespace lockstep {
namespace {

// On the CPU the host's memory is the device's, so only a level that is asked for is tried.
std::pair<Offload, Offload> offloads_for(const Deck& deck, const PlanRequest& request) {
  const std::string& asked = deck.memory.offload;
  if (const auto* named = std::ranges::find(offload_names, asked); named != offload_names.end()) {
    const auto level = static_cast<Offload>(named - offload_names.begin());
    return {level, level};
  }
  const Offload least = asked == "true" ? Offload::optimizer : Offload::none;
  return {least, request.device == DeviceKind::cuda ? Offload::weights : least};
}

// A deck's mesh is for its training, and need not suit the launch that evaluates or predicts.
Pinned pinned_by(const Deck& deck, const PlanRequest& request) {
  Pinned pinned{.micro_tokens = deck.batch.micro_tokens, .zero = deck.memory.zero};
  if (deck.memory.recompute != "auto") pinned.recompute = deck.memory.recompute == "block";
  const auto& axes = deck.parallel;
  const bool holds =
      request.mode == Mode::training || request.mesh.ranks() % axes.model_ranks() == 0;
  if (holds || deck.is_overridden("parallel.tensor")) pinned.tensor = axes.tensor;
  if (holds || deck.is_overridden("parallel.context")) pinned.context = axes.context;
  if (holds || deck.is_overridden("parallel.pipeline")) pinned.pipeline = axes.pipeline;
  if (holds || deck.is_overridden("parallel.experts")) pinned.experts = axes.experts;
  std::tie(pinned.least_offload, pinned.most_offload) = offloads_for(deck, request);
  // The mesh decides the bits, so the launch may not decide the mesh.
  return request.reproducible ? pinned.with_free_axes_at_one() : pinned;
}

Plan choose_for(const Deck& deck, const PlanRequest& request, const Pinned& pinned, int64_t supply,
                std::vector<Candidate>* ranking = nullptr) {
  try {
    return choose_plan(request, pinned, supply, ranking);
  } catch (const MeshRefusal& refusal) {
    throw InputError("{}: {}", deck.where(refusal.key), refusal.what());
  }
}

PlanRequest request_for(const Deck& deck, const ModelSource& source, Mode mode,
                        const Hardware& hardware) {
  return {.mode = mode,
          .generates = source.task->generates_to_score() && deck.validates(),
          .build = [task = source.task](Graph& graph) { task->build(graph); },
          .reserve = [task = source.task, mode](Sizes& capacity) { task->reserve(capacity, mode); },
          .optimizer = {.clip = static_cast<float>(deck.optimizer.clip.value_or(0)),
                        .beta1 = deck.optimizer.betas.first,
                        .beta2 = deck.optimizer.betas.second,
                        .epsilon = deck.optimizer.eps,
                        .weight_decay = deck.optimizer.weight_decay},
          .moments = float_type_named(deck.optimizer.state).value(),
          .rounding_key = random_key(deck.train.seed, Purpose::rounding),
          .muon_momentum = deck.optimizer.name == "muon"
                               ? std::optional(static_cast<float>(deck.optimizer.momentum))
                               : std::nullopt,
          .lora = mode == Mode::training ? lora_for(deck, source) : Lora{},
          .frozen = {mode == Mode::training ? deck.model.freeze : std::vector<std::string>(),
                     deck.where("model.freeze")},
          .dtype = float_type_named(deck.precision).value_or(hardware.fastest_precision),
          .batch_size = deck.batch.size,
          .max_length = source.max_length,
          .sequences_per_example = source.task->sequences_per_example(),
          .experts = source.model->sizes().experts,
          .device = hardware.device,
          .threads = hardware.threads,
          .mesh = {.data = hardware.ranks, .rank = hardware.rank},
          .links = hardware.links,
          .reproducible = deck.parallel.reproducible,
          .reduce_in =
              deck.parallel.reduce_in == "bf16" && hardware.ranks > 1 ? DType::bf16 : DType::f32,
          .reuse = deck.memory.reuse};
}

}  // namespace

Plan plan_for(const Deck& deck, const ModelSource& source, Mode mode, const Hardware& hardware,
              std::vector<Candidate>* ranking) {
  const PlanRequest request = request_for(deck, source, mode, hardware);
  Plan plan = choose_for(deck, request, pinned_by(deck, request), hardware.supply, ranking);
  // It takes only memory that the fastest strategy leaves.
  if (hardware.device == DeviceKind::cpu && saves_midway(deck, deck.train.steps.value_or(0)) &&
      plan.memory.peak() + plan.saved_bytes() <= hardware.supply) {
    plan.memory.saving = plan.saved_bytes();
  }
  return plan;
}

Deck on_mesh(Deck deck, const Mesh& mesh) {
  deck.parallel.tensor = mesh.tensor;
  deck.parallel.context = mesh.context;
  deck.parallel.pipeline = mesh.pipeline;
  deck.parallel.experts = mesh.experts;
  return deck;
}

Plan plan_for_prompts(const Deck& deck, const ModelSource& source, std::span<const int64_t> lengths,
                      const Hardware& hardware) {
  PlanRequest request = request_for(deck, source, Mode::generating, hardware);
  const int64_t context = source.task->context_length();
  const int64_t count = std::max<int64_t>(std::ssize(lengths), 1);
  int64_t rows = 0;
  request.max_length = lengths.empty() ? context : 1;
  for (const int64_t length : lengths) {
    const int64_t finished = std::min(length + deck.predict.max_tokens, context);
    request.max_length = std::max(request.max_length, finished);
    rows += finished;
  }

  // With this many, reading the weights no longer bounds the speed.
  const int64_t ample = hardware.device == DeviceKind::cpu ? 64 : 256;
  const Pinned pinned = pinned_by(deck, request);
  Pinned simplest = pinned.with_free_axes_at_one();
  simplest.most_offload = simplest.least_offload;
  const int64_t model_ranks = pinned.model_ranks();
  int64_t most = std::min(ceil_div(count * model_ranks, hardware.ranks), std::min(count, ample));
  // cuBLASLt's bits depend on a product's rows, and those would depend on the ranks.
  if (most > 1 && request.reproducible && hardware.device == DeviceKind::cuda) {
    log::warn(
        "prompts run one at a time in reproducible mode; parallel.reproducible=false is faster");
    most = 1;
  }
  const auto with_largest_batch = [&](const Pinned& fixed) {
    for (request.batch_size = most;; request.batch_size /= 2) {
      // Enough for a batch of average prompts, beside the longest.
      request.cache_rows = request.max_length + (request.batch_size - 1) * ceil_div(rows, count);
      Plan plan = choose_for(deck, request, fixed, hardware.supply);
      if (plan.memory.peak() <= hardware.supply || request.batch_size == 1) return plan;
    }
  };
  // Smaller batches cost less than a split model does.
  Plan plan = with_largest_batch(simplest);
  return plan.memory.peak() <= hardware.supply ? std::move(plan) : with_largest_batch(pinned);
}

bool saves_midway(const Deck& deck, int64_t steps) {
  const auto comes_early = [&](int64_t every) { return every > 0 && every < steps; };
  return deck.train.save_interval || comes_early(deck.train.save_every) ||
         comes_early(deck.train.keep_every.value_or(0));
}

void warn_of_idle_ranks(const Plan& plan, int64_t examples) {
  const PlanRequest& request = plan.request;
  const int64_t batch = std::min(request.batch_size, examples);
  // Reproducible mode deals whole micro-batches.
  const int64_t busy =
      request.reproducible ? ceil_div(batch, plan.capacity() / request.largest_example()) : batch;
  const Mesh& mesh = request.mesh;
  if (busy >= mesh.data) return;
  const std::string advice =
      batch >= mesh.data ? "lower batch.micro_tokens"
      : batch < request.batch_size
          ? fmt::format("the data has no more than {} examples, so use fewer ranks", batch)
          : "raise batch.size, which counts the examples of all ranks together, or use fewer ranks";
  log::warn("a step has work for only {} of the {} ranks, and the rest stay idle; {}",
            busy * mesh.model_ranks(), mesh.ranks(), advice);
}

std::string explain_shortfall(const Deck& deck, const Plan& plan, int64_t supply) {
  const bool is_limit = deck.memory.limit == supply;
  const bool shares_host = plan.request.device == DeviceKind::cpu && !is_limit;
  const Pinned pinned = pinned_by(deck, plan.request);
  const std::string advice =
      plan.request.mode != Mode::generating
          ? ways_to_fit(plan.request, pinned, supply, shares_host)
          : fmt::format(
                "the weights take {} in {}, and the rest grows with predict.max_tokens and the "
                "longest prompt",
                log::human_bytes(plan.memory.weights), name_of(plan.request.dtype));
  return fmt::format("{}: the run needs {} on each rank, but {} {}; {}",
                     is_limit ? deck.where("memory.limit") : deck.file,
                     log::human_bytes(plan.memory.peak()),
                     is_limit ? "the limit is" : "the memory that is free gives each",
                     log::human_bytes(supply), advice);
}

}  // namespace lockstep
