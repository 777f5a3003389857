// Scores are fp32, and are added and compared as in transformers, so that close calls go the same
// way.
#include <algorithm>
#include <cmath>

#include "tasks/generation.h"

namespace lockstep {
namespace {

struct Beam {
  std::vector<int32_t> tokens;
  float score = 0;
  int64_t slot = 0;  // in its request's part of the cache
  int64_t parent_slot = 0;
};

// One request's beams.
class BeamSearch {
 public:
  explicit BeamSearch(const GenerationRequest& request)
      : request_(request), rules_(request.rules), running_(request.max_tokens > 0 ? 1 : 0) {}

  const std::vector<Beam>& running() const { return running_; }  // by slot
  std::vector<int32_t> best() const {
    return finished_.empty() ? std::vector<int32_t>() : finished_.front().tokens;
  }

  // With `width` tokens and scores for each running beam.
  void advance(const int32_t* tokens, const float* scores, size_t width) {
    struct Step {
      float score;
      size_t place;
    };
    std::vector<Step> steps;
    for (size_t i = 0; i < running_.size() * width; ++i) {
      if (std::isfinite(scores[i])) steps.push_back({running_[i / width].score + scores[i], i});
    }
    std::ranges::stable_sort(steps, std::greater{}, &Step::score);
    steps.resize(std::min(steps.size(), width));

    const int64_t length = std::ssize(running_.front().tokens) + 1;
    std::vector<Beam> next;
    for (int64_t rank = 0; rank < std::ssize(steps); ++rank) {
      Beam beam = running_[steps[rank].place / width];
      beam.score = steps[rank].score;
      const int32_t token = tokens[steps[rank].place];
      const bool ends = std::ranges::count(rules_.end_tokens, token) > 0;
      if (!ends) beam.tokens.push_back(token);
      if (ends || length == request_.max_tokens) {
        if (rank < rules_.num_beams) finish(std::move(beam), length);
      } else if (std::ssize(next) < rules_.num_beams) {
        next.push_back(std::move(beam));
      }
    }
    running_ = std::move(next);
    if (!running_.empty() && is_decided(length)) running_.clear();
    assign_slots();
  }

 private:
  float normalised(float score, int64_t length) const {
    return score / static_cast<float>(std::pow(length, rules_.length_penalty));
  }

  void finish(Beam beam, int64_t length) {
    beam.score = normalised(beam.score, length);
    const auto place =
        std::ranges::upper_bound(finished_, beam.score, std::greater{}, &Beam::score);
    finished_.insert(place, std::move(beam));
    if (std::ssize(finished_) > rules_.num_beams) finished_.pop_back();
  }

  bool is_decided(int64_t length) const {
    using enum DecodingRules::EarlyStopping;
    if (std::ssize(finished_) < rules_.num_beams) return false;
    if (rules_.early_stopping == when_full) return true;
    const bool may_gain = rules_.early_stopping == never && rules_.length_penalty > 0;
    return normalised(running_.front().score, may_gain ? request_.max_tokens : length) <=
           finished_.back().score;
  }

  // A beam's first child stays where it is. The others take the slots of beams without any, so no
  // copy overwrites what another reads.
  void assign_slots() {
    std::vector<bool> is_taken(rules_.num_beams);
    std::vector<Beam*> moving;
    for (Beam& beam : running_) {
      beam.parent_slot = beam.slot;
      if (is_taken[beam.slot]) moving.push_back(&beam);
      is_taken[beam.slot] = true;
    }
    for (Beam* beam : moving) {
      beam->slot = std::find(is_taken.begin(), is_taken.end(), false) - is_taken.begin();
      is_taken[beam->slot] = true;
    }
    std::ranges::sort(running_, {}, &Beam::slot);
  }

  const GenerationRequest& request_;
  const DecodingRules& rules_;
  std::vector<Beam> running_;
  std::vector<Beam> finished_;  // the best first
};

}  // namespace

std::vector<std::vector<int32_t>> search_beams(Runner& runner, const Generator& generator,
                                               std::span<const GenerationRequest> requests) {
  using ops::CacheLayout;
  const auto width = static_cast<size_t>(runner.capacity()[extents::ranked_tokens]);
  std::vector<BeamSearch> searches(requests.begin(), requests.end());
  while (true) {
    std::vector<Running> running;
    std::vector<int32_t> parents, heirs;
    int64_t start = 0;
    for (size_t i = 0; i < requests.size(); ++i) {
      const int64_t rows = requests[i].max_tokens + 1;
      for (const Beam& beam : searches[i].running()) {
        running.push_back({i, start + beam.slot * rows, rows, beam.tokens});
        for (int64_t row = 0; row < std::ssize(beam.tokens) && beam.slot != beam.parent_slot;
             ++row) {
          parents.push_back(static_cast<int32_t>(start + beam.parent_slot * rows + row));
          heirs.push_back(static_cast<int32_t>(start + beam.slot * rows + row));
        }
      }
      start += requests[i].rules.num_beams * rows;
    }
    if (running.empty()) break;
    Feed feed = generator.pack(running);
    feed.sizes[extents::inherited] = std::ssize(heirs);
    feed.columns[CacheLayout::parents_input] = std::move(parents);
    feed.columns[CacheLayout::heirs_input] = std::move(heirs);
    choose_next(runner, std::move(feed), generator.vocabulary, requests, running);

    const std::vector<int32_t> tokens = runner.chosen_tokens();
    const std::vector<float> scores = runner.chosen_scores();
    size_t first = 0;
    for (BeamSearch& search : searches) {
      const size_t count = search.running().size() * width;
      if (count > 0) search.advance(&tokens[first], &scores[first], width);
      first += count;
    }
  }
  std::vector<std::vector<int32_t>> results;
  std::ranges::transform(searches, std::back_inserter(results), &BeamSearch::best);
  return results;
}

}  // namespace lockstep
