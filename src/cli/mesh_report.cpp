#include "cli/mesh_report.h"

#include <fmt/ranges.h>

#include "core/log.h"
#include "scale/figures.h"
#include "train/records.h"

namespace lockstep::cli {
namespace {

constexpr size_t most_meshes_shown = 5;

std::string mesh_row(const Candidate& one, bool is_chosen) {
  const Mesh& mesh = one.mesh;
  const std::string row =
      fmt::format("\n{} {:>6}{:>9}{:>10}{:>6}{:>11}", is_chosen ? '*' : ' ', mesh.tensor,
                  mesh.context, mesh.pipeline, mesh.data, log::human_bytes(one.peak));
  if (!one.fits) return row + "  it does not fit";
  const double seconds = one.time.seconds();
  return row +
         fmt::format("{:>9}{:>8.0f}%{:>5.0f}%  {}", scale::figure(seconds),
                     100 * one.time.exposed / seconds, 100 * one.time.idle / seconds,
                     (mesh.experts > 1 ? fmt::format("parallel.experts={} ", mesh.experts) : "") +
                         describe(one.strategy));
}

}  // namespace

MeshReport::MeshReport(const Plan& chosen, std::span<const Candidate> ranking,
                       const OrderProof& proof) {
  const Mesh& mesh = chosen.mesh();
  if (mesh.pipeline > 1) {
    json["stage_blocks"] = chosen.stages.blocks();
    text += fmt::format("\nThe stages have {} blocks; the last also has the head.",
                        fmt::join(chosen.stages.blocks(), ", "));
  }
  if (mesh.splits_model()) {
    text += fmt::format(
        "\nAll ranks' collectives and messages match and fit one order ({} were played).",
        scale::figure(static_cast<double>(proof.calls)));
  }
  if (ranking.size() < 2) return;

  text += fmt::format(
      "\n\nThe best meshes, by estimate and not by measurement; a simpler one wins a close race."
      "\nWaiting is communication that no kernel hides. A pipeline is idle as it fills and drains."
      "\n{:>8}{:>9}{:>10}{:>6}{:>11}{:>9}{:>9}{:>6}",
      "tensor", "context", "pipeline", "data", "peak", "step s", "waiting", "idle");
  for (size_t i = 0; i < ranking.size(); ++i) {
    const Candidate& one = ranking[i];
    const bool is_chosen = one.mesh.keys() == mesh.keys();
    if (i >= most_meshes_shown && !is_chosen) continue;
    text += mesh_row(one, is_chosen);
    OrderedJson& row = json["meshes"].emplace_back(mesh_json(one.mesh));
    row.update({{"peak_bytes", one.peak}, {"fits", one.fits}});
    if (!one.fits) continue;
    row.update({{"seconds", one.time.seconds()},
                {"exposed_seconds", one.time.exposed},
                {"idle_seconds", one.time.idle}});
  }
}

}  // namespace lockstep::cli
