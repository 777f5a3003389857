#include <algorithm>
#include <functional>
#include <limits>

#include "tests/kernels/reference.h"

namespace lockstep::testing::reference {
namespace {

struct VisibleKey {
  int64_t row = 0;
  int64_t bias_column = 0;
  double score = 0;
  double keep = 0;
};

// One query of one head.
struct Query {
  int64_t row = 0;
  int64_t head = 0;
  int64_t column = 0;      // its head's first, in q
  int64_t key_column = 0;  // and in k and v
  std::vector<VisibleKey> keys;
  // A probability's relative error: that of its score, and of being rounded to 16 bits for a
  // tensor core.
  double error = 0;
};

// Of a huge problem only every 31st row of each result is computed. That meets every tile twice,
// and in time each place in one.
int64_t spacing_of(const kernels::Attention& k) {
  return k.q.count() * k.longest_key > 200'000'000 ? 31 : 1;
}

void allow_any_between(int64_t spacing, const Tensor& tensor, Mirror& m) {
  const Matrix matrix = m[tensor];
  const Cell any_finite{0, std::numeric_limits<float>::max()};
  for (int64_t row = 0; row < tensor.rows; ++row) {
    if (row % spacing != 0) std::fill_n(&matrix.at(row), tensor.cols, any_finite);
  }
}

// A query between the computed rows matters only to the gradients of the computed keys.
void each_query(const kernels::Attention& k, Mirror& m, bool for_keys,
                const std::function<void(const Query&)>& body) {
  const int64_t spacing = spacing_of(k);
  const Matrix q = m[k.q], keys = m[k.k], bias = m[k.bias], row_keys = m[k.mask.row_keys];
  for (int64_t s = 0; s < k.sequences(); ++s) {
    const int64_t first_key = std::lround(m[k.key_offsets](s));
    const int64_t key_count =
        std::lround(k.key_counts ? m[k.key_counts](s) : m[k.key_offsets](s + 1) - first_key);
    const int64_t end = std::lround(m[k.query_offsets](s + 1));
    const int64_t prefix = k.prefix ? std::lround(m[k.prefix](s)) : 0;
    for (int64_t row = std::lround(m[k.query_offsets](s)); row < end; ++row) {
      const bool between = row % spacing != 0;
      if (between && !for_keys) continue;
      const int64_t position = key_count - (end - row);
      for (int64_t head = 0; head < k.heads(); ++head) {
        const int64_t key_head = head / (k.heads() / k.key_heads());
        Query query{row, head, head * k.head_size, key_head * k.head_size};
        for (int64_t j = 0; j < key_count; ++j) {
          if (k.causal && j > position && j >= prefix) continue;
          if (k.window > 0 && std::abs(j - position) >= k.window) continue;
          if (between && (first_key + j) % spacing != 0) continue;
          VisibleKey key{.row = first_key + j, .keep = keep_factor(k.mask, row_keys, row, j, head)};
          Total score;
          for (int64_t d = 0; d < k.head_size; ++d) {
            score.add(k.scale * q(row, query.column + d) * keys(key.row, query.key_column + d));
          }
          if (k.bias) {
            const int64_t distance = std::clamp(j - position, -k.reach(), k.reach());
            key.bias_column = head * (2 * k.reach() + 1) + k.reach() + distance;
            score.add(bias(k.bias.rows == 1 ? 0 : row, key.bias_column));
          }
          key.score = score.value;
          query.keys.push_back(key);
          query.error = std::max(query.error, score.cell().slack);
        }
        query.error += fp32_slack + unit_roundoff(k.q.dtype);
        body(query);
      }
    }
  }
}

// Below this, fp16 numbers lose bits, so their error stops shrinking with them.
double at_least_normal(double size, DType dtype) {
  return std::max(size, dtype == DType::f16 ? 0x1p-14 : 0x1p-100);
}

void clear(const Tensor& tensor, Mirror& m) {
  const Matrix matrix = m[tensor];
  for (int64_t row = 0; row < tensor.rows; ++row) {
    std::fill_n(&matrix.at(row), tensor.cols, Cell{0, 0});
  }
}

void add_product(Cell& sum, Cell weight, double factor) {
  sum.value += weight.value * factor;
  sum.slack += weight.slack * std::abs(factor);
}

}  // namespace

void attention(const kernels::Attention& k, Mirror& m) {
  const Matrix v = m[k.v], out = m[k.out], log_sum_exp = m[k.log_sum_exp];
  clear(k.out, m);
  for (int64_t row = std::lround(m[k.query_offsets](k.sequences())); row < k.q.rows; ++row) {
    std::fill_n(&log_sum_exp.at(row), k.heads(), Cell{-INFINITY, 0});
  }
  each_query(k, m, false, [&](const Query& query) {
    double largest = std::numeric_limits<double>::lowest();
    for (const VisibleKey& key : query.keys) largest = std::max(largest, key.score);
    double total = 0;
    for (const VisibleKey& key : query.keys) total += std::exp(key.score - largest);
    log_sum_exp.at(query.row, query.head) = {largest + std::log(total),
                                             query.error - unit_roundoff(k.q.dtype)};
    for (const VisibleKey& key : query.keys) {
      const double weight = key.keep * std::exp(key.score - largest) / total;
      const Cell cell{weight, query.error * at_least_normal(weight, k.q.dtype)};
      for (int64_t d = 0; d < k.head_size; ++d) {
        add_product(out.at(query.row, query.column + d), cell, v(key.row, query.key_column + d));
      }
    }
  });
  const int64_t before_padding = std::lround(m[k.query_offsets](k.sequences()));
  for (const Tensor& result : {k.out, k.log_sum_exp}) {
    allow_any_between(spacing_of(k), result.slice_rows(0, before_padding), m);
  }
}

void attention_backward(const kernels::AttentionBackward& k, Mirror& m) {
  const kernels::Attention& f = k.forward;
  const Matrix q = m[f.q], keys = m[f.k], v = m[f.v], out = m[f.out], grad_out = m[k.grad_out];
  const Matrix grad_q = m[k.grad_q], grad_k = m[k.grad_k], grad_v = m[k.grad_v];
  const Matrix log_sum_exp = m[f.log_sum_exp], grad_bias = m[k.grad_bias];
  const Tensor grads[] = {k.grad_q, k.grad_k, k.grad_v, k.grad_bias};
  for (const Tensor& grad : grads) clear(grad, m);
  each_query(f, m, true, [&](const Query& query) {
    Total through_total;
    for (int64_t d = query.column; d < query.column + f.head_size; ++d) {
      through_total.add(grad_out(query.row, d) * out(query.row, d));
    }
    for (const VisibleKey& key : query.keys) {
      const double probability = std::exp(key.score - log_sum_exp(query.row, query.head));
      Total grad_probability;
      for (int64_t d = 0; d < f.head_size; ++d) {
        grad_probability.add(key.keep * grad_out(query.row, query.column + d) *
                             v(key.row, query.key_column + d));
      }
      Cell weight{probability * key.keep};
      weight.slack = query.error * at_least_normal(weight.value, f.q.dtype);
      Cell grad_score{probability * (grad_probability.value - through_total.value)};
      grad_score.slack =
          query.error * at_least_normal(std::abs(grad_score.value) * f.scale, f.q.dtype) / f.scale +
          probability * (grad_probability.cell().slack + through_total.cell().slack);

      if (f.bias) add_product(grad_bias.at(query.row, key.bias_column), grad_score, 1);
      for (int64_t d = 0; d < f.head_size; ++d) {
        const int64_t column = query.column + d, key_column = query.key_column + d;
        add_product(grad_v.at(key.row, key_column), weight, grad_out(query.row, column));
        add_product(grad_k.at(key.row, key_column), grad_score, f.scale * q(query.row, column));
        add_product(grad_q.at(query.row, column), grad_score, f.scale * keys(key.row, key_column));
      }
    }
  });
  for (const Tensor& grad : grads) allow_any_between(spacing_of(f), grad, m);
}

}  // namespace lockstep::testing::reference
