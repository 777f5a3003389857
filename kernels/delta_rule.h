#pragma once

#include <cmath>

#include "core/random.h"
#include "kernels/kernels.h"

// The delta rule in chunks, for both back ends: Yang, Kautz and Hatamizadeh, "Gated Delta
// Networks", 2025.
//
// In a chunk that starts from the memory S, let f_i be how far S has faded by token i, and D_ij how
// far token j's entry has, for j <= i. The tokens' errors E, and what they write, U = beta E, solve
//   E = V - f K S - (D * K K^T, below the diagonal) U.
// Then out = f Q S + (D * Q K^T) U, and the next memory is f_last S + K^T (D_last U).
namespace lockstep::kernels::delta {

inline constexpr int chunk = DeltaRule::chunk;

// In fp32 scratch. Its transpose is a view.
struct Sheet {
  float* data;
  int row_stride;
  int col_stride = 1;

  constexpr float& operator()(int row, int col) const {
    return data[row * row_stride + col * col_stride];
  }
  constexpr Sheet transposed() const { return {data, col_stride, row_stride}; }
};

// Where one task's sheets lie in its scratch. Rows are padded to whole vectors.
struct Layout {
  enum Square { decay, key_products, query_products, inverse, mix, grad_solved, squares };
  enum Keyed { q, k, grad_q, grad_k, as_query, as_reader, as_writer, keyed };
  enum Valued { residual, error, written, term, grad_out, grad_error, valued };
  enum Number { rate, log_fade, fade, lasting, beta, q_scale, k_scale, slope, numbers };

  int key_size, value_size, group;
  int key_pitch = static_cast<int>(round_up(key_size, 32));
  int value_pitch = static_cast<int>(round_up(value_size, 32));

  explicit constexpr Layout(const DeltaRule& rule)
      : key_size(static_cast<int>(rule.key_size)),
        value_size(static_cast<int>(rule.value_size())),
        group(static_cast<int>(rule.heads() / rule.key_heads)) {}

  constexpr int keyed_at(int which) const {
    return chunk * (numbers + squares * chunk + which * key_pitch);
  }
  constexpr int valued_at(int which) const { return keyed_at(keyed) + which * chunk * value_pitch; }
  // The memory, a spare one for transposing, and then the gradient of each in the group.
  constexpr int64_t memory_at(int which) const {
    return valued_at(valued) + int64_t{which} * key_pitch * value_pitch;
  }
  constexpr int64_t floats() const { return memory_at(2 + group); }
};

// A Crew is the threads that share a task. Each of these ends when all of them have done it:
//   each(count, body)
//   multiply(a, b, c, rows, cols, depth, adds)       c = or += a b
//   blend(to, rows, cols, x, factor, y, y's factor)  factors are functions of the row
//   load(tensor, row, col, rows, cols, sheet), and store(...) for the way back
// These are for one thread: dot(a, b, count), get(tensor, row, col), set(tensor, row, col, value).
template <class Crew>
class Task {
 public:
  LOCKSTEP_DEVICE Task(const DeltaRule& rule, const Layout& layout, float* scratch,
                       const Crew& crew, int64_t sequence)
      : rule_(rule), at_(layout), scratch_(scratch), crew_(crew), sequence_(sequence) {
    const auto* offsets = static_cast<const int32_t*>(rule.offsets.data);
    first_ = offsets[sequence];
    end_ = offsets[sequence + 1];
  }

