#include "train/audit.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <bit>
#include <set>

#include "comm/naming.h"
#include "core/digest.h"
#include "core/log.h"
#include "runtime/staging.h"

namespace lockstep {
namespace {

// All that decides the order of a kernel's sums. oneDNN cuts its blocks to fit the caches.
std::string kind_of_rank(Replica& replica) {
  const DeviceInfo device = replica.executor().device().info();
  std::set<std::string_view> switches;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view setting = *entry;
    if (setting.starts_with("LOCKSTEP_CUDA_") || setting.starts_with("LOCKSTEP_ONEDNN="))
      switches.insert(setting);
  }
  const std::string kernels = fmt::format("{} {}", device.model, fmt::join(switches, " "));
  if (device.kind == DeviceKind::cuda) return kernels + device.toolkit;
  return fmt::format("{} {} {} {} {}", kernels, replica.threads(), sysconf(_SC_LEVEL1_DCACHE_SIZE),
                     sysconf(_SC_LEVEL2_CACHE_SIZE), sysconf(_SC_LEVEL3_CACHE_SIZE));
}

// By step of the program: the units whose gradients are whole after it, and still this rank's own.
std::multimap<int, const Unit*> units_by_last_writer(const Plan& plan) {
  std::map<int, int> last_writer;
  for (int step = 0; step < std::ssize(plan.train.steps); ++step) {
    const Node& node = plan.train.steps[step];
    if (node.meets_replicas()) continue;
    for (const Value value : node.updates) last_writer[plan.graph.owner(value).id] = step;
  }
  std::multimap<int, const Unit*> units;
  for (const Unit& unit : plan.units) {
    if (unit.trains()) units.emplace(last_writer.at(unit.grads.id), &unit);
  }
  return units;
}

std::string fingerprint(Replica& replica, const Feed& feed, float loss_scale) {
  const std::multimap<int, const Unit*> units = units_by_last_writer(replica.plan());
  Digest digest;
  const auto look = [&](const Executor::Run& run, int step) {
    for (auto [at, end] = units.equal_range(step); at != end; ++at) {
      download_parts(run.device(), run.locate(at->second->grads),
                     [&](auto part) { digest.add_bytes(part.data(), part.size_bytes()); });
    }
  };
  // The next step's first micro-batch overwrites what this one sums.
  const StepInfo step_info{.last_micro_batch = false,
                           .micro_batches = replica.world().size(),
                           .loss_scale = loss_scale,
                           .targets = std::max<int64_t>(feed.sizes[extents::targets], 1)};
  replica.executor().run(replica.plan().train, feed, step_info, look);
  return digest.add(std::bit_cast<uint64_t>(replica.executor().take_totals().at(loss_total))).hex();
}

}  // namespace

AuditFinding audit(Replica& replica, const Feed& feed, float loss_scale) {
  World& world = replica.world();
  const std::vector<Fields> all =
      world.all_gather_fields({kind_of_rank(replica), fingerprint(replica, feed, loss_scale),
                               world.host(), replica.executor().device().info().name});
  // A rank's results depend on all that share its micro-batch or its experts, so they are judged
  // together.
  const Mesh& mesh = replica.mesh();
  std::vector<std::vector<int>> sharers(mesh.data / mesh.experts);
  Fields kinds(sharers.size()), fingerprints(sharers.size());
  for (int rank = 0; rank < world.size(); ++rank) {
    const int copy = mesh.on(rank).data_rank() / mesh.experts;
    sharers[copy].push_back(rank);
    kinds[copy] += all[rank][0];
    fingerprints[copy] += all[rank][1];
  }
  for (const RanksWithValue& like : ranks_by_value(kinds)) {
    if (like.ranks.size() == 1) {
      log::warn_once(
          "audits leave out a rank whose processor, kernels or thread count no other rank has");
    }
    Fields results;
    for (const int copy : like.ranks) results.push_back(fingerprints[copy]);
    const std::vector<RanksWithValue> by_result = ranks_by_value(results);
    if (by_result.size() == 1) continue;

    const bool has_majority = by_result[0].ranks.size() > by_result[1].ranks.size();
    AuditFinding finding;
    for (size_t i = 0; i < results.size(); ++i) {
      if (has_majority && results[i] == by_result[0].value) continue;
      for (const int rank : sharers[like.ranks[i]]) {
        finding.ranks.push_back(rank);
        if (finding.ranks.size() > 8) continue;
        finding.message +=
            (finding.message.empty() ? "" : " and ") + name_rank(rank, all[rank][2], all[rank][3]);
      }
    }
    std::ranges::sort(finding.ranks);
    finding.message +=
        has_majority ? " computed another result than the other ranks for the same micro-batch"
                     : " computed different results for the same micro-batch, and no majority says "
                       "which is right";
    return finding;
  }
  return {};
}

}  // namespace lockstep
