#include <algorithm>
#include <span>

#include "kernels/cpu/runtime/team.h"
#include "kernels/cpu/runtime/workspace.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

inline double odds_of(std::span<const Candidate> candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.odds;
  return total;
}

// Moves the fewest leading candidates that hold `share` of all their odds to the front, the last of
// them in its place, and gives them. As in quickselect, little is sorted.
inline std::span<Candidate> leaders(std::span<Candidate> all, double share) {
  double goal = share * odds_of(all);
  std::span<Candidate> open = all;
  while (open.size() > 1) {
    const size_t count = open.size() / 4 + (open.size() < 4 ? 1 : 0);  // the odds lie at the front
    std::nth_element(open.begin(), open.begin() + count, open.end());
    const double odds = odds_of(open.first(count));
    // Rounding must not lead on to a token that has no chance.
    if (odds >= goal || open[count].odds == 0) {
      open = open.first(count);
    } else {
      goal -= odds;
      open = open.subspan(count);
    }
  }
  return all.first(open.data() - all.data() + 1);
}

inline int32_t sample(const kernels::ChooseTokens& k, float* logits, float top, float draw,
                      std::span<Candidate> candidates) {
  const Floats steepness = splat(1 / k.sampling.temperature);
  each_vector(0, k.classes, [&](Columns at) LOOP_BODY {
    const Floats gaps = Row(logits)[at] - splat(top);
    float odds[lanes];
    hn::StoreU(hn::IfThenElse(gaps == splat(0), splat(1), exponential(gaps * steepness)), f32s,
               odds);
    for (int64_t i = 0; i < at.count; ++i) {
      candidates[at.first + i] = {logits[at.first + i], static_cast<int32_t>(at.first + i),
                                  odds[i]};
    }
  });
  if (const int64_t top_k = k.sampling.top_k; top_k > 0 && top_k < k.classes) {
    std::partial_sort(candidates.begin(), candidates.begin() + top_k, candidates.end());
    candidates = candidates.first(top_k);
  }
  if (k.sampling.top_p < 1) candidates = leaders(candidates, k.sampling.top_p);
  return leaders(candidates, draw).back().token;
}

inline void take_log_softmax(Row logits, int64_t classes) {
  const Floats top = splat(largest_of(logits, classes));
  const Floats log_total = splat(std::log(
      sum_over(0, classes, [&](Columns at) LOOP_BODY { return exponential(logits[at] - top); })));
  each_vector(0, classes,
              [&](Columns at) LOOP_BODY { logits.store(at, logits[at] - top - log_total); });
}

// By insertion: after the first few tokens, hardly any beats the last that is kept.
inline void keep_first(const float* logits, int64_t classes, std::span<Candidate> kept) {
  for (int32_t token = 0, count = 0; token < classes; ++token) {
    if (count == std::ssize(kept) && !(logits[token] > kept.back().logit)) continue;
    int32_t place = count < std::ssize(kept) ? count++ : count - 1;
    for (; place > 0 && logits[token] > kept[place - 1].logit; --place) {
      kept[place] = kept[place - 1];
    }
    kept[place] = {logits[token], token};
  }
}

// Gives the first token.
inline int32_t choose_token(const kernels::ChooseTokens& k, int64_t row,
                            std::span<Candidate> room) {
  auto* logits = static_cast<float*>(k.logits.at(row));
  const Row scores(logits);
  if (sum_over(0, k.classes, [&](Columns at) LOOP_BODY { return scores[at] * splat(0); }) != 0) {
    return kernels::ChooseTokens::not_finite;
  }
  if (k.scores) take_log_softmax(scores, k.classes);
  const int32_t* ends = k.adjusted_ends.as<int32_t>();
  const float penalty = k.penalties.as<float>()[row];
  for (int32_t i = row > 0 ? ends[row - 1] : 0; i < ends[row]; ++i) {
    const int32_t entry = k.adjusted.as<int32_t>()[i];
    float& logit = logits[entry < 0 ? ~entry : entry];
    logit = entry < 0 ? -infinity : logit < 0 ? logit * penalty : logit / penalty;
  }
  if (k.scores) {
    keep_first(logits, k.classes, room.first(k.scores.cols));
    for (int64_t i = 0; i < k.scores.cols; ++i) {
      *static_cast<float*>(k.scores.at(row, i)) = room[i].logit;
      *static_cast<int32_t*>(k.tokens.at(row, i)) = room[i].token;
    }
    return room[0].token;
  }
  const float top = largest_of(scores, k.classes), draw = k.draws.as<float>()[row];
  if (k.sampling.top_k != 1 && draw > 0 && top > -infinity) {
    return sample(k, logits, top, draw, room);
  }
  return static_cast<int32_t>(std::find(logits, logits + k.classes, top) - logits);
}

inline void run(const kernels::ChooseTokens& k, const Team& team) {
  auto* room = reinterpret_cast<Candidate*>(team.workspace().data());
  team.each_task(k.logits.rows, [&](int64_t row, int thread) {
    *static_cast<int32_t*>(k.tokens.at(row)) =
        choose_token(k, row, std::span(room + thread * k.classes, k.classes));
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
