#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/mesh.h"
#include "files/json.h"
#include "tasks/tally.h"

// The lines of metrics.jsonl, and the same numbers for TensorBoard.
namespace lockstep {

using Scalars = std::vector<std::pair<std::string, double>>;
// What the data lost on its way from raw files: see Discards::counts.
using Counts = std::vector<std::pair<std::string, int64_t>>;

double round_to_microseconds(double seconds);

// Where a step's tokens went, in a model with experts.
struct Routing {
  std::vector<std::vector<int64_t>> loads;  // by layer and expert; a dense layer's is empty
  std::optional<double> balancing_loss;

  // The fullest expert's load over the mean of its layer's.
  double imbalance() const;
};

struct StepRecord {
  int64_t step = 0;
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  double loss_scale = 1;
  bool skipped = false;
  int64_t tokens = 0;
  int64_t targets = 0;
  double seconds = 0;
  double flops = 0;  // of the model, over all ranks
  Counts discards;   // in the first step only
  Routing routing;

  std::string json(const OrderedJson& more_fields = OrderedJson::object()) const;
  Scalars scalars() const;
};

struct EvalRecord {
  int64_t step = 0;
  double loss = 0;
  int64_t examples = 0;
  int64_t targets = 0;
  Scalars metrics;  // the task's
  Counts discards;
  Scalars sources;  // the loss on each, if there are several
  std::vector<ScoreTable> tables;

  std::string json(const OrderedJson& more_fields = OrderedJson::object()) const;
  Scalars scalars() const;
  std::string for_people() const;
  OrderedJson tables_json() const;  // {"tables": [...]}, or an empty object
  // The loss or a metric, negated if higher is better.
  double badness(const std::string& metric) const;
};

OrderedJson mesh_json(const Mesh& mesh);

}  // namespace lockstep
