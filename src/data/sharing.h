#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

#include "comm/world.h"

namespace lockstep {

// Gives every rank the values of all ranks, in the ranks' order.
template <class Value>
std::vector<Value> gather_values(World& world, const std::vector<Value>& own) {
  static_assert(std::is_trivially_copyable_v<Value>);
  const auto* bytes = reinterpret_cast<const char*>(own.data());
  std::vector<Value> all;
  for (const std::string& part : world.all_gather({bytes, bytes + own.size() * sizeof(Value)})) {
    for (size_t at = 0; at < part.size(); at += sizeof(Value)) {
      std::memcpy(&all.emplace_back(), &part[at], sizeof(Value));
    }
  }
  return all;
}

// Shares `count` units of work among the ranks, and gives every rank all the results in order.
// work(first, end, results) appends those of its units. A rank's units are neighbours, so the
// error that all ranks throw is the first in that order, on any number of ranks.
template <class Result, class Work>
std::vector<Result> share_out(World& world, int64_t count, Work work) {
  const auto first_of = [&](int64_t rank) {
    return (count * rank + world.size() - 1) / world.size();
  };
  std::vector<Result> own;
  world.together([&] { work(first_of(world.rank()), first_of(world.rank() + 1), own); });
  return gather_values(world, own);
}

}  // namespace lockstep