  LOCKSTEP_DEVICE void forward(int head) {
    if (first_ == end_) return;
    const bool lasts = rule_.memories.cols > 0;
    const int64_t slot = lasts ? static_cast<const int32_t*>(rule_.slots.data)[sequence_] : 0;
    const bool goes_on = lasts && static_cast<const int32_t*>(rule_.positions.data)[first_] > 0;
    goes_on ? copy(stored(rule_.memories, slot, head), memory()) : clear(memory());
    for (row_ = first_; row_ < end_; row_ += chunk) {
      if (rule_.states.cols > 0 && row_ > first_) copy(memory(), state(head));
      take_keys(head / at_.group);
      solve(head);
      const Sheet out = valued(Layout::grad_out), written = valued(Layout::written);
      crew_.multiply(keyed(Layout::q), memory(), out, rows_, values(), keys(), false);
      scale(out, out, values(), number(Layout::fade));
      crew_.multiply(square(Layout::mix), written, out, rows_, values(), rows_, true);
      crew_.store(rule_.out, row_, head * values(), rows_, values(), out);

      scale(written, written, values(), number(Layout::lasting));
      fade(memory());
      crew_.multiply(keyed(Layout::k).transposed(), written, memory(), keys(), values(), rows_,
                     true);
    }
    if (lasts) copy(memory(), stored(rule_.memories, slot, head));
  }

  // For all the heads that read these queries and keys.
  LOCKSTEP_DEVICE void backward(const DeltaRuleBackward& back, int key_head) {
    if (first_ == end_) return;
    for (int member = 0; member < at_.group; ++member) clear(memory(2 + member));
    for (row_ = first_ + (end_ - 1 - first_) / chunk * chunk; row_ >= first_; row_ -= chunk) {
      take_keys(key_head);
      for (int member = 0; member < at_.group; ++member) {
        const int head = key_head * at_.group + member;
        row_ > first_ ? copy(state(head), memory()) : clear(memory());
        solve(head);
        carry_back(back, head, memory(2 + member));
        carry_back_gates(back, head);
        collect(member == 0);
      }
      undo_scaling(back, Layout::q, key_head, static_cast<float>(keys()));
      undo_scaling(back, Layout::k, static_cast<int>(rule_.key_heads) + key_head, 1);
    }
  }

 private:
  LOCKSTEP_DEVICE int keys() const { return at_.key_size; }
  LOCKSTEP_DEVICE int values() const { return at_.value_size; }
  LOCKSTEP_DEVICE float* number(int which) const { return scratch_ + which * chunk; }
  LOCKSTEP_DEVICE Sheet square(int which) const {
    return {number(Layout::numbers + which * chunk), chunk};
  }
  LOCKSTEP_DEVICE Sheet keyed(int which) const {
    return {scratch_ + at_.keyed_at(which), at_.key_pitch};
  }
  LOCKSTEP_DEVICE Sheet valued(int which) const {
    return {scratch_ + at_.valued_at(which), at_.value_pitch};
  }
  LOCKSTEP_DEVICE Sheet memory(int which = 0) const {
    return {scratch_ + at_.memory_at(which), at_.value_pitch};
  }
  LOCKSTEP_DEVICE Sheet stored(const Tensor& all, int64_t row, int head) const {
    return {static_cast<float*>(all.data) + row * all.stride + int64_t{head} * keys() * values(),
            values()};
  }
  LOCKSTEP_DEVICE Sheet state(int head) const {
    return stored(rule_.states, row_ / chunk - 1, head);
  }
  LOCKSTEP_DEVICE int value_column(int head) const {
    return 2 * static_cast<int>(rule_.key_heads) * keys() + head * values();
  }

  LOCKSTEP_DEVICE void times(Sheet from, Sheet to, float factor) const {
    crew_.blend(
        to, keys(), values(), from, [=](int) { return factor; }, Sheet{}, [](int) { return 0.0f; });
  }
  LOCKSTEP_DEVICE void copy(Sheet from, Sheet to) const { times(from, to, 1); }
  LOCKSTEP_DEVICE void clear(Sheet to) const { times(Sheet{}, to, 0); }
  LOCKSTEP_DEVICE void fade(Sheet one) const { times(one, one, number(Layout::fade)[rows_ - 1]); }
  LOCKSTEP_DEVICE void scale(Sheet from, Sheet to, int cols, const float* factors,
                             float sign = 1) const {
    crew_.blend(
        to, rows_, cols, from, [=](int i) { return sign * factors[i]; }, Sheet{},
        [](int) { return 0.0f; });
  }
  template <class Body>
  LOCKSTEP_DEVICE void each_pair(const Body& body) const {
    crew_.each(rows_ * chunk, [&](int index) {
      if (index % chunk < rows_) body(index / chunk, index % chunk);
    });
  }

