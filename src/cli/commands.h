#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/world.h"
#include "deck/deck.h"

namespace lockstep::cli {

// These run on every rank of a job.
ExitCode train(World& world, const Deck& deck);
ExitCode prepare(World& world, const Deck& deck);
// `argument` is the deck's file, or the folder that it was found by.
ExitCode eval(World& world, const Deck& deck, const std::string& argument);

struct PredictOptions {
  std::optional<std::string> prompt;
  std::string input;
};
ExitCode predict(World& world, const Deck& deck, const std::string& argument,
                 const PredictOptions& options);

struct DoctorOptions {
  std::string device = "auto";
  int threads = 0;     // 0 for auto
  std::string folder;  // an output folder to check, if any
  double timeout = 120;
};
// Runs a job's start-up checks alone, measures the connections, and advises.
ExitCode doctor(World& world, const DoctorOptions& options);

struct ScaleOptions {
  std::vector<int> ranks;  // empty for all that there is room for
  std::string only;        // weak, strong, or empty for both
  int repeats = 1;
  int steps = 10;
  std::string launcher;
  std::string axis = "data";  // of the mesh, that gets all of a point's ranks
  bool is_point = false;      // this process is a rank of one of the sweep's jobs
};
ExitCode measure_point(World& world, const Deck& deck, const ScaleOptions& options);

// These need one process, and no MPI.
// `overrides` are those that the deck was loaded with.
ExitCode sweep(const Deck& deck, const std::vector<std::string>& overrides,
               const ScaleOptions& options);
struct EstimateOptions {
  bool wanted = false;
  std::optional<double> tflops;
  std::optional<double> memory_bandwidth;  // GB/s
  std::optional<double> bandwidth;         // GB/s
  std::optional<double> latency;           // microseconds
  std::optional<double> tokens;            // of the whole run
};
struct PlanOptions {
  int ranks = 0;    // 0 for as many as `train` would start
  std::string gpu;  // a card to plan for, in place of this machine
  bool json = false;
  bool steps = false;
  int node_size = 8;
  std::optional<double> node_bandwidth;  // GB/s
  EstimateOptions estimate;
};
void plan(const Deck& deck, const PlanOptions& options);
void export_checkpoint(const std::string& checkpoint, const std::string& out,
                       const std::vector<std::string>& overrides);
// It waits for its input, so it could not run under a job's watchdog.
void tokenize(const std::string& model);
// `file` is empty for TASK.yaml, or "-" for standard output.
void init(const std::string& task, std::string file);
void write_report(const std::vector<std::string>& folders);
struct InspectOptions {
  std::string path;
  std::string tokenizer;
  int64_t examples = 3;
};
void inspect(const InspectOptions& options);

// Lines of results, on standard output, with no control characters but tabs. A failure to write
// them is an error.
void print(const std::string& lines);
// For text that is data to a pipe, or has colours of our own.
void print_verbatim(const std::string& lines);

}  // namespace lockstep::cli
