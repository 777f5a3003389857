#include <fmt/ranges.h>

#include "cli/commands.h"
#include "cli/estimate.h"
#include "cli/mesh_report.h"
#include "core/log.h"
#include "data/records/sources.h"
#include "files/json.h"
#include "files/quantities.h"
#include "files/utf8.h"
#include "job/threads.h"
#include "plan/advice.h"
#include "runtime/initial_weights.h"
#include "runtime/planning.h"
#include "tasks/deck_checks.h"
#include "train/evaluation.h"
#include "train/records.h"
#include "train/resume.h"

namespace lockstep::cli {
namespace {

struct AssumedHardware {
  Hardware hardware;
  const KnownGpu* gpu;  // whose speeds an estimate assumes
  std::string supply_source;
};

const KnownGpu& named_gpu(const Deck& deck, const std::string& name) {
  if (deck.device == "cpu") {
    throw InputError("{}: it is cpu, but --gpu names a card; add device=cuda",
                     deck.where("device"));
  }
  std::vector<std::string_view> names;
  for (const KnownGpu& gpu : known_gpus()) {
    if (gpu.model == name || gpu.name == lower_case(name)) return gpu;
    names.push_back(gpu.name);
  }
  throw InputError(
      "command line: --gpu: {} is none of {}; for another card, give memory.limit, --tflops and "
      "--memory-bandwidth",
      excerpt(name), fmt::join(names, ", "));
}

// This machine stands in for whatever the deck and the command leave open.
AssumedHardware assume_hardware(const Deck& deck, const PlanOptions& options) {
  const bool is_named = !options.gpu.empty();
  const KnownGpu& card = is_named ? named_gpu(deck, options.gpu) : usual_gpu();
  const auto [gpus, why_none, is_broken] =
      deck.device == "cpu" || is_named ? VisibleGpus{} : visible_gpus();
  const bool on_gpu = is_named || deck.device == "cuda" || gpus > 0 || is_broken;
  const int ranks = options.ranks > 0 ? options.ranks : std::max(gpus, 1);
  const auto threads = static_cast<int>(deck.parallel.threads.value_or(share_of_cores(ranks)));
  AssumedHardware result{
      {on_gpu ? DeviceKind::cuda : DeviceKind::cpu, card.fastest_precision, threads, ranks, 0,
       card.free_bytes()},
      &card,
      fmt::format("free on one {}{}", card.model, is_named ? "" : "; --gpu names another card")};

  if (!on_gpu || gpus > 0) {
    const auto device = on_gpu ? open_gpu(0) : open_cpu(threads);
    result.hardware.fastest_precision = device->info().fastest_precision;
    result.hardware.supply = device->free_bytes() / (on_gpu ? 1 : ranks);
    result.supply_source = on_gpu ? "free on GPU 0" : "a rank's share of this machine";
    if (const KnownGpu* known = find_gpu(device->info().model)) result.gpu = known;
  }
  Links& links = result.hardware.links;
  links.node_size = options.node_size;
  if (on_gpu) links.within_node = result.gpu->node_bandwidth();
  // Without a figure of its own, a node has the one link that was given.
  if (const auto given = options.estimate.bandwidth)
    links.within_node = links.between_nodes = 1e9 * *given;
  if (options.node_bandwidth) links.within_node = 1e9 * *options.node_bandwidth;
  // A limit stands for an unknown card's memory, but cannot enlarge a named one's.
  if (deck.memory.limit && !(is_named && *deck.memory.limit > card.free_bytes())) {
    result.hardware.supply = *deck.memory.limit;
    result.supply_source = "memory.limit";
  }
  return result;
}

std::vector<std::pair<const char*, int64_t>> accounts(const MemoryUse& memory) {
  return {{"weights", memory.weights},
          {"gradients", memory.gradients},
          {"optimizer", memory.optimizer},
          {"activations", memory.activations},
          {"communication", memory.communication},
          {"workspace", memory.workspace},
          {"reserve", memory.reserve},
          {"saving", memory.saving},
          {"peak", memory.peak()}};
}

// The copy for background saves, where it is not in the peak. A deck's epochs may have any length.
int64_t unplanned_saving(const Deck& deck, const Plan& plan) {
  const bool may_save = saves_midway(deck, deck.train.steps.value_or(INT64_MAX));
  return may_save && plan.memory.saving == 0 ? plan.saved_bytes() : 0;
}

std::string as_json(const Deck& deck, const Plan& plan, int64_t supply, const MeshReport& meshes,
                    const std::optional<RunEstimate>& estimate) {
  nlohmann::ordered_json all{{"device", name_of(plan.request.device)},
                             {"precision", name_of(plan.request.dtype)},
                             {"ranks", plan.mesh().ranks()},
                             {"mesh", mesh_json(plan.mesh())},
                             {"parameters", plan.parameter_count()},
                             {"micro_tokens", plan.strategy.micro_tokens},
                             {"zero", plan.strategy.zero},
                             {"recompute", plan.strategy.recompute ? "block" : "none"},
                             {"offload", name_of(plan.request.offload)}};
  for (const auto& [name, bytes] : accounts(plan.memory)) all[name + std::string("_bytes")] = bytes;
  all.update(meshes.json);
  if (estimate) all["estimate"] = estimate->json;
  all["logits_bytes"] = plan.memory.logits;
  all["host_bytes"] = plan.memory.host;
  all["host_saving_bytes"] = plan.memory.saving + unplanned_saving(deck, plan);
  all["supply_bytes"] = supply;
  all["fits"] = plan.memory.peak() <= supply;
  return all.dump();
}

std::string as_table(const Deck& deck, const Plan& plan, const AssumedHardware& assumed) {
  const auto row = [](const char* name, int64_t bytes) {
    return fmt::format("\n  {:<14}{:>11}", name, log::human_bytes(bytes));
  };
  std::string text = fmt::format(
      "{} parameters in {} on {} x {}, with {}\nOn each rank{}:", plan.parameter_count(),
      name_of(plan.request.dtype), plan.mesh().ranks(), name_of(plan.request.device),
      describe(plan),
      plan.mesh().pipeline > 1 ? fmt::format(" of stage {}, the fullest", plan.mesh().stage())
                               : "");
  for (const auto& [name, bytes] : accounts(plan.memory)) {
    if (name == std::string_view("saving") && bytes == 0) continue;
    text += row(name, bytes);
    if (name == std::string_view("activations")) {
      text += fmt::format("  (logits: {})", log::human_bytes(plan.memory.logits));
    }
  }
  const int64_t supply = assumed.hardware.supply;
  text += row("supply", supply) + fmt::format("  ({})", assumed.supply_source);
  if (plan.memory.host > 0) text += row("offloaded", plan.memory.host) + "  (in the host's memory)";
  if (const int64_t bytes = unplanned_saving(deck, plan); bytes > 0) {
    text += row("host memory", bytes) +
            "  (more, to save in the background; else saves are waited for)";
  }
  const bool fits = plan.memory.peak() <= supply;
  const std::string saving = fits && plan.memory.host == 0 ? "" : lossy_saving(plan);
  if (!saving.empty()) text += "\n" + saving + ".";
  return text + (fits ? "\nIt fits." : "\nIt does not fit.");
}

// A plan is often made away from the data, or before it is named.
bool is_here(const CorpusRequest& request) {
  if (request.sources.empty()) return false;
  try {
    match_sources(request.sources, request.where);
    return true;
  } catch (const InputError& error) {
    log::warn("{}; the plan does not need it, but `train` will", error.what());
    return false;
  }
}

// What `train` would refuse before it has read any data.
void check_data(const Deck& deck, const ModelSource& model, const std::string& split) {
  if (deck.data.synthetic) return;
  const CorpusRequest request = model.corpus(deck, split, 1);
  const bool is_raw = is_here(request) && !is_shard(list_files(request.sources, request.where)[0]);
  if (is_raw) model.tokenizer();
  if (!is_raw && (deck.data.format.empty() || !request.tokenizer)) return;
  check_choices(request.formats());
}

}  // namespace

void plan(const Deck& given, const PlanOptions& options) {
  Deck deck = with_edition(given);
  check_deck(deck, DeckUse::planning);
  const ModelSource model = ModelSource::find(deck, ModelParts::config);
  check_best_metric(deck, *model.task);
  check_data(deck, model, "train");
  check_data(deck, model, "valid");
  const AssumedHardware assumed = assume_hardware(deck, options);
  const int64_t supply = assumed.hardware.supply;
  std::vector<Candidate> ranking;
  Plan chosen = plan_for(deck, model, Mode::training, assumed.hardware, &ranking);
  const OrderProof proof = prove_order(chosen);
  if (proof.fullest_stage > 0) chosen = chosen.at_stage(proof.fullest_stage);
  const MeshReport meshes(chosen, ranking, proof);
  check_initial_weights(chosen, model);

  std::optional<RunEstimate> estimate;
  if (options.estimate.wanted) {
    estimate = estimate_run(deck, model, chosen, assumed.hardware, *assumed.gpu, options.estimate);
  }

  if (options.steps) print(chosen.listing());
  print(options.json ? as_json(deck, chosen, supply, meshes, estimate)
                     : as_table(deck, chosen, assumed) + meshes.text);
  if (estimate && !options.json) print("\n" + estimate->text);
  warn_of_idle_ranks(chosen, deck.batch.size);
  if (chosen.memory.peak() > supply) log::line(explain_shortfall(deck, chosen, supply));
}

}  // namespace lockstep::cli
