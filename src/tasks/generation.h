#pragma once

#include <functional>
#include <span>

#include "deck/deck.h"
#include "models/generation_config.h"
#include "models/model.h"
#include "tasks/runner.h"

// Generating for many prompts at once, with continuous batching over one KV cache.
namespace lockstep {

namespace extents {
// The tokens that a beam search needs of each row; 0 without one.
inline constexpr Extent ranked_tokens{"ranked_tokens", Extent::Kind::bound};
}  // namespace extents

// What the deck's section `predict` asks for.
kernels::Sampling sampling_for(const Deck& deck);

// score_words, except that in Mode::generating it chooses the next tokens.
void score_or_choose_words(Graph& graph, const Head& head, const Deck& deck);
// For Task::reserve, once the predictions are known.
void reserve_choices(Sizes& capacity, int64_t vocabulary);

struct GenerationRequest {
  std::span<const int32_t> prompt;
  int64_t max_tokens = 0;
  DecodingRules rules;
  // Decides the draws, with the count of tokens so far plus `first_draw`. Without one it is greedy.
  std::optional<uint64_t> key;
  int64_t first_draw = 0;
};

// A request that takes part in a run.
struct Running {
  size_t request = 0;
  int64_t first_row = 0;  // of the cache, where it has room for its prompt and max_tokens more
  int64_t rows = 0;
  std::span<const int32_t> chosen;  // none yet in the run that reads its prompt
  int32_t slot = 0;                 // as in ops::CacheLayout
};

struct Generator {
  int64_t vocabulary = 0;
  // A run with one prediction for each of these, which are in the order of their rows.
  std::function<Feed(std::span<const Running>)> pack;
  // What it feeds: for each at most a token more than its prompt, and later at most two.
  Extent fed = extents::tokens;
};

// Each request's tokens, up to an end token, which is left out. One that ends makes room for the
// next.
std::vector<std::vector<int32_t>> generate(Runner& runner, const Generator& generator,
                                           std::span<const GenerationRequest> requests);

// The same by transformers' beam search, for requests of one token that all fit at once. The plan
// must have extents::ranked_tokens. A run has a `Running` for each beam.
std::vector<std::vector<int32_t>> search_beams(Runner& runner, const Generator& generator,
                                               std::span<const GenerationRequest> requests);

// Runs those, and leaves their choices with the runner.
void choose_next(Runner& runner, Feed feed, int64_t vocabulary,
                 std::span<const GenerationRequest> requests, std::span<const Running> running);

// Tells a run of its next sequence, which has `known` keys from earlier runs and `fed` more.
void add_to_cache(Feed& feed, int64_t first_row, int64_t known, int64_t fed);

}  // namespace lockstep