  LOCKSTEP_DEVICE void take_keys(int key_head) {
    rows_ = end_ - row_ < chunk ? end_ - row_ : chunk;
    const Sheet q = keyed(Layout::q), k = keyed(Layout::k);
    crew_.load(rule_.qkv, row_, key_head * keys(), rows_, keys(), q);
    crew_.load(rule_.qkv, row_, (rule_.key_heads + key_head) * keys(), rows_, keys(), k);
    crew_.each(rows_, [&](int i) {
      constexpr float epsilon = 1e-6f;
      const float size = static_cast<float>(keys());
      number(Layout::q_scale)[i] =
          1 / sqrtf(size * (crew_.dot(&q(i, 0), &q(i, 0), keys()) + epsilon));
      number(Layout::k_scale)[i] = 1 / sqrtf(crew_.dot(&k(i, 0), &k(i, 0), keys()) + epsilon);
    });
    scale(q, q, keys(), number(Layout::q_scale));
    scale(k, k, keys(), number(Layout::k_scale));
    crew_.multiply(k, k.transposed(), square(Layout::key_products), rows_, rows_, keys(), false);
    crew_.multiply(q, k.transposed(), square(Layout::query_products), rows_, rows_, keys(), false);
  }

  LOCKSTEP_DEVICE float step_input(int i, int head) const {
    return crew_.get(rule_.gates, row_ + i, rule_.heads() + head) +
           crew_.get(rule_.step_biases, 0, head);
  }

  // Subnormal numbers would slow every product that they enter.
  static LOCKSTEP_DEVICE float faded(float logarithm) {
    return logarithm < -40 ? 0 : expf(logarithm);
  }

  LOCKSTEP_DEVICE void take_gates(int head) const {
    float *rates = number(Layout::rate), *logs = number(Layout::log_fade);
    crew_.each(rows_, [&](int i) {
      const float x = step_input(i, head);
      rates[i] =
          -expf(crew_.get(rule_.log_rates, 0, head)) * (fmaxf(x, 0) + log1pf(expf(-fabsf(x))));
      number(Layout::beta)[i] = 1 / (1 + expf(-crew_.get(rule_.gates, row_ + i, head)));
    });
    // Each entry's fading is summed from its own token on: a difference of long sums would cancel.
    const Sheet decay = square(Layout::decay);
    crew_.each(rows_, [&](int j) {
      float sum = 0;
      for (int i = 0; i < rows_; ++i) {
        sum += i > j ? rates[i] : 0;
        decay(i, j) = i < j ? 0 : faded(sum);
        if (j == 0) logs[i] = rates[0] + sum;
      }
      number(Layout::lasting)[j] = faded(sum);
    });
    crew_.each(rows_, [&](int i) { number(Layout::fade)[i] = faded(logs[i]); });
  }

  // Finds E and U, through the inverse of the triangular system.
  LOCKSTEP_DEVICE void solve(int head) const {
    take_gates(head);
    const Sheet decay = square(Layout::decay), inverse = square(Layout::inverse);
    const Sheet system = square(Layout::grad_solved);
    const float *betas = number(Layout::beta), *fades = number(Layout::fade);
    each_pair([&](int i, int j) {
      square(Layout::mix)(i, j) = decay(i, j) * square(Layout::query_products)(i, j);
      system(i, j) = decay(i, j) * square(Layout::key_products)(i, j) * betas[j];
      inverse(j, i) = i == j ? 1 : 0;
    });
    // It is kept transposed, so that these sums run along rows.
    crew_.each(rows_, [&](int j) {
      for (int i = j + 1; i < rows_; ++i) {
        const float sum = crew_.dot(&system(i, j), &inverse(j, j), i - j);
        inverse(j, i) = fabsf(sum) < 1e-18f ? 0 : -sum;
      }
    });

    const Sheet residual = valued(Layout::residual), known = valued(Layout::term);
    crew_.load(rule_.qkv, row_, value_column(head), rows_, values(), residual);
    crew_.multiply(keyed(Layout::k), memory(), known, rows_, values(), keys(), false);
    crew_.blend(
        residual, rows_, values(), residual, [](int) { return 1.0f; }, known,
        [=](int i) { return -fades[i]; });
    crew_.multiply(inverse.transposed(), residual, valued(Layout::error), rows_, values(), rows_,
                   false);
    scale(valued(Layout::error), valued(Layout::written), values(), betas);
  }

