#include "tasks/generation.h"

#include <algorithm>

#include "core/random.h"

namespace lockstep {

Sampling sampling_for(const Deck& deck) {
  const Sampling asked{deck.predict.temperature, deck.predict.top_k, deck.predict.top_p};
  const bool is_tuned = asked.temperature != 1 || asked.top_k != 0 || asked.top_p != 1;
  const bool samples = deck.predict.sample == "auto" ? is_tuned : deck.predict.sample == "true";
  return samples ? asked : Sampling{};
}

std::vector<int32_t> generate(Runner& runner, const Generation& generation, uint64_t key,
                              const std::function<Feed(std::span<const int32_t>)>& feed_after) {
  std::vector<int32_t> tokens;
  while (std::ssize(tokens) < generation.max_tokens) {
    const Feed feed = feed_after(tokens);
    runner.run(feed);
    const int32_t next =
        choose_token(runner.scores("logits", generation.vocabulary), generation.sampling,
                     to_unit(draw(key, feed.sizes[extents::context])));
    if (std::ranges::count(generation.end_tokens, next) > 0) break;
    tokens.push_back(next);
  }
  return tokens;
}

}  // namespace lockstep
