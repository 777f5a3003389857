#pragma once

#include "plan/gpus.h"
#include "plan/plan.h"

namespace lockstep {

// The speeds of one rank's hardware, real or imagined.
// Each way between a card and its host, and between cards that have no better link.
inline constexpr double pcie_bandwidth = 25e9;

struct Speeds {
  double flops = 0;             // a second, in matrix products
  double memory_bandwidth = 0;  // bytes a second, read and written
  double link_bandwidth = 0;    // bytes a second that a rank can send, and receive meanwhile
  double latency = 0;           // seconds for one message
  double node_bandwidth = 0;    // like the link's, within a node; 0 if they are the same
};

// That card in the request's precision, with 400 Gbit/s InfiniBand; or its threads on a server's
// cores.
Speeds assumed_speeds(const PlanRequest& request, const KnownGpu& gpu = usual_gpu());

struct StepEstimate {
  double compute = 0;  // seconds in kernels
  double exposed = 0;  // seconds of communication that no kernel hides
  double model_flops = 0;
  double idle = 0;  // seconds in which a pipeline fills and drains

  double seconds() const { return compute + exposed + idle; }
};

// Plays the busiest rank's step lists against a clock, with every example at its full length.
// A step of a plan that does not train is the evaluation of a batch.
StepEstimate estimate_step(const Plan& plan, const Speeds& speeds);
// The same, if this plan's stage is the slowest.
StepEstimate estimate_stage(const Plan& plan, const Speeds& speeds);

// Of a data rank's step, at full length.
int64_t micro_batches_in(const Plan& plan);

}  // namespace lockstep
