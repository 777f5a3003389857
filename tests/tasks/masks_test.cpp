#include <gtest/gtest.h>

#include <algorithm>

#include "core/random.h"
#include "tasks/tasks.h"

namespace lockstep {
namespace {

// Shards are read with the columns of all tasks, so a name must have one meaning.
TEST(Columns, MeanTheSameToEveryTask) {
  const Columns known = known_columns();
  for (const TaskKind& kind : task_kinds()) {
    for (const Column& own : kind.columns) {
      const Column& first = *std::ranges::find(known, own.name, &Column::name);
      EXPECT_TRUE(own.kind == first.kind && own.row_name == first.row_name) << own.name;
    }
  }
}

TEST(Masks, FollowBertsRecipe) {
  constexpr int32_t opening = 101;
  constexpr int32_t mask = 103;
  constexpr int32_t word = 500;
  const Deck deck =
      parse_deck("task: masked_lm\nmodel: {config: {model_type: bert}}", "deck", task_sections());
  ModelConfig config = ModelConfig::load("", deck);
  ConfigReader reader(config, {}, HeadKind::words);
  const auto task = task_kind(deck).make({deck, make_model(reader), "bert", 512});

  Example row{.tokens = std::vector<int32_t>(501, word)};
  row.tokens[0] = opening;
  std::vector<Drawn> rows;
  for (uint64_t i = 0; i < 200; ++i) rows.push_back({row, draw(0, i)});
  const Feed feed = task->pack(rows);

  std::vector<int32_t> tokens = feed.columns.at("tokens");
  std::map<int32_t, double> shares;
  const auto picked = static_cast<double>(feed.sizes[extents::targets]);
  for (const int32_t place : feed.column("target_rows")) {
    shares[std::exchange(tokens[place], word)] += 1 / picked;
  }
  // Each bound is over four deviations.
  EXPECT_NEAR(picked / 100000, 0.15, 0.005);
  EXPECT_NEAR(shares[mask], 0.8, 0.015);
  EXPECT_NEAR(shares[word], 0.1, 0.01);
  EXPECT_NEAR(shares.size() / picked, 0.1, 0.015);  // few of 30,522 random tokens come up twice
  EXPECT_EQ(std::ranges::count(feed.column("labels"), word), picked);
  EXPECT_EQ(std::ranges::count(tokens, opening), 200);
  EXPECT_EQ(std::ranges::count(tokens, word), 100000);
}

}  // namespace
}  // namespace lockstep
