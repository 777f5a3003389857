#include "tasks/generation.h"

#include <algorithm>

#include "core/error.h"
#include "core/random.h"
#include "tasks/packing.h"

namespace lockstep {
namespace {

// Decides which requests take part in each run, and where they lie in the cache.
class Scheduler {
 public:
  Scheduler(std::span<const GenerationRequest> requests, const Sizes& capacity, Extent fed)
      : requests_(requests), capacity_(capacity), most_fed_(capacity[fed]) {}

  // Those still running and, in their order, as many new ones as have room.
  std::vector<Running>& next_run() {
    for (int64_t fed = 2 * std::ssize(running_); next_ < requests_.size(); ++next_) {
      const GenerationRequest& request = requests_[next_];
      if (request.max_tokens <= 0) continue;
      const int64_t length = std::ssize(request.prompt);
      fed += length + 1;
      const bool has_room = fed <= most_fed_ &&
                            std::ssize(running_) < capacity_[extents::predictions] &&
                            place({.request = next_, .rows = length + request.max_tokens});
      if (has_room) continue;
      if (running_.empty()) throw RunError("a prompt of {} tokens does not match the plan", length);
      break;
    }
    return running_;
  }

 private:
  // In the first gap that is large enough.
  bool place(Running one) {
    auto after = running_.begin();
    for (; after != running_.end() && after->first_row < one.first_row + one.rows; ++after) {
      one.first_row = after->first_row + after->rows;
    }
    if (one.first_row + one.rows > capacity_[extents::context]) return false;
    while (std::ranges::count(running_, one.slot, &Running::slot) > 0) ++one.slot;
    running_.insert(after, one);
    return true;
  }

  std::span<const GenerationRequest> requests_;
  const Sizes& capacity_;
  int64_t most_fed_;
  size_t next_ = 0;
  std::vector<Running> running_;
};

void add_choice(Feed& feed, const GenerationRequest& request, std::span<const int32_t> chosen,
                int64_t vocabulary) {
  using ops::Choice;
  std::vector<int32_t> tokens(request.prompt.begin(), request.prompt.end());
  tokens.insert(tokens.end(), chosen.begin(), chosen.end());
  std::vector<int32_t>& adjusted = feed.columns[Choice::adjusted];
  std::ranges::copy(request.rules.adjustments(tokens, std::ssize(chosen), vocabulary),
                    std::back_inserter(adjusted));
  feed.sizes[extents::adjustments] = std::ssize(adjusted);
  feed.columns[Choice::adjusted_ends].push_back(static_cast<int32_t>(adjusted.size()));

  const double uniform =
      request.key ? to_unit(draw(*request.key, request.first_draw + chosen.size())) : 0;
  feed.add_real(Choice::draws, static_cast<float>(uniform));
  feed.add_real(Choice::penalties, request.rules.repetition_penalty);
}

}  // namespace

kernels::Sampling sampling_for(const Deck& deck) {
  const auto& asked = deck.predict;
  const bool is_tuned = asked.temperature != 1 || asked.top_k != 0 || asked.top_p != 1;
  if (asked.sample == "auto" ? !is_tuned : asked.sample != "true") return {};
  // Beyond these it changes no draw, and it or its reciprocal would soon be infinite in fp32.
  const double temperature = std::clamp(asked.temperature, 1e-30, 1e30);
  return {static_cast<float>(temperature), asked.top_k, static_cast<float>(asked.top_p)};
}

void score_or_choose_words(Graph& graph, const Head& head, const Deck& deck) {
  if (graph.mode() != Mode::generating) return score_words(graph, head);
  ops::choose_tokens(graph, head.features, head.classifier, sampling_for(deck),
                     graph.settings().capacity[extents::ranked_tokens]);
}

void reserve_choices(Sizes& capacity, int64_t vocabulary) {
  capacity[extents::adjustments] = capacity[extents::predictions] * vocabulary;
}

std::vector<std::vector<int32_t>> generate(Runner& runner, const Generator& generator,
                                           std::span<const GenerationRequest> requests) {
  std::vector<std::vector<int32_t>> results(requests.size());
  Scheduler scheduler(requests, runner.capacity(), generator.fed);
  while (true) {
    std::vector<Running>& running = scheduler.next_run();
    if (running.empty()) return results;
    choose_next(runner, generator.pack(running), generator.vocabulary, requests, running);

    const std::vector<int32_t> tokens = runner.chosen_tokens();
    std::vector<Running> unfinished;
    for (size_t i = 0; i < running.size(); ++i) {
      const GenerationRequest& request = requests[running[i].request];
      std::vector<int32_t>& result = results[running[i].request];
      if (std::ranges::count(request.rules.end_tokens, tokens[i]) > 0) continue;
      result.push_back(tokens[i]);
      if (std::ssize(result) < request.max_tokens)
        unfinished.emplace_back(running[i]).chosen = result;
    }
    running = std::move(unfinished);
  }
}

void choose_next(Runner& runner, Feed feed, int64_t vocabulary,
                 std::span<const GenerationRequest> requests, std::span<const Running> running) {
  for (const Running& one : running) {
    add_choice(feed, requests[one.request], one.chosen, vocabulary);
    feed.columns[ops::CacheLayout::slots_input].push_back(one.slot);
  }
  runner.run(std::move(feed));
}

void add_to_cache(Feed& feed, int64_t first_row, int64_t known, int64_t fed) {
  using ops::CacheLayout;
  const int64_t end = first_row + known + fed;
  std::vector<int32_t>& rows = feed.columns[CacheLayout::rows_input];
  for (int64_t row = end - fed; row < end; ++row) rows.push_back(static_cast<int32_t>(row));
  // Each of these has an entry after the last sequence's, which this sequence takes over.
  const auto add = [&](const char* name, int64_t own, int64_t after) {
    std::vector<int32_t>& column = feed.columns[name];
    if (!column.empty()) column.pop_back();
    column.insert(column.end(), {static_cast<int32_t>(own), static_cast<int32_t>(after)});
  };
  add(CacheLayout::offsets_input, first_row, end);
  add(CacheLayout::counts_input, known + fed, 0);
  feed.sizes[extents::context] = end;
  feed.sizes[extents::longest_context] =
      std::max(feed.sizes[extents::longest_context], known + fed);
}

}  // namespace lockstep
