#pragma once

#include <array>
#include <string>

#include "plan/arena.h"
#include "plan/units.h"

namespace lockstep {

// A list of steps, with the place of everything that they write.
struct Program {
  std::string name;
  Nodes steps;
  std::vector<ArenaBuffer> buffers;
  std::vector<Value> inputs;
  int64_t arena_bytes = 0;
  // The arena ends with a slot for each micro-batch that a pipeline has in flight. Offsets are the
  // first's.
  int slots = 1;
  int64_t slot_bytes = 0;

  Range steps_of(Leg leg) const;
};

// Bytes on one rank's device.
struct MemoryUse {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;
  int64_t activations = 0;
  int64_t communication = 0;  // whole units, while they are gathered, reduced or fetched
  int64_t workspace = 0;
  int64_t reserve = 0;  // for the program, its libraries and the driver
  int64_t saving = 0;   // on the CPU: the copy that is written in the background
  int64_t logits = 0;   // a part of the activations
  int64_t host = 0;     // offloaded. Beside a GPU it is no part of the rest

  int64_t allocated() const {
    return weights + gradients + optimizer + activations + communication + workspace;
  }
  int64_t peak() const { return allocated() + reserve + saving; }
};

// Everything that one rank will run and allocate. Making one needs neither hardware nor weights.
struct Plan {
  Plan(PlanRequest request, const Strategy& strategy);

  PlanRequest request;
  Strategy strategy;
  Graph graph;
  Stages stages;
  std::vector<Unit> units;
  bool adapts_in_by_out = false;  // whether LoRA's targets are stored [in, out]

  Program publish;  // once, after loading
  Program census;   // for a balancing loss: as much of the forward pass as routes the tokens
  Program train;    // for each micro-batch
  Program update;   // for each step
  Program infer;    // for each micro-batch of an evaluation
  Program generate;
  std::array<const Program*, 6> programs() const {
    return {&publish, &census, &train, &update, &infer, &generate};
  }

  // One allocation holds the lasting values, and then the arena, which the programs share.
  // Offloaded values have another, on the host.
  std::vector<int64_t> lasting_offsets;  // by value
  int64_t lasting_bytes = 0;
  int64_t arena_bytes = 0;
  MemoryUse memory;

  const Mesh& mesh() const { return request.mesh; }
  // Whether the tokens must be routed once before the step, since no one moment sees them all.
  bool takes_census(int64_t turns) const {
    return !census.name.empty() && (turns > 1 || mesh().pipeline > 1);
  }
  Plan at_stage(int stage) const;     // that of the stage's first rank
  int64_t capacity() const;           // the tokens of a micro-batch, before any padding
  Sizes fullest_micro_batch() const;  // of examples at their full length
  int64_t parameter_count() const;
  int64_t trained_count() const;  // fewer with LoRA
  int64_t saved_bytes() const;    // of this rank's slices, but for a base model under LoRA
  // Of all programs, at their largest sizes and without data.
  std::vector<kernels::Kernel> kernels() const;
  // Every step with what it writes, for people.
  std::string listing() const;
};

}  // namespace lockstep
