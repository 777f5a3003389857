#include "tasks/sampling.h"

#include <gmock/gmock.h>

#include <cmath>
#include <vector>

namespace lockstep {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

// How much of [0, 1) leads to each token, when their probabilities are 0.1, 0.4, 0.2 and 0.3.
std::vector<double> shares(const Sampling& sampling) {
  const std::vector logits{std::log(1.0f), std::log(4.0f), std::log(2.0f), std::log(3.0f)};
  constexpr int draws = 10000;
  std::vector<double> result(logits.size());
  for (int i = 0; i < draws; ++i) {
    result.at(choose_token(logits, sampling, (i + 0.5) / draws)) += 1.0 / draws;
  }
  return result;
}

auto are(const std::vector<double>& expected) { return Pointwise(DoubleNear(2e-4), expected); }

TEST(Sampling, IsGreedyByDefault) { EXPECT_THAT(shares({}), are({0, 1, 0, 0})); }

TEST(Sampling, FollowsTheProbabilities) {
  EXPECT_THAT(shares({.top_k = 0}), are({0.1, 0.4, 0.2, 0.3}));
  EXPECT_THAT(shares({.top_k = 99}), are({0.1, 0.4, 0.2, 0.3}));
}

TEST(Sampling, SharpensAtALowTemperature) {
  EXPECT_THAT(shares({.temperature = 0.5, .top_k = 0}), are({1. / 30, 16. / 30, 4. / 30, 9. / 30}));
}

TEST(Sampling, KeepsTheTopK) { EXPECT_THAT(shares({.top_k = 2}), are({0, 4. / 7, 0, 3. / 7})); }

TEST(Sampling, KeepsTheTokenThatCrossesTopP) {
  EXPECT_THAT(shares({.top_k = 0, .top_p = 0.75}), are({0, 4. / 9, 2. / 9, 3. / 9}));
}

TEST(Sampling, MeasuresTopPWithinTheTopK) {
  EXPECT_THAT(shares({.top_k = 3, .top_p = 0.75}), are({0, 4. / 7, 0, 3. / 7}));
}

}  // namespace
}  // namespace lockstep
