// The delta rule token by token, as it is defined, and so without the kernels' algebra.
#include <algorithm>
#include <numeric>

#include "tests/kernels/reference_parts.h"

namespace lockstep::testing::reference {
namespace {

using Vector = std::vector<double>;

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Vector row_of(const Matrix& all, int64_t row, int64_t first, int64_t count) {
  Vector values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = all(row, first + i);
  return values;
}

void add_scaled(Vector& to, double factor, const Vector& x) {
  for (size_t i = 0; i < x.size(); ++i) to[i] += factor * x[i];
}

// A head's memory, by key.
struct Memory : std::vector<Vector> {
  explicit Memory(const DeltaRule& k) : vector(k.key_size, Vector(k.value_size())) {}

  Vector read(const Vector& key) const {
    Vector value(front().size());
    for (size_t i = 0; i < size(); ++i) add_scaled(value, key[i], at(i));
    return value;
  }
  Vector match(const Vector& value) const {
    Vector key;
    for (const Vector& row : *this) key.push_back(dot(row, value));
    return key;
  }
  void write(const Vector& key, double factor, const Vector& value) {
    for (size_t i = 0; i < size(); ++i) add_scaled(at(i), factor * key[i], value);
  }
  void fade(double factor) {
    for (Vector& row : *this) add_scaled(row, factor - 1, Vector(row));
  }
  template <class Visit>
  void each_cell(const Matrix& all, int64_t row, int64_t head, const Visit& visit) {
    auto col = static_cast<int64_t>(head * size() * front().size());
    for (Vector& own : *this) {
      for (double& value : own) visit(value, all.at(row, col++));
    }
  }
};

// One of its vectors, scaled to a length.
struct Scaled {
  int64_t column;
  Vector unit;
  double length, factor;

  Scaled(const Matrix& qkv, int64_t row, int64_t first, int64_t size, double wanted)
      : column(first), unit(size), length(wanted) {
    const Vector raw = row_of(qkv, row, first, size);
    factor = wanted / std::sqrt(dot(raw, raw) + 1e-6);
    add_scaled(unit, factor, raw);
  }
  void carry_back(Vector grad, const Matrix& grads, int64_t row) const {
    add_scaled(grad, -dot(grad, unit) / (length * length), unit);
    for (size_t i = 0; i < grad.size(); ++i) grads.at(row, column + i).value += factor * grad[i];
  }
};

struct Token {
  int64_t row;
  Scaled q, k;
  int64_t value_column;
  double step, rate, beta;
  Memory faded;
  Vector error;

