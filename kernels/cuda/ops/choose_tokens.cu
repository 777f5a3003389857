// A block for each row. Nothing is sorted: each cut through the ranking is found by bisection, with
// a pass over the row, which stays in the L2 cache, for each halving.
#include <bit>

#include "kernels/cuda/simt/access.cuh"

namespace lockstep::cuda {
namespace {

constexpr int threads_for_a_row = 512;

// Greater for the token that is ranked earlier, and never 0.
using Key = uint64_t;

struct Greatest {
  static constexpr Key identity = 0;
  __device__ Key operator()(Key a, Key b) const { return greater(a, b); }
};

class Ranking {
 public:
  __device__ Ranking(const float* logits, int classes) : logits_(logits), classes_(classes) {
    first_ = after(~Key{0});
  }

  __device__ Key first() const { return first_; }
  __device__ Key after(Key key) const {
    Key next = 0;
    for (int token = thread_index(); token < classes_; token += block_threads()) {
      if (const Key own = key_of(token); own < key) next = greater(next, own);
    }
    return over_block<Greatest>(next);
  }
  static __device__ int token_of(Key key) { return static_cast<int>(~static_cast<uint32_t>(key)); }

  // The last of the fewest leading tokens that weigh `goal`, given that those down to `low` do.
  template <class Weight>
  __device__ Key last_to_reach(double goal, Key low, Weight weight_of) const {
    for (Key high = first_; low < high;) {
      const Key middle = high - (high - low) / 2;
      Key nearest[2] = {};  // above the middle, as its complement, and below
      const bool reaches = weigh(middle, weight_of, nearest) >= goal;
      reduce_block<Greatest>(nearest);
      low = reaches ? ~nearest[0] : low;
      high = reaches ? high : nearest[1];
    }
    return low;
  }

  template <class Weight>
  __device__ double weigh(Key last, Weight weight_of) const {
    Key unused[2] = {};
    return weigh(last, weight_of, unused);
  }

 private:
  __device__ Key key_of(int token) const {
    const auto bits = std::bit_cast<uint32_t>(logits_[token] + 0.0f);  // -0 becomes 0
    const uint32_t ordered = bits >> 31 != 0 ? ~bits : bits | 1U << 31;
    return Key{ordered} << 32 | ~static_cast<uint32_t>(token);
  }

  template <class Weight>
  __device__ __forceinline__ double weigh(Key last, Weight weight_of, Key (&nearest)[2]) const {
    double total = 0;
    for (int token = thread_index(); token < classes_; token += block_threads()) {
      const Key key = key_of(token);
      if (key >= last) total += weight_of(logits_[token]);
      nearest[0] = greater(nearest[0], key >= last ? ~key : 0);
      nearest[1] = greater(nearest[1], key >= last ? 0 : key);
    }
    return over_block<Add>(total);
  }

  const float* logits_;
  int classes_;
  Key first_ = 0;
};

__device__ __forceinline__ void take_log_softmax(float* logits, int classes) {
  float top = -INFINITY, total = 0;
  for (int token = thread_index(); token < classes; token += block_threads()) {
    top = fmaxf(top, logits[token]);
  }
  top = over_block<Max>(top);
  for (int token = thread_index(); token < classes; token += block_threads()) {
    total += fast_exp2((logits[token] - top) * log2_e);
  }
  const float log_total = logf(over_block<Add>(total));
  for (int token = thread_index(); token < classes; token += block_threads()) {
    logits[token] = logits[token] - top - log_total;
  }
}

__global__ void __launch_bounds__(threads_for_a_row, 1) choose_tokens(kernels::ChooseTokens k) {
  const int64_t row = block_index();
  const int classes = static_cast<int>(k.classes);
  float* logits = elements<float>(k.logits) + row * k.logits.cols;
  int32_t& result = elements<int32_t>(k.tokens)[row * k.tokens.cols];

  float poison = 0;  // NaN after any logit that is not finite
  for (int token = thread_index(); token < classes; token += block_threads()) {
    poison += logits[token] * 0;
  }
  if (over_block<Add>(poison) != 0) {
    if (thread_index() == 0) result = kernels::ChooseTokens::not_finite;
    return;
  }

  if (present(k.scores)) take_log_softmax(logits, classes);
  __syncthreads();
  const int32_t* ends = elements<int32_t>(k.adjusted_ends);
  const float penalty = elements<float>(k.penalties)[row];
  for (int i = (row > 0 ? ends[row - 1] : 0) + thread_index(); i < ends[row];
       i += block_threads()) {
    const int32_t entry = elements<int32_t>(k.adjusted)[i];
    float& logit = logits[entry < 0 ? ~entry : entry];
    logit = entry < 0 ? -INFINITY : logit < 0 ? logit * penalty : logit / penalty;
  }
  __syncthreads();

  const Ranking ranking(logits, classes);
  if (present(k.scores)) {
    Key key = ranking.first();
    for (int64_t i = row * k.scores.cols; i < (row + 1) * k.scores.cols; ++i) {
      if (thread_index() == 0) {
        elements<int32_t>(k.tokens)[i] = Ranking::token_of(key);
        elements<float>(k.scores)[i] = logits[Ranking::token_of(key)];
      }
      key = ranking.after(key);
    }
    return;
  }
  const float top = logits[Ranking::token_of(ranking.first())];
  const float draw = elements<float>(k.draws)[row];
  Key last = ranking.first();
  if (k.sampling.top_k != 1 && draw > 0 && top > -INFINITY) {
    const float steepness = log2_e / k.sampling.temperature;
    const auto odds = [&](float logit) {
      return logit == top ? 1 : fast_exp2((logit - top) * steepness);
    };
    last = 0;
    if (const int64_t top_k = k.sampling.top_k; top_k > 0 && top_k < classes) {
      last = ranking.last_to_reach(static_cast<double>(top_k), last, [](float) { return 1.0f; });
    }
    if (k.sampling.top_p < 1) {
      last = ranking.last_to_reach(k.sampling.top_p * ranking.weigh(last, odds), last, odds);
    }
    last = ranking.last_to_reach(draw * ranking.weigh(last, odds), last, odds);
  }
  if (thread_index() == 0) result = Ranking::token_of(last);
}

}  // namespace

void run(const Context& context, const kernels::ChooseTokens& choice) {
  const int threads = threads_for(ceil_div(choice.classes, 8), threads_for_a_row);
  launch(context, choose_tokens, {choice.logits.rows, threads}, choice);
}

}  // namespace lockstep::cuda
