#include <numeric>
#include <random>

#include "data/batches/dealing.h"
#include "data/batches/sampler.h"
#include "tests/files/scratch.h"

namespace lockstep {
namespace {

using Numbers = std::vector<int64_t>;

Numbers up_to(int64_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Numbers sorted(Numbers numbers) {
  std::ranges::sort(numbers);
  return numbers;
}

Numbers order_of(const Sampler& sampler, int64_t epoch) {
  Numbers order;
  for (int64_t i = 1; i <= sampler.steps_per_epoch(); ++i) {
    const Numbers batch = sampler.batch(epoch * sampler.steps_per_epoch() + i);
    order.insert(order.end(), batch.begin(), batch.end());
  }
  return order;
}

TEST(Sampler, EveryEpochVisitsEveryExampleOnce) {
  for (const int64_t examples : {1, 2, 3, 16, 17, 64, 65, 1000}) {
    EXPECT_EQ(sorted(order_of({examples, 7, 3}, 2)), up_to(examples));
    EXPECT_EQ(order_of({examples, 7, 3, false}, 2), up_to(examples));
  }
  EXPECT_EQ((Sampler{10, 4}.batch(6).size()), 2);
}

TEST(Sampler, TheOrderFollowsSeedAndEpochOnly) {
  const Numbers order = order_of({100, 7, 3}, 0);
  EXPECT_EQ(order_of({100, 32, 3}, 0), order);
  EXPECT_NE(order_of({100, 7, 3}, 1), order);
  EXPECT_NE(order_of({100, 7, 4}, 0), order);
  const Numbers far = Sampler{int64_t{1} << 40, 64}.batch(int64_t{1} << 33);
  EXPECT_EQ(std::set(far.begin(), far.end()).size(), 64);
}

TEST(Sampler, AMixtureKeepsItsSharesAndPassesOverEachSetWhole) {
  const std::vector<Ingredient> mixture{{5, 700}, {100, 1}, {31, 2000}, {64, 299}};
  const Numbers firsts{0, 5, 105, 136, 200};
  std::vector<Numbers> seen(mixture.size());
  int64_t places = 0;
  for (int64_t epoch = 0; epoch < 30; ++epoch) {
    const Numbers order = order_of({200, 7, 3, true, mixture}, epoch);
    ASSERT_EQ(order, order_of({200, 64, 3, true, mixture}, epoch));
    ASSERT_NE(order, order_of({200, 64, 4, true, mixture}, epoch));
    for (const int64_t example : order) {
      const int64_t set = std::ranges::upper_bound(firsts, example) - firsts.begin() - 1;
      seen.at(set).push_back(example - firsts[set]);
      ++places;
      for (size_t i = 0; i < seen.size(); ++i) {
        ASSERT_NEAR(seen[i].size(), places * mixture[i].weight / 3000, 0.5 * (i + 1));
      }
    }
  }
  for (size_t i = 0; i < seen.size(); ++i) {
    const int64_t count = mixture[i].examples;
    for (auto pass = seen[i].begin(); seen[i].end() - pass >= count; pass += count) {
      EXPECT_EQ(sorted({pass, pass + count}), up_to(count));
    }
  }
  EXPECT_FALSE(std::equal(&seen[2][0], &seen[2][31], &seen[2][31]));
}

TEST(Sampler, AMixtureInFileOrderAndFarIntoARun) {
  EXPECT_THAT((Sampler{6, 6, 0, false, {{2, 1}, {4, 1}}}.batch(2)), ElementsAre(1, 5, 0, 2, 1, 3));
  const int64_t half = int64_t{1} << 39;
  const Numbers far =
      Sampler{2 * half, 64, 0, true, {{half, 1}, {half, 3}}}.batch(int64_t{1} << 40);
  EXPECT_EQ(std::ranges::count_if(far, [&](int64_t example) { return example < half; }), 16);
}

TEST(Sampler, AllOrdersAreEquallyLikely) {
  std::map<Numbers, int> counts;
  for (int64_t step = 1; step <= 12'000; ++step) ++counts[Sampler{5, 5}.batch(step)];
  ASSERT_EQ(counts.size(), 120);
  double chi_squared = 0;
  for (const auto& [order, count] : counts) chi_squared += (count - 100.0) * (count - 100.0) / 100;
  EXPECT_LT(chi_squared, 172);  // the 99.9th percentile, with 119 degrees of freedom
}

int64_t tokens_in(const MicroBatch& places, const Numbers& lengths) {
  int64_t tokens = 0;
  for (const int64_t place : places) tokens += lengths[place];
  return tokens;
}

// Returns each rank's tokens.
Numbers expect_fair(const Deal& hands, const Numbers& lengths, int64_t capacity) {
  Numbers dealt;
  Numbers loads;
  for (const auto& hand : hands) {
    EXPECT_EQ(hand.size(), std::max<size_t>(1, hands[0].size()));
    EXPECT_TRUE(std::ranges::is_partitioned(hand, [](const MicroBatch& m) { return !m.empty(); }));
    loads.push_back(0);
    for (const MicroBatch& places : hand) {
      EXPECT_LE(tokens_in(places, lengths), capacity);
      loads.back() += tokens_in(places, lengths);
      dealt.insert(dealt.end(), places.begin(), places.end());
    }
  }
  EXPECT_EQ(sorted(dealt), up_to(std::ssize(lengths)));
  return loads;
}

TEST(Dealing, DealsEveryExampleOnceAndBalancesTokens) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 400; ++trial) {
    const int ranks = 1 + trial % 5;
    const int64_t longest = 1 + trial % 37;
    const int64_t capacity = longest + trial % 50;
    Numbers lengths(random() % 40);
    for (int64_t& length : lengths) length = static_cast<int64_t>(random() % (longest + 1));

    const Numbers loads = sorted(expect_fair(deal(lengths, ranks, capacity), lengths, capacity));
    ASSERT_EQ(loads.size(), ranks);
    EXPECT_LE(loads.back() - loads.front(), longest);

    const Deal alone = deal_reproducibly(lengths, 1, capacity);
    const Deal shared = deal_reproducibly(lengths, ranks, capacity);
    expect_fair(shared, lengths, capacity);
    for (size_t i = 0; i < alone[0].size(); ++i)
      EXPECT_EQ(shared[i % ranks][i / ranks], alone[0][i]);
  }
}

TEST(Dealing, TheRanksTogetherTakeEachExampleOnceAnEpoch) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const auto up_from_1 = [&](int most) { return 1 + static_cast<int>(random() % most); };
    const Sampler sampler{up_from_1(300), up_from_1(70), random(), seed % 5 != 0};
    const int ranks = up_from_1(12);
    const int64_t steps_before = up_from_1(1000) * sampler.steps_per_epoch();
    Numbers taken;
    for (int64_t step = 1; step <= sampler.steps_per_epoch(); ++step) {
      const Numbers batch = sampler.batch(steps_before + step);
      Numbers lengths(batch.size());
      for (int64_t& length : lengths) length = up_from_1(20) - 1;
      for (const auto& hand :
           (seed % 2 == 0 ? deal : deal_reproducibly)(lengths, ranks, 19 + up_from_1(60))) {
        for (const auto& micro_batch : hand) {
          for (const auto place : micro_batch) taken.push_back(batch.at(place));
        }
      }
    }
    ASSERT_EQ(sorted(taken), up_to(sampler.examples)) << "seed " << seed;
  }
}

TEST(Dealing, FillsAsFewMicroBatchesAsItCanEvenly) {
  const Numbers lengths(10, 100);
  const Deal hands = deal(lengths, 1, 900);
  ASSERT_EQ(hands[0].size(), 2);
  EXPECT_EQ(tokens_in(hands[0][0], lengths), 500);
  EXPECT_THAT(error_of([&] { deal(lengths, 1, 99); }, ExitCode::failure),
              HasSubstr("does not fit"));
}

}  // namespace
}  // namespace lockstep
