#include "comm/naming.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace lockstep {
namespace {

constexpr size_t most_values_named = 6;

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string list_ranks(const std::vector<int>& rising) {
  std::string text;
  for (size_t first = 0, last = 0; first < rising.size(); first = ++last) {
    while (last + 1 < rising.size() && rising[last + 1] == rising[last] + 1) ++last;
    text += fmt::format("{}{}", first > 0 ? ", " : "", rising[first]);
    if (last > first) text += fmt::format("-{}", rising[last]);
  }
  return text;
}

std::string name_ranks(const std::vector<int>& rising) {
  return (rising.size() == 1 ? "rank " : "ranks ") + list_ranks(rising);
}

std::string name_rank(int rank, std::string_view host, std::string_view device) {
  return fmt::format("rank {} ({}{}{})", rank, host, device.empty() ? "" : ", ", device);
}

std::string name_position(const progress::Snapshot& snapshot) {
  const std::string stage = snapshot.step > 0 ? fmt::format("step {}", snapshot.step) : "start-up";
  return snapshot.place.empty() ? stage : stage + ", " + snapshot.place;
}

std::string name_own_failure(int rank) {
  const progress::Snapshot now = progress::snapshot();
  return name_rank(rank, host_name(), now.device) + " failed in " + name_position(now);
}

std::vector<RanksWithValue> ranks_by_value(const std::vector<std::string>& values) {
  std::vector<RanksWithValue> by_value;
  for (int rank = 0; rank < std::ssize(values); ++rank) {
    auto same = std::ranges::find(by_value, values[rank], &RanksWithValue::value);
    if (same == by_value.end()) same = by_value.insert(same, {values[rank], {}});
    same->ranks.push_back(rank);
  }
  const auto largest =
      std::ranges::max_element(by_value, {}, [](auto& c) { return c.ranks.size(); });
  if (largest != by_value.end()) std::rotate(by_value.begin(), largest, largest + 1);
  return by_value;
}

std::string name_values(const std::vector<RanksWithValue>& by_value) {
  std::string text;
  for (size_t i = 0; i < std::min(by_value.size(), most_values_named); ++i) {
    text += fmt::format("{}{} on {}", i > 0 ? "; " : "", by_value[i].value,
                        name_ranks(by_value[i].ranks));
  }
  if (by_value.size() > most_values_named) {
    text += fmt::format("; and {} more", by_value.size() - most_values_named);
  }
  return text;
}

}  // namespace lockstep
