#pragma once

#include <map>
#include <string>
#include <vector>

#include "deck/deck.h"
#include "files/files.h"
#include "tasks/tally.h"

namespace lockstep::report {

struct Point {
  double step;
  double value;
};
using Curve = std::vector<Point>;
using Curves = std::map<std::string, Curve>;

// What a run folder says of its run, which may be going on, or have ended at any moment.
struct History {
  static History read(const fs::path& folder);

  struct Launch {
    double step = 0;  // the last one before it
    double total_steps = 0;
    std::string hardware;  // "2 x cpu in bf16"
  };

  std::string name;
  std::string state;  // running, finished or unfinished
  double last_step = 0;
  Curves steps;        // the numbers of the step records by field, and "tokens_per_second"
  Curves evaluations;  // the loss, and the task's metrics
  Curve skipped;       // with their loss scales
  std::vector<Curve> rank_seconds;
  std::vector<Curve> rank_bytes;
  std::vector<Curve> rank_watts;  // these two only on GPUs
  std::vector<Curve> rank_megahertz;
  std::vector<ScoreTable> tables;  // of the last evaluation
  double tables_step = 0;
  std::optional<ScoreTable> expert_loads;  // of the last step that has them
  double loads_step = 0;
  std::vector<Launch> launches;
  std::vector<Setting> settings;
  std::string failures;  // the end of failures.log
};

}  // namespace lockstep::report
