#pragma once

#include "graph/graph.h"

namespace lockstep {

// The numbers that a step adds up on the device, side by side so that the host reads them at once.
struct Totals {
  double grad_squares[2];  // over all ranks, in two parts: see kernels::ExactSquares
  double loss;             // on this rank
  double hits;             // on this rank, when evaluating: labels that had the highest score

  static constexpr const char* name = "totals";
  static Value all_in(Graph& graph) {
    return graph.declare({name, DType::f64, 1, 4, Storage::lasting});
  }
  static Value grad_squares_in(Graph& graph) { return graph.view(all_in(graph), 0, 2); }
  static Value loss_in(Graph& graph) { return graph.view(all_in(graph), 2, 1); }
  static Value hits_in(Graph& graph) { return graph.view(all_in(graph), 3, 1); }
};

}  // namespace lockstep
