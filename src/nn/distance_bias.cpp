#include <algorithm>
#include <cmath>

#include "nn/layers.h"

namespace lockstep::nn {
namespace {

// For key - query = -reach ... reach, with the least reach beyond which nothing changes.
std::vector<int> buckets_by_distance(const DistanceBuckets& buckets) {
  const bool causal = buckets.causal;
  const int each_way = causal ? buckets.count : buckets.count / 2, exact = each_way / 2;
  const auto bucket_of = [&](int distance) {
    if (distance < exact) return distance;
    // In fp32, as transformers has it: rounding decides the distances on a bucket's edge.
    const float share = std::log(static_cast<float>(distance) / static_cast<float>(exact)) /
                        static_cast<float>(std::log(static_cast<double>(buckets.farthest) / exact));
    const int wide = static_cast<int>(share * static_cast<float>(each_way - exact));
    return std::min(exact + wide, each_way - 1);
  };
  int reach = 1;
  while (bucket_of(reach) < each_way - 1) ++reach;

  std::vector<int> result;
  for (int back = reach; back >= 0; --back) result.push_back(bucket_of(back));
  for (int on = 1; on <= reach; ++on) result.push_back(causal ? 0 : each_way + bucket_of(on));
  return result;
}

}  // namespace

Value distance_bias(Graph& graph, const std::string& name, const DistanceBuckets& buckets,
                    int64_t heads, float deviation) {
  const Value table = embedding_table(graph, name, buckets.count, heads, deviation);
  return ops::relative_bias(graph, name, table, buckets_by_distance(buckets));
}

}  // namespace lockstep::nn
