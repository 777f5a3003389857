#include "data/batches/dealing.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <tuple>

#include "core/error.h"
#include "core/tensor.h"

namespace lockstep {
namespace {

using Places = std::vector<int64_t>;

Places longest_first(std::span<const int64_t> lengths, int64_t capacity) {
  Places places(lengths.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::stable_sort(places, [&](int64_t a, int64_t b) { return lengths[a] > lengths[b]; });
  if (!places.empty() && lengths[places[0]] > capacity) {
    throw RunError("an example of {} tokens does not fit a micro-batch of {}", lengths[places[0]],
                   capacity);
  }
  return places;
}

struct Piles {
  std::vector<Places> places;
  int64_t most_tokens = 0;
};

// Each example in turn goes to the lightest pile. Longest first, that is within a third of the
// best possible balance, and usually within a short example of it.
Piles spread(const Places& places, std::span<const int64_t> lengths, int64_t count) {
  using Load = std::tuple<int64_t, int64_t>;  // tokens, pile
  std::priority_queue<Load, std::vector<Load>, std::greater<>> lightest;
  for (int64_t pile = 0; pile < count; ++pile) lightest.emplace(0, pile);
  Piles piles{std::vector<Places>(count)};
  for (const int64_t place : places) {
    const auto [tokens, pile] = lightest.top();
    lightest.pop();
    lightest.emplace(tokens + lengths[place], pile);
    piles.places[pile].push_back(place);
    piles.most_tokens = std::max(piles.most_tokens, tokens + lengths[place]);
  }
  return piles;
}

// As few even piles as fit the capacity. One pile per example always does.
std::vector<MicroBatch> cut(const Places& places, std::span<const int64_t> lengths,
                            int64_t capacity) {
  int64_t tokens = 0;
  for (const int64_t place : places) tokens += lengths[place];
  int64_t fewest = std::max<int64_t>(1, ceil_div(tokens, capacity));
  int64_t enough = std::max<int64_t>(1, std::ssize(places));
  while (fewest < enough) {
    const int64_t count = std::midpoint(fewest, enough);
    if (spread(places, lengths, count).most_tokens <= capacity) {
      enough = count;
    } else {
      fewest = count + 1;
    }
  }
  std::vector<MicroBatch> piles = spread(places, lengths, enough).places;
  for (MicroBatch& pile : piles) std::ranges::sort(pile);
  return piles;
}

Deal with_equal_turns(Deal hands) {
  size_t turns = 0;
  for (const auto& hand : hands) turns = std::max(turns, hand.size());
  for (auto& hand : hands) hand.resize(turns);
  return hands;
}

}  // namespace

Deal deal(std::span<const int64_t> lengths, int ranks, int64_t capacity) {
  const Piles shares = spread(longest_first(lengths, capacity), lengths, ranks);
  Deal hands;
  for (const Places& share : shares.places) hands.push_back(cut(share, lengths, capacity));
  return with_equal_turns(std::move(hands));
}

Deal deal_reproducibly(std::span<const int64_t> lengths, int ranks, int64_t capacity) {
  Deal hands(ranks);
  int64_t dealt = 0;
  for (MicroBatch& pile : cut(longest_first(lengths, capacity), lengths, capacity)) {
    hands[dealt++ % ranks].push_back(std::move(pile));
  }
  return with_equal_turns(std::move(hands));
}

}  // namespace lockstep
