#include <algorithm>
#include <numeric>

#include "tests/kernels/reference_parts.h"

namespace lockstep::testing::reference {

void compute(const Route& k, Mirror& m) {
  const Matrix logits = m[k.logits], probabilities = m[k.probabilities];
  const auto near = [](double value) { return Cell{value, 2 * fp32_slack * value}; };
  for (int64_t i = 0; i < k.logits.rows; ++i) {
    const bool is_there = m[k.tokens](i) >= 0;
    std::vector<int64_t> order(k.logits.cols);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](int64_t e) { return logits(i, e); });
    double total = 0, kept = 0;
    for (const int64_t e : order) total += std::exp(logits(i, e));
    for (const int64_t e : order)
      probabilities.at(i, e) = near(is_there ? std::exp(logits(i, e)) / total : 0);
    for (int64_t j = 0; j < k.choices.cols; ++j) kept += probabilities(i, order[j]);
    for (int64_t j = 0; j < k.choices.cols; ++j) {
      m[k.choices].at(i, j) = {is_there ? order[j] + 1.0 : 0, 0};
      m[k.weights].at(i, j) =
          near(probabilities(i, order[j]) / (k.normalises && is_there ? kept : 1));
    }
  }
}

// By the chain rule: through the division, and then through the softmax.
void compute(const RouteBackward& b, Mirror& m) {
  const Route& k = b.forward;
  const Matrix p = m[k.probabilities], choices = m[k.choices], grads = m[b.grad_weights];
  for (int64_t i = 0; i < b.grad_logits.rows; ++i) {
    std::vector<Total> grad_p(p.stride);
    for (int64_t e = 0; e < p.stride && b.pressures; ++e)
      grad_p[e].add(m[b.pressures](0, e) * m[b.grad_scale](0));
    const int64_t chosen = choices(i, 0) == Route::nobody ? 0 : k.choices.cols;
    const auto expert = [&](int64_t j) { return std::lround(choices(i, j)) - 1; };
    double kept = 0;
    for (int64_t j = 0; j < chosen; ++j) kept += p(i, expert(j));
    for (int64_t j = 0; j < chosen; ++j) {
      grad_p[expert(j)].add(grads(i, j) / (k.normalises ? kept : 1));
      for (int64_t other = 0; other < chosen && k.normalises; ++other) {
        grad_p[expert(other)].add(-grads(i, j) * p(i, expert(j)) / (kept * kept));
      }
    }
    Total mean;
    for (int64_t e = 0; e < p.stride; ++e) mean += grad_p[e] * -p(i, e);
    for (int64_t e = 0; e < p.stride; ++e) {
      grad_p[e] += mean;
      m[b.grad_logits].at(i, e) = (grad_p[e] * p(i, e)).cell();
    }
  }
}

void compute(const SortByExpert& k, Mirror& m) {
  fill(k.places, m, [](int64_t, int64_t) { return Cell{-1, 0}; });
  int64_t place = 0;
  for (int64_t expert = 0; expert < k.offsets.rows; ++expert) {
    m[k.offsets].at(expert) = {static_cast<double>(place), 0};
    for (int64_t i = 0; i < k.choices.count() && expert + 1 < k.offsets.rows; ++i) {
      if (std::lround(m[k.choices](0, i)) != k.first + expert + 1) continue;
      const int64_t row = i / k.choices.cols;
      m[k.sources].at(place) = {static_cast<double>(row), 0};
      m[k.places].at(0, i).value = static_cast<double>(place++);
    }
  }
}

void compute(const Combine& k, Mirror& m) {
  const Matrix x = m[k.x], places = m[k.places], weights = m[k.weights];
  fill(k.out, m, [&](int64_t i, int64_t col) {
    Total total;
    for (int64_t j = 0; j < k.places.cols; ++j) {
      if (places(i, j) >= 0)
        total.add((k.weights ? weights(i, j) : 1) * x(std::lround(places(i, j)), col));
    }
    return total.cell();
  });
}

void compute(const CombineBackward& b, Mirror& m) {
  const Combine& k = b.forward;
  const Matrix x = m[k.x], grad_out = m[b.grad_out], grad_x = m[b.grad_x];
  fill(b.grad_weights, m, [&](int64_t i, int64_t j) {
    const int64_t place = std::lround(m[k.places](i, j));
    Total total;
    for (int64_t col = 0; col < k.x.cols && place >= 0; ++col) {
      total.add(grad_out(i, col) * x(place, col));
      grad_x.at(place, col) = one_term(m[k.weights](i, j) * grad_out(i, col)).cell();
    }
    return total.cell();
  });
}

}  // namespace lockstep::testing::reference
