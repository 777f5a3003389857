#include "plan/advice.h"

#include "core/log.h"
#include "plan/search.h"

namespace lockstep {
namespace {

constexpr int most_ranks_to_advise = 1024;

// Of any mesh of so many ranks, with every saving. Empty if none is found.
std::string keys_that_fit(const PlanRequest& request, int ranks, int64_t supply) {
  const Pinned leanest{request.largest_example(), 3, true};
  const Plan plan = choose_plan(request.on({.data = ranks}), leanest, supply);
  return plan.memory.peak() <= supply ? plan.mesh().keys() + " " + describe(plan.strategy) : "";
}

}  // namespace

std::string ways_to_fit(const PlanRequest& request, const Pinned& pinned, int64_t supply,
                        bool ranks_share_supply) {
  // In reproducible mode `auto` does not shrink the micro-batches, but the user can.
  Pinned free;
  if (request.reproducible) free.micro_tokens = request.largest_example();
  if (can_fit(request, free, supply)) {
    return "it fits with " + describe(choose_strategy(request, free, supply).strategy);
  }

  if (pinned.tensor || pinned.context || pinned.pipeline || pinned.experts) {
    if (const std::string keys = keys_that_fit(request, request.mesh.ranks(), supply);
        !keys.empty()) {
      return "it fits with " + keys;
    }
  }

  std::string ways;
  const char* each = ranks_share_supply ? " with as much memory each" : "";
  const int experts = request.mesh.experts, model_ranks = request.mesh.model_ranks() * experts;
  const auto ranks = first_that(request.mesh.data / experts + 1, most_ranks_to_advise / model_ranks,
                                [&](int64_t count) {
                                  PlanRequest wider = request;
                                  wider.mesh.data = static_cast<int>(count) * experts;
                                  return can_fit(wider, free, supply);
                                });
  if (ranks) ways = fmt::format("on {} ranks{}", *ranks * model_ranks, each);
  for (int count = 2 * request.mesh.ranks(); ways.empty() && count <= most_ranks_to_advise;
       count *= 2) {
    if (const std::string keys = keys_that_fit(request, count, supply); !keys.empty()) {
      ways = fmt::format("on {} ranks{} with {}", count, each, keys);
    }
  }
  const auto cut = first_that(1, request.max_length - 2, [&](int64_t tokens) {
    PlanRequest shorter = request;
    shorter.max_length -= tokens;
    return can_fit(shorter, free, supply);
  });
  if (cut) {
    ways += fmt::format("{}with data.max_length={}", ways.empty() ? "" : ", or ",
                        request.max_length - *cut);
  }
  if (request.mode == Mode::training && !request.lora) {
    PlanRequest adapted = request;
    adapted.lora.rank = 8;
    if (can_fit(adapted, free, supply)) {
      ways += fmt::format("{}as a fine-tune with lora.rank=8", ways.empty() ? "" : ", or ");
    }
  }
  if (ways.empty()) return "neither more ranks nor shorter rows alone would make it fit";
  const bool is_pinned =
      request.reproducible || pinned.micro_tokens || pinned.zero || pinned.recompute;
  return fmt::format("it fits {}{}", ways, is_pinned ? ", using every saving" : "");
}

std::string lossy_saving(const Plan& plan) {
  PlanRequest request = plan.request;
  const bool is_open = request.lora ? !request.lora.quantizes
                                    : request.moments == DType::f32 && !request.muon_momentum;
  if (request.mode != Mode::training || !is_open) return "";
  request.lora.quantizes = static_cast<bool>(request.lora);
  if (!request.lora) request.moments = DType::bf16;
  const auto bytes_of = [](const Plan& one) {
    return one.memory.allocated() + (one.request.device == DeviceKind::cpu ? 0 : one.memory.host);
  };
  try {
    const int64_t spared = bytes_of(plan) - bytes_of({request, plan.strategy});
    if (spared <= 0) return "";
    return fmt::format("{} would spare each rank {}, but it changes the results",
                       request.lora ? "lora.quantize=nf4" : "optimizer.state=bf16",
                       log::human_bytes(spared));
  } catch (const InputError&) {
    return "";  // the matrices are not whole blocks
  }
}

}  // namespace lockstep
