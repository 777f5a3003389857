#pragma once

#include <optional>
#include <span>

#include "runtime/replica.h"

namespace lockstep {

// One rank's mean step, broken down in several ways.
struct ProfileSummary {
  struct Row {
    std::string name;
    std::string shape;  // of the largest product
    double seconds = 0;
    double host_seconds = 0;
    double calls = 0;
    double launches = 0;
    double bytes = 0;
    double flops = 0;
    double largest_flops = 0;
  };
  using Table = std::vector<Row>;

  // Collective.
  ProfileSummary(std::span<const TimedStep> steps, Replica& replica);

  DeviceInfo device;
  std::optional<double> peak;
  int64_t first_step = 0;
  int64_t last_step = 0;
  Row step;
  double model_flops = 0;
  double uploaded_bytes = 0;
  double downloaded_bytes = 0;
  double host_waits = 0;
  Table phases;  // always the same rows, which add up to the step
  Table kernels;
  Table nodes;                                      // with the blocks' numbers left out
  Table calls;                                      // each node's kernels, by phase
  std::vector<std::vector<double>> phases_by_rank;  // seconds
};

std::string as_text(const ProfileSummary& summary);
std::string as_json(const ProfileSummary& summary);

// The row of `phases` that a span counts under.
std::string_view phase_of(const Span& span);

}  // namespace lockstep
