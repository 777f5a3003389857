#include "runtime/replica.h"

#include <fmt/ranges.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>

#include "comm/agreement.h"
#include "core/log.h"
#include "core/progress.h"
#include "job/providers.h"
#include "kernels/cpu/runtime/memory.h"
#include "plan/advice.h"
#include "plan/gpus.h"
#include "runtime/planning.h"
#include "runtime/staging.h"

namespace lockstep {
namespace {

std::vector<double> gather_numbers(World& world, int64_t own) {
  std::vector<double> numbers(world.size());
  numbers[world.rank()] = static_cast<double>(own);
  world.sum(numbers);
  return numbers;
}

// The poorest rank decides, so that all make the same plan.
int64_t agree_on_supply(World& world, const Deck& deck, const Placement& placement) {
  int64_t supply = placement.device->free_bytes() / placement.ranks_sharing_memory;
  supply = std::min(supply, deck.memory.limit.value_or(supply));
  return std::llround(std::ranges::min(gather_numbers(world, supply)));
}

void advise_on_reproducing(const Deck& deck, const Plan& plan) {
  const PlanRequest& request = plan.request;
  if (request.device == DeviceKind::cpu && !deck.parallel.threads) {
    log::warn("the same bits need the same threads on each rank: set parallel.threads={}",
              request.threads);
  }
}

Links agree_on_links(World& world, const DeviceInfo& device) {
  Links links{static_cast<int>(std::ranges::min(gather_numbers(world, world.local_size())))};
  if (device.kind == DeviceKind::cpu) return links;
  const KnownGpu* known = find_gpu(device.model);
  const double own = known != nullptr ? known->node_bandwidth() : pcie_bandwidth;
  links.within_node = std::ranges::min(gather_numbers(world, std::llround(own)));
  return links;
}

Plan agree_on_plan(World& world, const Deck& deck, const ModelSource& source, Mode mode,
                   std::span<const int64_t> prompt_lengths, const Placement& placement,
                   int64_t supply) {
  progress::at("planning memory");
  const DeviceInfo device = placement.device->info();
  const double most_threads = std::ranges::max(gather_numbers(world, placement.threads));
  const Hardware hardware{.device = device.kind,
                          .fastest_precision = device.fastest_precision,
                          .threads = static_cast<int>(most_threads),
                          .ranks = world.size(),
                          .rank = world.rank(),
                          .supply = supply,
                          .links = agree_on_links(world, device)};
  std::optional<Plan> made;
  world.together([&] {
    made = mode == Mode::generating ? plan_for_prompts(deck, source, prompt_lengths, hardware)
                                    : plan_for(deck, source, mode, hardware);
  });
  Plan plan = std::move(made).value();
  require_agreement(world,
                    {{"precision", std::string(name_of(plan.request.dtype))},
                     {"the memory plan", describe(plan)},
                     {"the stages' blocks", fmt::to_string(fmt::join(plan.stages.blocks(), " "))}});
  world.together([&] {
    const bool leads_a_stage = world.rank() % plan.mesh().stage_ranks() == 0;
    if (!leads_a_stage || plan.memory.peak() <= hardware.supply) return;
    throw InputError("{}", explain_shortfall(deck, plan, hardware.supply));
  });

  world.together([&] {
    const int64_t share = cpu::available_memory() / world.local_size();
    if (device.kind == DeviceKind::cpu || plan.memory.host <= share) return;
    const std::string saving = lossy_saving(plan);
    throw InputError(
        "{}: the run needs {} of the host's memory for each rank, but what is free on {} gives "
        "each {}{}{}",
        deck.where("memory.offload"), log::human_bytes(plan.memory.host), world.host(),
        log::human_bytes(share), saving.empty() ? "" : "; ", saving);
  });

  log::info("{} parameters in {}; {} a rank with {}", plan.parameter_count(),
            name_of(plan.request.dtype), log::human_bytes(plan.memory.peak()), describe(plan));
  if (plan.memory.host > 0)
    log::info("{} a rank wait in the host's memory", log::human_bytes(plan.memory.host));
  if (plan.request.lora) log::info("{} of them train", plan.trained_count());
  if (deck.parallel.reproducible) advise_on_reproducing(deck, plan);
  return plan;
}

// For memory.reuse=false: a read after the last planned one then shows.
void poison_dead_buffers(const Executor::Run& run, int step) {
  static const std::vector<int32_t> ones(staging_values, -1);  // NaN in every floating-point type
  for (const ArenaBuffer& buffer : run.program().buffers) {
    if (buffer.last_step != step) continue;
    in_parts({run.locate(buffer.value).data, DType::i32, 1, buffer.bytes / size_of(DType::i32)},
             [&](const Tensor& part, int64_t) { run.device().upload(ones.data(), part); });
  }
}

}  // namespace

Replica::Replica(World& world, const Deck& deck, const ModelSource& source, Mode mode,
                 std::span<const int64_t> prompt_lengths)
    : world_(world),
      task_(source.task),
      placement_(
          place_rank(world, deck.device, static_cast<int>(deck.parallel.threads.value_or(0)))),
      supply_(agree_on_supply(world, deck, placement_)),
      plan_(agree_on_plan(world, deck, source, mode, prompt_lengths, placement_, supply_)),
      // Beside a GPU, the data and the page cache need their share.
      spare_host_bytes_(plan_.request.device == DeviceKind::cpu
                            ? supply_ - plan_.memory.peak() + plan_.memory.saving
                            : cpu::available_memory() / world.local_size() / 4 * 3 -
                                  plan_.memory.host),
      groups_(*placement_.group, plan_.mesh(), plan_.stages.tied(), [&](const Members& members) {
        progress::at("connecting the ranks");
        return open_group(world, members, *placement_.device);
      }) {}

void Replica::close() {
  groups_.close();
  placement_.group->close();
}

void Replica::allocate() {
  if (plan_.request.device == DeviceKind::cuda) {
    agree_on_providers(world_, *placement_.device, plan_.kernels());
  }
  world_.together([&] {
    free_bytes_at_first_ = placement_.device->free_bytes();
    executor_ = std::make_unique<Executor>(plan_, *placement_.device, groups_,
                                           plan_.request.reuse ? nullptr : poison_dead_buffers);
  });
}

int64_t Replica::used_bytes() const {
  if (plan_.request.device == DeviceKind::cuda) {
    return std::max<int64_t>(free_bytes_at_first_ - placement_.device->free_bytes(), 0);
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace lockstep
