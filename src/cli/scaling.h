#pragma once

#include "cli/commands.h"
#include "files/json.h"
#include "runtime/planning.h"

namespace lockstep::cli {

// `plan --estimate`: a step's time on 1 to 1,024 ranks.
struct ScalingEstimate {
  std::string table;
  nlohmann::ordered_json json;
};
ScalingEstimate estimate_scaling(const Deck& deck, const ModelSource& model,
                                 const Hardware& hardware, const EstimateOptions& options);

}  // namespace lockstep::cli