  // A key reads the memory for its token's error, and writes to it. Their gradients are kept apart,
  // since the gates' follow from them. `grad_memory` is the next chunk's, and becomes this one's.
  LOCKSTEP_DEVICE void carry_back(const DeltaRuleBackward& back, int head,
                                  Sheet grad_memory) const {
    const Sheet q = keyed(Layout::q), k = keyed(Layout::k), written = valued(Layout::written);
    const Sheet grad_out = valued(Layout::grad_out), grad_error = valued(Layout::grad_error);
    const Sheet term = valued(Layout::term), as_writer = keyed(Layout::as_writer);
    const Sheet mix = square(Layout::mix), grad_solved = square(Layout::grad_solved);
    crew_.load(back.grad_out, row_, head * values(), rows_, values(), grad_out);
    crew_.multiply(k, grad_memory, term, rows_, values(), keys(), false);
    scale(term, term, values(), number(Layout::lasting));
    crew_.multiply(mix.transposed(), grad_out, term, rows_, values(), rows_, true);
    scale(term, term, values(), number(Layout::beta));
    crew_.multiply(square(Layout::inverse), term, grad_error, rows_, values(), rows_, false);
    crew_.store(back.grad_qkv, row_, value_column(head), rows_, values(), grad_error);
    crew_.each(rows_, [&](int i) {
      const float through = crew_.dot(&grad_error(i, 0), &valued(Layout::error)(i, 0), values());
      crew_.set(back.grad_gates, row_ + i, head, (1 - number(Layout::beta)[i]) * through);
    });

    crew_.multiply(grad_out, written.transposed(), mix, rows_, rows_, values(), false);
    crew_.multiply(grad_error, written.transposed(), grad_solved, rows_, rows_, values(), false);
    each_pair([&](int i, int j) {
      mix(i, j) *= square(Layout::decay)(i, j);
      grad_solved(i, j) *= j < i ? -square(Layout::decay)(i, j) : 0;
    });
    scale(grad_out, grad_out, values(), number(Layout::fade));
    scale(grad_error, grad_error, values(), number(Layout::fade), -1);
    scale(written, written, values(), number(Layout::lasting));
    const Sheet as_query = keyed(Layout::as_query), as_reader = keyed(Layout::as_reader);
    crew_.multiply(grad_out, memory().transposed(), as_query, rows_, keys(), values(), false);
    crew_.multiply(grad_error, memory().transposed(), as_reader, rows_, keys(), values(), false);
    crew_.multiply(written, grad_memory.transposed(), as_writer, rows_, keys(), values(), false);
    find_slopes(grad_memory);

    crew_.multiply(mix, k, as_query, rows_, keys(), rows_, true);
    crew_.multiply(grad_solved, k, as_reader, rows_, keys(), rows_, true);
    crew_.multiply(mix.transposed(), q, as_writer, rows_, keys(), rows_, true);
    crew_.multiply(grad_solved.transposed(), k, as_writer, rows_, keys(), rows_, true);
    fade(grad_memory);
    crew_.multiply(q.transposed(), grad_out, grad_memory, keys(), values(), rows_, true);
    crew_.multiply(k.transposed(), grad_error, grad_memory, keys(), values(), rows_, true);
  }

