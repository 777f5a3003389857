#pragma once

#include <map>
#include <string>

#include "graph/graph.h"

namespace lockstep {

// On the host, by the names given to Graph::total: the sum of each one's parts.
using Totals = std::map<std::string, double>;

// The two that every training step has. A task may add others.
inline constexpr const char* loss_total = "loss";                  // on this rank
inline constexpr const char* grad_squares_total = "grad_squares";  // over all ranks

// In two parts: see kernels::ExactSquares.
inline Value grad_squares_in(Graph& graph) { return graph.total(grad_squares_total, 2); }

}  // namespace lockstep
