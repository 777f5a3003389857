#pragma once

#include <nlohmann/json_fwd.hpp>

#include "cli/commands.h"
#include "plan/estimate.h"
#include "runtime/planning.h"

namespace lockstep::cli {

// `plan --estimate`: a step's time on 1 to 1,024 ranks.
class ScalingEstimate {
 public:
  ScalingEstimate(const Deck& deck, const ModelSource& model, const Hardware& hardware,
                  const EstimateOptions& options);

  std::string table() const;
  nlohmann::ordered_json json() const;

 private:
  struct Row {
    int ranks = 0;
    int64_t batch = 0;
    Strategy strategy;
    bool fits = false;
    StepEstimate time;
    double efficiency = 0;
  };
  struct Sweep {
    const char* name;
    const char* meaning;
    std::vector<Row> rows;
  };

  Speeds speeds_;
  std::vector<Sweep> sweeps_;
};

}  // namespace lockstep::cli