  // A token's rate fades whatever was written before it, for all that is read from it on. The
  // gradient is the sum of those paths, none of which cancels another.
  LOCKSTEP_DEVICE void find_slopes(Sheet grad_memory) const {
    const Sheet q = keyed(Layout::q), k = keyed(Layout::k), paths = square(Layout::inverse);
    const Sheet ends{&valued(Layout::term)(0, 0), chunk};  // in, out, and past the chunk
    crew_.each(rows_, [&](int i) {
      ends(0, i) = crew_.dot(&q(i, 0), &keyed(Layout::as_query)(i, 0), keys()) +
                   crew_.dot(&k(i, 0), &keyed(Layout::as_reader)(i, 0), keys());
      ends(1, i) = crew_.dot(&k(i, 0), &keyed(Layout::as_writer)(i, 0), keys());
      ends(2, i) = 0;
      for (int key = i; key < keys(); key += rows_) {
        ends(2, i) += crew_.dot(&memory()(key, 0), &grad_memory(key, 0), values());
      }
      float earlier = 0;
      for (int j = 0; j <= i; ++j) {
        paths(i, j) = earlier;
        earlier += square(Layout::mix)(i, j) * square(Layout::query_products)(i, j) +
                   square(Layout::grad_solved)(i, j) * square(Layout::key_products)(i, j);
      }
    });
    crew_.each(rows_, [&](int token) {
      float sum = 0;
      for (int i = 0; i < rows_; ++i) {
        sum += i < token ? ends(1, i) : ends(0, i) + paths(i, token);
        sum += number(Layout::fade)[rows_ - 1] * ends(2, i);
      }
      number(Layout::slope)[token] = sum;
    });
  }

  LOCKSTEP_DEVICE void carry_back_gates(const DeltaRuleBackward& back, int head) const {
    crew_.each(rows_, [&](int i) {
      const float slope = number(Layout::slope)[i];
      const float grad =
          -slope * expf(crew_.get(rule_.log_rates, 0, head)) / (1 + expf(-step_input(i, head)));
      crew_.set(back.grad_gates, row_ + i, rule_.heads() + head, grad);
      crew_.set(back.bias_terms, row_ + i, head, grad);
      crew_.set(back.rate_terms, row_ + i, head, slope * number(Layout::rate)[i]);
    });
  }

  LOCKSTEP_DEVICE void collect(bool is_first) const {
    const auto add = [&](int from, int to, bool adds) {
      const auto one = [](int) { return 1.0f; };
      crew_.blend(keyed(to), rows_, keys(), keyed(from), one, adds ? keyed(to) : Sheet{}, one);
    };
    add(Layout::as_query, Layout::grad_q, !is_first);
    add(Layout::as_reader, Layout::grad_k, !is_first);
    add(Layout::as_writer, Layout::grad_k, true);
  }

  // `stretch` is 1 over the squared length that the rows were scaled to.
  LOCKSTEP_DEVICE void undo_scaling(const DeltaRuleBackward& back, int which, int column,
                                    float stretch) const {
    const Sheet unit = keyed(which), grad = keyed(Layout::grad_q + which);
    const float* scales = number(Layout::q_scale + which);
    float* along = number(Layout::slope);
    crew_.each(rows_,
               [&](int i) { along[i] = stretch * crew_.dot(&unit(i, 0), &grad(i, 0), keys()); });
    crew_.blend(
        grad, rows_, keys(), grad, [=](int i) { return scales[i]; }, unit,
        [=](int i) { return -scales[i] * along[i]; });
    crew_.store(back.grad_qkv, row_, column * keys(), rows_, keys(), grad);
  }

  const DeltaRule& rule_;
  const Layout& at_;
  float* scratch_;
  const Crew& crew_;
  int64_t sequence_;
  int first_ = 0;  // of the sequence's rows
  int end_ = 0;
  int row_ = 0;  // the current chunk
  int rows_ = 0;
};

}  // namespace lockstep::kernels::delta
