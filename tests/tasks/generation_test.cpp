#include "tasks/generation.h"

#include <gmock/gmock.h>

#include "core/error.h"
#include "core/random.h"

namespace lockstep {
namespace {

constexpr int32_t end_token = 0;

int32_t token_after(std::span<const int32_t> tokens) {
  uint64_t key = 0;
  for (const int32_t token : tokens) key = draw(key, token);
  return static_cast<int32_t>(key % 9);
}

// A model whose next token follows from all that its cache holds of a sequence.
class ToyRunner final : public Runner {
 public:
  ToyRunner(int64_t sequences, int64_t tokens, int64_t rows) : cache_(rows, -1) {
    capacity_[extents::predictions] = sequences;
    capacity_[extents::tokens] = tokens;
    capacity_[extents::context] = rows;
  }

  const Sizes& capacity() const override { return capacity_; }
  std::vector<float> chosen_scores() override { return {}; }
  void run(Feed feed) override {
    const auto tokens = feed.column("tokens"), rows = feed.column(ops::CacheLayout::rows_input);
    const auto offsets = feed.column(ops::CacheLayout::offsets_input);
    const auto counts = feed.column(ops::CacheLayout::counts_input);
    EXPECT_LE(std::ssize(tokens), capacity_[extents::tokens]);
    EXPECT_LE(std::ssize(offsets) - 1, capacity_[extents::predictions]);
    for (size_t i = 0; i < tokens.size(); ++i) cache_.at(rows[i]) = tokens[i];
    chosen_.clear();
    for (size_t i = 0; i + 1 < offsets.size(); ++i) {
      EXPECT_LE(offsets[i] + counts[i], offsets[i + 1]);
      chosen_.push_back(token_after(std::span(cache_).subspan(offsets[i], counts[i])));
    }
    ++runs;
  }
  std::vector<float> scores(const std::string&, int64_t) override { return {}; }
  std::vector<int32_t> chosen_tokens() override { return chosen_; }

  int runs = 0;

 private:
  Sizes capacity_;
  std::vector<int32_t> cache_;
  std::vector<int32_t> chosen_;
};

class Prompts {
 public:
  Prompts(uint64_t seed, int count) : tokens_(count) {
    for (int i = 0; i < count; ++i) {
      const uint64_t key = draw(seed, i);
      for (uint64_t j = 0; j <= key % 12; ++j) tokens_[i].push_back(1 + draw(key, j) % 50);
      requests_.push_back({tokens_[i], static_cast<int64_t>(key / 12 % 16), {{end_token}}});
    }
  }

  std::vector<std::vector<int32_t>> together(Runner& runner) const {
    const auto pack = [&](std::span<const Running> running) {
      Feed feed;
      for (const Running& one : running) {
        const std::span<const int32_t> prompt = tokens_[one.request];
        const auto fed = one.chosen.empty() ? prompt : one.chosen.last(1);
        std::ranges::copy(fed, std::back_inserter(feed.columns["tokens"]));
        add_to_cache(feed, one.first_row, prompt.size() + one.chosen.size() - fed.size(),
                     std::ssize(fed));
      }
      return feed;
    };
    return generate(runner, {51, pack}, requests_);
  }

  std::vector<std::vector<int32_t>> alone() const {
    std::vector<std::vector<int32_t>> results;
    for (const GenerationRequest& request : requests_) {
      std::vector<int32_t> all(request.prompt.begin(), request.prompt.end());
      for (int64_t i = 0; i < request.max_tokens && token_after(all) != end_token; ++i) {
        all.push_back(token_after(all));
      }
      results.emplace_back(all.begin() + std::ssize(request.prompt), all.end());
    }
    return results;
  }

 private:
  std::vector<std::vector<int32_t>> tokens_;
  std::vector<GenerationRequest> requests_;
};

TEST(Generation, NoSequenceDisturbsAnother) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const Prompts prompts(seed, 40);
    ToyRunner runner(1 + seed % 7, 13 + seed % 30, 27 + seed % 90);
    EXPECT_EQ(prompts.together(runner), prompts.alone()) << "seed " << seed;
  }
}

TEST(Generation, OneThatEndsMakesRoomForTheNext) {
  const Prompts prompts(1, 400);
  ToyRunner alone(1, 200, 400), batched(8, 200, 400);
  prompts.together(alone);
  prompts.together(batched);
  EXPECT_LE(batched.runs, alone.runs / 8 + 15);  // only the last sequences run in a smaller batch
}

TEST(Generation, RefusesAPromptThatCanNeverFit) {
  ToyRunner runner(4, 100, 5);
  EXPECT_THROW(Prompts(1, 40).together(runner), RunError);
}

}  // namespace
}  // namespace lockstep
