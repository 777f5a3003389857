#include <fmt/ranges.h>

#include <cmath>
#include <stdexcept>

#include "tests/kernels/cases.h"

namespace lockstep::testing {
namespace {

using namespace kernels;
using enum DType;

const Sampling ways[] = {{},
                         {.top_k = 0},
                         {.top_k = 9999},
                         {.temperature = 0.6f, .top_k = 7},
                         {.temperature = 1.5f, .top_k = 0, .top_p = 0.8f},
                         {.top_k = 20, .top_p = 0.55f},
                         {.temperature = 1e-30f, .top_k = 0}};

// The padding stays NaN. Each row bans some tokens and penalises others; the last bans them all.
ChooseTokens choice(Rig& rig, Shape s, const std::function<double(int64_t)>& logit) {
  Tensor logits = rig.tensor(f32, s.rows, s.width, logit, {.gap = 3});
  logits.cols += 3;
  std::vector<int32_t> adjusted, ends;
  for (int32_t row = 0; row < s.rows; ++row) {
    for (int32_t token = 0; token < s.width; ++token) {
      if (row == s.rows - 1 || (token + row) % 5 == 0) {
        adjusted.push_back(~token);
      } else if ((token + row) % 5 == 2) {
        adjusted.push_back(token);
      }
    }
    ends.push_back(static_cast<int32_t>(adjusted.size()));
  }
  const auto draw = [&](int64_t row) { return row == 0 ? 0 : rig.integers(1, 1, 997)[0] / 997.0; };
  return {.logits = logits,
          .classes = s.width,
          .adjusted = rig.column(adjusted),
          .adjusted_ends = rig.column(ends),
          .penalties = rig.tensor(f32, s.rows, 1, [](int64_t row) { return 0.5 * (1 + row % 4); }),
          .draws = rig.tensor(f32, s.rows, 1, draw),
          .tokens = rig.column(std::vector<int32_t>(s.rows, -7))};
}

void check_each_way(Rig& rig, Shape s, const std::function<double(int64_t)>& logit) {
  for (const Sampling& sampling : ways) {
    ChooseTokens k = choice(rig, s, logit);
    k.sampling = sampling;
    rig.check(k);
  }
}

// How many of 90 evenly spread draws lead to each token, at probabilities of 0.1, 0.4, 0.2 and 0.3.
void expect_counts(Rig& rig, const Sampling& sampling, const std::vector<int>& expected) {
  constexpr int64_t rows = 90;
  const double odds[] = {1, 4, 2, 3};
  const ChooseTokens k{rig.tensor(f32, rows, 4, [&](int64_t i) { return std::log(odds[i % 4]); }),
                       4,
                       rig.column({}),
                       rig.column(std::vector<int32_t>(rows)),
                       rig.tensor(f32, rows, 1, [](int64_t) { return 1; }),
                       sampling,
                       rig.tensor(f32, rows, 1, [](int64_t i) { return (i + 0.5) / rows; }),
                       rig.column(std::vector<int32_t>(rows))};
  rig.check_once(k);
  std::vector<int> counts(4);
  for (const double token : rig.values(k.tokens)) ++counts.at(std::lround(token));
  if (counts != expected) throw std::runtime_error(fmt::format("drew {}", fmt::join(counts, ", ")));
}

}  // namespace

void add_choice_cases(Cases& cases) {
  for (const Shape s : {Shape{0, 8}, {3, 1}, {9, 37}, {4, 1031}}) {
    add_case(cases, "ChooseTokens", s.name(), [s](Rig& rig) {
      check_each_way(rig, s, [&](int64_t) { return 2 * rig.random_normal(); });
    });
  }
  add_case(cases, "ChooseTokens", "for_beams", [](Rig& rig) {
    for (const Shape s : {Shape{3, 6}, {4, 1031}}) {
      ChooseTokens k = choice(rig, s, [&](int64_t) { return 2 * rig.random_normal(); });
      k.tokens = rig.tensor(i32, s.rows, 6, [](int64_t) { return -7; });
      k.scores = rig.output(f32, s.rows, 6);
      rig.check(k);
    }
  });
  add_case(cases, "ChooseTokens", "ties", [](Rig& rig) {
    const double few[] = {-1, -0.0, 0.0, 1};
    check_each_way(rig, {9, 70}, [&](int64_t) { return few[rig.integers(1, 0, 4)[0]]; });
  });
  add_case(cases, "ChooseTokens", "not_finite", [](Rig& rig) {
    const ChooseTokens k = choice(rig, {5, 300}, [&](int64_t) { return rig.random_normal(); });
    rig.set(k.logits, 0, 299, not_a_number);
    rig.set(k.logits, 1, 0, infinity);
    rig.set(k.logits, 3, 40, -infinity);
    rig.check(k);
  });
  add_case(cases, "ChooseTokens", "known_shares", [](Rig& rig) {
    expect_counts(rig, {}, {0, 90, 0, 0});
    expect_counts(rig, {.top_k = 0}, {9, 36, 18, 27});
    expect_counts(rig, {.temperature = 0.5f, .top_k = 0}, {3, 48, 12, 27});
    expect_counts(rig, {.top_k = 0, .top_p = 0.75f}, {0, 40, 20, 30});  // with the one that crosses
    expect_counts(rig, {.top_k = 3, .top_p = 0.75f}, {0, 51, 0, 39});   // within the top k
  });
}

}  // namespace lockstep::testing
