#include "core/random.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <vector>

#include "core/normal.h"

namespace lockstep {
namespace {

constexpr uint32_t half_of_all = 32768;

// The share of a 500 x 500 grid of (row key, column) on which `holds`; 0.004 is four deviations.
template <class Predicate>
double share(Predicate holds) {
  int count = 0;
  for (uint32_t row = 0; row < 500; ++row) {
    const auto key = static_cast<uint32_t>(random_key(0, Purpose::dropout, {row}));
    for (uint32_t column = 0; column < 500; ++column) count += holds(key, column);
  }
  return count / 250000.0;
}

TEST(Dropout, KeepsTheRightShare) {
  EXPECT_NEAR(share([](uint32_t key, uint32_t column) {
                return dropout::keeps(dropout::stream(key, 3, 0), column, 6554);
              }),
              0.9, 0.004);
}

TEST(Dropout, SitesHeadsAndColumnsAreIndependent) {
  const auto agreement = [](uint32_t site, uint32_t head, uint32_t shift) {
    return share([=](uint32_t key, uint32_t column) {
      return dropout::keeps(dropout::stream(key, 0, 0), column, half_of_all) ==
             dropout::keeps(dropout::stream(key, site, head), column + shift, half_of_all);
    });
  };
  EXPECT_NEAR(agreement(1, 0, 0), 0.5, 0.004);
  EXPECT_NEAR(agreement(0, 1, 0), 0.5, 0.004);
  EXPECT_NEAR(agreement(0, 0, 1), 0.5, 0.004);
  EXPECT_NEAR(agreement(0, 0, 2), 0.5, 0.004);
}

TEST(Normal, IsBoxAndMullersTransformOfTheDraws) {
  constexpr int64_t key = 5, first = 7;
  std::vector<float> values(100'003);
  fill_normal(key, first, 1, 2, values);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const uint64_t bits = draw(key, first + i);
    const double radius = std::sqrt(-2 * std::log((static_cast<float>(bits >> 32) + 1) * 0x1p-32));
    const double angle = 2 * std::numbers::pi * static_cast<uint32_t>(bits) * 0x1p-32;
    ASSERT_NEAR(values[i], 1 + 2 * radius * std::cos(angle), 1e-5) << i;
  }
  // A rank's slice may start anywhere, in the vector loop or in its tail.
  std::vector<float> slice(3);
  fill_normal(key, first + 1001, 1, 2, slice);
  EXPECT_EQ(slice, std::vector(&values[1001], &values[1004]));
}

}  // namespace
}  // namespace lockstep
