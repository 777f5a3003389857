#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"

namespace lockstep::cli {

struct Arguments {
  std::string command;  // empty if there is nothing left to do, as after --help
  std::string mistake;  // why the command line makes no sense, if it does not

  std::string deck;
  std::vector<std::string> overrides;
  int ranks = 0;
  PredictOptions predict;
  PlanOptions plan;
  DoctorOptions doctor;
  InspectOptions inspect;
  std::vector<std::string> runs;
  std::string from;  // export's checkpoint, tokenize's model, or init's task
  std::string to;
};

Arguments parse_arguments(int argc, char** argv);

}  // namespace lockstep::cli
