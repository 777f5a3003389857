#include <algorithm>

#include "tests/kernels/reference_parts.h"

namespace lockstep::testing::reference {
namespace {

// One head of one row, copied so that its place may be overwritten.
struct Head {
  Head(const Rotary& k, Mirror& m, const Tensor& from, int64_t row, int64_t head)
      : half(k.sinusoids.cols / 2) {
    const Matrix all = m[from];
    for (int64_t j = 0; j < k.head_size(); ++j)
      values.push_back(all(row, head * k.head_size() + j));
  }

  // Gives the factor that it applied.
  double normalise(double epsilon) {
    double squares = 0;
    for (const double value : values) squares += value * value;
    const double scale = 1 / std::sqrt(squares / std::ssize(values) + epsilon);
    for (double& value : values) value *= scale;
    return scale;
  }

  Total turned(const Matrix& sinusoids, int64_t row, int64_t j, double direction) const {
    if (j >= 2 * half) return one_term(values[j]);
    Total total = one_term(values[j] * sinusoids(row, half + j % half));
    total.add(direction * sinusoids(row, j % half) *
              (j < half ? -values[j + half] : values[j - half]));
    return total;
  }

  int64_t half;  // of the part that turns
  std::vector<double> values;
};

// For an entry of a query's bias.
bool types_differ(const RelativeBias& k, Mirror& m, int64_t row, int64_t entry) {
  const int64_t place = std::lround(m[k.places](row));
  const int64_t key = std::clamp<int64_t>(place + entry - k.reach, 0, k.types.rows - 1);
  return m[k.types](key) != m[k.types](place);
}

}  // namespace

void compute(const Sinusoids& k, Mirror& m) {
  const Matrix positions = m[k.positions], frequencies = m[k.frequencies];
  const int64_t count = k.frequencies.cols;
  fill(k.out, m, [&](int64_t i, int64_t j) {
    const double angle = round_to(DType::f32, positions(i) * frequencies(0, j % count));
    return Cell{k.scale * (j < count ? std::sin(angle) : std::cos(angle)), fp32_slack};
  });
}

void compute(const Rotary& k, Mirror& m) {
  const Matrix out = m[k.out], sinusoids = m[k.sinusoids];
  const int64_t size = k.head_size();
  for (int64_t i = 0; i < k.x.rows; ++i) {
    for (int64_t head = 0; head < k.heads(); ++head) {
      Head x(k, m, k.x, i, head);
      if (k.query_weight) {
        const Matrix weight = m[head < k.query_heads ? k.query_weight : k.key_weight];
        x.normalise(k.epsilon);
        for (int64_t j = 0; j < size; ++j) x.values[j] *= weight(0, j);
      }
      for (int64_t j = 0; j < size; ++j)
        out.at(i, head * size + j) = x.turned(sinusoids, i, j, 1).cell();
    }
  }
}

void compute(const RotaryBackward& b, Mirror& m) {
  const Rotary& k = b.forward;
  const Matrix grads = m[b.grads], sinusoids = m[k.sinusoids];
  const int64_t size = k.head_size();
  std::vector<Total> weight_terms[2];  // of the queries and of the keys, head after head
  for (int64_t i = 0; i < k.x.rows; ++i) {
    for (int64_t head = 0; head < k.heads(); ++head) {
      const Head grad_out(k, m, b.grads, i, head);
      const auto unturned = [&](int64_t j) { return grad_out.turned(sinusoids, i, j, -1); };
      for (int64_t j = 0; j < size; ++j) grads.at(i, head * size + j) = unturned(j).cell();
      if (!k.query_weight) continue;

      const bool is_key = head >= k.query_heads;
      const Matrix weight = m[is_key ? k.key_weight : k.query_weight];
      Head n(k, m, k.x, i, head);
      const double scale = n.normalise(k.epsilon);
      Total product;
      for (int64_t j = 0; j < size; ++j) {
        weight_terms[is_key].push_back(unturned(j) * n.values[j]);
        product += unturned(j) * (n.values[j] * weight(0, j) / size);
      }
      for (int64_t j = 0; j < size; ++j) {
        Total grad = unturned(j) * (weight(0, j) * scale);
        grad += product * (-n.values[j] * scale);
        grads.at(i, head * size + j) = grad.cell();
      }
    }
  }
  for (const bool keys : {false, true}) {
    const std::vector<Total>& terms = weight_terms[keys];
    sum_rows(keys ? b.grad_key_weight : b.grad_query_weight, std::ssize(terms) / size, m,
             [&](int64_t i, int64_t j) { return terms[i * size + j]; });
  }
}

void compute(const AddBias& k, Mirror& m) {
  const Matrix x = m[k.x], bias = m[k.bias];
  fill(k.out, m, [&](int64_t i, int64_t j) {
    Total total;
    total.add(x(i, j));
    total.add(bias(0, j));
    return total.cell();
  });
}

void compute(const RelativeBias& k, Mirror& m) {
  const Matrix by_distance = m[k.by_distance], q = m[k.q], segments = m[k.segments];
  fill(k.out, m, [&](int64_t i, int64_t j) {
    const int64_t head = j / k.entries(), entry = j % k.entries();
    if (k.blind && entry == k.reach) return Cell{RelativeBias::hidden, 0};
    Total total;
    total.add(k.scale * by_distance(i, j + head));
    if (!types_differ(k, m, i, entry)) return total.cell();
    for (int64_t t = head * k.head_size(); t < (head + 1) * k.head_size(); ++t) {
      total.add(k.scale * q(i, t) * (segments(1, t) - segments(0, t)));
    }
    return total.cell();
  });
}

void compute(const RelativeBiasBackward& b, Mirror& m) {
  const RelativeBias& k = b.forward;
  const Matrix grad_out = m[b.grad_out], q = m[k.q], segments = m[k.segments];
  fill(b.grad_by_distance, m, [&](int64_t i, int64_t j) {
    const int64_t head = j / (k.entries() + 1), entry = j % (k.entries() + 1);
    Total total;
    if (entry < k.entries()) total.add(k.scale * grad_out(i, j - head));
    return total.cell();
  });
  // `factor` times the gradient of the segment term of a column's head.
  const auto across_types = [&](int64_t i, int64_t col, double factor) {
    const int64_t first = col / k.head_size() * k.entries();
    Total total;
    for (int64_t entry = 0; entry < k.entries(); ++entry) {
      if (types_differ(k, m, i, entry)) total.add(k.scale * grad_out(i, first + entry) * factor);
    }
    return total.cell();
  };
  fill(b.grad_q, m,
       [&](int64_t i, int64_t j) { return across_types(i, j, segments(1, j) - segments(0, j)); });
  fill(b.grad_segments, m, [&](int64_t i, int64_t j) {
    const int64_t col = j % k.q.cols;
    return across_types(i, col, j == col ? -q(i, col) : q(i, col));
  });
}

}  // namespace lockstep::testing::reference
