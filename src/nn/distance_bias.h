#pragma once

#include "ops/ops.h"

namespace lockstep::nn {

// Half of a direction's buckets take one distance each, and the others widen logarithmically.
struct DistanceBuckets {
  int count = 0;
  int farthest = 0;     // greater distances share the last bucket
  bool causal = false;  // all are for earlier keys; otherwise half are for later ones
};

// A learned bias of attention's scores for each head and bucket, from the table NAME.weight.
Value distance_bias(Graph& graph, const std::string& name, const DistanceBuckets& buckets,
                    int64_t heads, float deviation);

}  // namespace lockstep::nn