  // It moves the memory on.
  Token(const DeltaRule& rule, Mirror& m, int64_t own, int64_t head, Memory& memory)
      : row(own),
        q(m[rule.qkv], row, key_head(rule, head) * rule.key_size, rule.key_size,
          1 / std::sqrt(rule.key_size)),
        k(m[rule.qkv], row, (rule.key_heads + key_head(rule, head)) * rule.key_size, rule.key_size,
          1),
        value_column(2 * rule.key_heads * rule.key_size + head * rule.value_size()),
        step(m[rule.gates](row, rule.heads() + head) + m[rule.step_biases](0, head)),
        rate(-std::exp(m[rule.log_rates](0, head)) * std::log1p(std::exp(step))),
        beta(1 / (1 + std::exp(-m[rule.gates](row, head)))),
        faded(memory),
        error(row_of(m[rule.qkv], row, value_column, rule.value_size())) {
    faded.fade(std::exp(rate));
    add_scaled(error, -1, faded.read(k.unit));
    (memory = faded).write(k.unit, beta, error);
  }
  static int64_t key_head(const DeltaRule& rule, int64_t head) {
    return head / (rule.heads() / rule.key_heads);
  }
};

// Calls body(sequence, its first row, its end, head), for those that have rows.
template <class Body>
void each_head(const DeltaRule& k, Mirror& m, const Body& body) {
  for (int64_t s = 0; s < k.sequences(); ++s) {
    const int64_t first = std::lround(m[k.offsets](s)), end = std::lround(m[k.offsets](s + 1));
    for (int64_t head = 0; head < k.heads() && first < end; ++head) body(s, first, end, head);
  }
}

void set_to_zeros(const Tensor& tensor, Mirror& m) {
  fill(tensor, m, [](int64_t, int64_t) { return Cell{0, 0}; });
}

// An element has passed through a whole sequence's sums, so its error goes with the largest one.
void allow_rounding(const Tensor& tensor, Mirror& m) {
  const Matrix all = m[tensor];
  double largest = 0;
  for (int64_t i = 0; i < tensor.count(); ++i) {
    if (all.at(0, i).written()) largest = std::max(largest, std::abs(all(0, i)));
  }
  for (int64_t i = 0; i < tensor.count(); ++i) {
    if (all.at(0, i).written()) all.at(0, i).slack = 4 * fp32_slack * largest;
  }
}

}  // namespace

void compute(const CausalConvolution& k, Mirror& m) {
  const Matrix x = m[k.x], weight = m[k.weight], positions = m[k.positions];
  fill(k.out, m, [&](int64_t i, int64_t j) {
    const int64_t place = k.places ? std::lround(m[k.places](i)) : i;
    Total total;
    for (int64_t d = 0; d < k.weight.cols && d <= positions(i); ++d) {
      total.add(weight(j, k.weight.cols - 1 - d) * x(place - d, j));
    }
    return total.cell();
  });
}

void compute(const CausalConvolutionBackward& b, Mirror& m) {
  const CausalConvolution& k = b.forward;
  const Matrix x = m[k.x], weight = m[k.weight], positions = m[k.positions];
  const Matrix grad = m[b.grad_out], old = m[b.grad_weight.tensor];
  fill(b.grad_x, m, [&](int64_t i, int64_t j) {
    Total total;
    for (int64_t d = 0; d < k.weight.cols && i + d < k.x.rows; ++d) {
      if (d <= positions(i + d)) total.add(weight(j, k.weight.cols - 1 - d) * grad(i + d, j));
    }
    return total.cell();
  });
  fill(b.grad_weight.tensor, m, [&](int64_t channel, int64_t tap) {
    const int64_t d = k.weight.cols - 1 - tap;
    Total total = starting_from(old, b.grad_weight.accumulate, channel, tap);
    for (int64_t i = 0; i < k.x.rows; ++i) {
      if (d <= positions(i)) total.add(grad(i, channel) * x(i - d, channel));
    }
    return total.cell();
  });
}

void compute(const DeltaRule& k, Mirror& m) {
  const auto keep = [](double value, Cell& cell) { cell = {value, 0}; };
  set_to_zeros(k.out, m);
  each_head(k, m, [&](int64_t sequence, int64_t first, int64_t end, int64_t head) {
    Memory memory(k);
    const int64_t slot = k.memories ? std::lround(m[k.slots](sequence)) : 0;
    if (k.memories && m[k.positions](first) > 0) {
      memory.each_cell(m[k.memories], slot, head,
                       [](double& value, const Cell& cell) { value = cell.value; });
    }
    for (int64_t row = first; row < end; ++row) {
      if (k.states && row > first && (row - first) % DeltaRule::chunk == 0) {
        memory.each_cell(m[k.states], row / DeltaRule::chunk - 1, head, keep);
      }
      const Token token(k, m, row, head, memory);
      int64_t col = head * k.value_size();
      for (const double value : memory.read(token.q.unit)) m[k.out].at(row, col++).value = value;
    }
    if (k.memories) memory.each_cell(m[k.memories], slot, head, keep);
  });
  for (const Tensor& result : {k.out, k.states, k.memories}) allow_rounding(result, m);
}

void compute(const DeltaRuleBackward& b, Mirror& m) {
  const DeltaRule& k = b.forward;
  const Tensor results[] = {b.grad_qkv, b.grad_gates, b.rate_terms, b.bias_terms};
  for (const Tensor& result : results) set_to_zeros(result, m);
  each_head(k, m, [&](int64_t, int64_t first, int64_t end, int64_t head) {
    Memory memory(k), grad(k);
    std::vector<Token> tokens;
    for (int64_t row = first; row < end; ++row) tokens.emplace_back(k, m, row, head, memory);
    for (auto t = tokens.rbegin(); t != tokens.rend(); ++t) {
      const Vector grad_out = row_of(m[b.grad_out], t->row, head * k.value_size(), k.value_size());
      (memory = t->faded).write(t->k.unit, t->beta, t->error);
      t->q.carry_back(memory.match(grad_out), m[b.grad_qkv], t->row);
      grad.write(t->q.unit, 1, grad_out);

      const Vector grad_written = grad.read(t->k.unit);
      Vector grad_key(k.key_size);
      add_scaled(grad_key, t->beta, grad.match(t->error));
      add_scaled(grad_key, -t->beta, t->faded.match(grad_written));
      t->k.carry_back(grad_key, m[b.grad_qkv], t->row);
      for (int64_t i = 0; i < k.value_size(); ++i) {
        m[b.grad_qkv].at(t->row, t->value_column + i).value = t->beta * grad_written[i];
      }
      m[b.grad_gates].at(t->row, head).value =
          dot(grad_written, t->error) * t->beta * (1 - t->beta);
      grad.write(t->k.unit, -t->beta, grad_written);

      double slope = 0;
      for (int64_t i = 0; i < k.key_size; ++i) slope += dot(grad[i], t->faded[i]);
      grad.fade(std::exp(t->rate));
      m[b.rate_terms].at(t->row, head).value = slope * t->rate;
      m[b.bias_terms].at(t->row, head).value = m[b.grad_gates].at(t->row, k.heads() + head).value =
          -slope * std::exp(m[k.log_rates](0, head)) / (1 + std::exp(-t->step));
    }
  });
  for (const Tensor& result : results) allow_rounding(result, m);
}

}  // namespace lockstep::testing::reference
