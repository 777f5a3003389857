#include "scale/measurement.h"

#include <algorithm>
#include <cmath>
#include "comm/agreement.h"
#include "deck/keys.h"
#include "files/json.h"
#include "scale/figures.h"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Mesh, tensor, context, pipeline, experts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Strategy, micro_tokens, zero, recompute)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Speeds, flops, memory_bandwidth, link_bandwidth, latency)

namespace scale {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Point, ranks, batch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Measurement, point, time, failure, conditions, hardware, caveat,
                                   library, on_gpu, precision, nodes, threads, mesh, strategy,
                                   parameters, data_examples, data_tokens, steps, seconds,
                                   tokens_per_second, flops_per_second, peak_flops, communication,
                                   used_bytes, speeds)

namespace {

// A point has its own batch and mesh, and the device and the threads count as they turned out.
bool bears_on_a_step(std::string_view key) {
  const std::string_view section = section_of(key);
  for (const char* other :
       {"train", "predict", "export", "output", "device", "batch.size", "parallel.threads",
        "parallel.timeout", "parallel.tensor", "parallel.context", "parallel.pipeline"}) {
    if (section == other || key == other) return false;
  }
  return true;
}

bool is_possible(const Measurement& one) {
  if (one.point.ranks < 1 || one.point.ranks > 1 << 20 || one.point.batch < 1) return false;
  const Mesh& mesh = one.mesh;
  const bool has_mesh = std::min({mesh.tensor, mesh.context, mesh.pipeline, mesh.experts}) > 0 &&
                        std::fmod(one.point.ranks, 1.0 * mesh.tensor * mesh.context *
                                                       mesh.pipeline * mesh.experts) == 0;
  return one.failed() ||
         (has_mesh && one.seconds > 0 && one.tokens_per_second > 0 && one.threads > 0 &&
          one.data_examples > 0 && one.strategy.micro_tokens > 0);
}

}  // namespace

std::string Point::name() const {
  return fmt::format("{}, batch {}", counted(ranks, "rank"), batch);
}

Conditions conditions_of(const Deck& deck) {
  Conditions conditions{{"the program", build_identity()}};
  for (const Setting& setting : settings_of(deck)) {
    if (bears_on_a_step(setting.key)) conditions[setting.key] = setting.value;
  }
  return conditions;
}

std::string Measurement::json() const {
  return json_text(failed() ? Json{{"point", point}, {"time", time}, {"failure", failure}}
                            : Json(*this));
}

std::optional<Measurement> Measurement::parse(const std::string& line) {
  try {
    const Json record = parse_json_object(line, "");
    Measurement one{record.at("point"), record.at("time"), record.at("failure")};
    if (!one.failed()) record.get_to(one);
    return is_possible(one) ? std::optional(one) : std::nullopt;
  } catch (const std::exception&) {
    return {};
  }
}

}  // namespace scale
}  // namespace lockstep
