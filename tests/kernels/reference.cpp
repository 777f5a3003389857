#include "tests/kernels/reference.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "core/random.h"

namespace lockstep::testing::reference {
namespace {

using namespace kernels;

constexpr double infinity = std::numeric_limits<double>::infinity();

// Sets every element of a tensor to cell_at(row, col).
template <class CellAt>
void fill(const Tensor& tensor, Mirror& m, const CellAt& cell_at) {
  const Matrix out = m[tensor];
  for (int64_t row = 0; row < tensor.rows; ++row) {
    for (int64_t col = 0; col < tensor.cols; ++col) out.at(row, col) = cell_at(row, col);
  }
}

Total starting_from(const Matrix& old, bool accumulate, int64_t row, int64_t col) {
  Total total;
  if (accumulate) total.add(old(row, col));
  return total;
}

void compute(const Zero& k, Mirror& m) {
  fill(k.out, m, [](int64_t, int64_t) { return Cell{0, 0}; });
}

void compute(const Copy& k, Mirror& m) {
  const Matrix x = m[k.x];
  fill(k.out, m, [&](int64_t i, int64_t j) { return Cell{round_to(k.out.dtype, x(i, j)), 0}; });
}

// Tensor cores truncate as they accumulate, so their error grows with the depth. And cuBLASLt may
// round the product before it adds the bias, in a separate epilogue or after splitting the depth.
double slack_on_gpu(const Matmul& k, double slack, double product) {
  if (size_of(k.a.dtype) == 2) slack *= std::max(1.0, static_cast<double>(k.depth()) / 4096);
  return k.bias || k.added() ? slack + unit_roundoff(k.out.dtype) * std::abs(product) : slack;
}

void compute(const Matmul& k, Mirror& m, bool real_gpu = false) {
  if (k.batch > 1) {
    for (int64_t i = 0; i < k.batch; ++i) compute(k.item(i), m, real_gpu);
    return;
  }
  // Of a huge product only every 127th diagonal is computed, which crosses every row and column.
  const int64_t spacing = k.out.count() * k.depth() > 1'000'000'000 ? 127 : 1;
  const Cell any_finite{0, std::numeric_limits<float>::max()};
  const Matrix a = m[k.a], b = m[k.b], bias = m[k.bias], added = m[k.added()];
  fill(k.out, m, [&](int64_t i, int64_t j) {
    if ((i + j) % spacing != 0) return any_finite;
    Total total;
    if (k.added()) total.add(k.keep * added(i, j));
    if (k.bias) total.add(bias(0, j));
    const double start = total.value;
    for (int64_t t = 0; t < k.depth(); ++t) {
      total.add(k.scale * (k.transpose_a ? a(t, i) : a(i, t)) *
                (k.transpose_b ? b(j, t) : b(t, j)));
    }
    Cell cell = total.cell();
    if (real_gpu) cell.slack = slack_on_gpu(k, cell.slack, cell.value - start);
    return cell;
  });
}

void compute(const ColumnSum& k, Mirror& m) {
  const Matrix x = m[k.x], out = m[k.out];
  fill(k.out, m, [&](int64_t, int64_t j) {
    Total total = starting_from(out, k.accumulate, 0, j);
    for (int64_t i = 0; i < k.x.rows; ++i) total.add(x(i, j));
    return total.cell();
  });
}

// A parameter's gradient, if it is wanted: the sum over the rows of term_at(row, col), a Total.
template <class TermAt>
void sum_rows(const Gradient& gradient, int64_t rows, Mirror& m, const TermAt& term_at) {
  const Matrix old = m[gradient.tensor];
  fill(gradient.tensor, m, [&](int64_t, int64_t j) {
    Total total = starting_from(old, gradient.accumulate, 0, j);
    for (int64_t i = 0; i < rows; ++i) total += term_at(i, j);
    return total.cell();
  });
}

Total one_term(double value) { return {value, std::abs(value)}; }

// That of a bias in x, from x's gradient as the reference has left it, unrounded.
void sum_rows_of(const Tensor& grad_x, const Gradient& gradient, Mirror& m) {
  const Matrix grads = m[grad_x];
  sum_rows(gradient, grad_x.rows, m, [&](int64_t i, int64_t j) {
    return Total{grads(i, j), grads.at(i, j).slack / fp32_slack};
  });
}

void compute(const Embedding& k, Mirror& m) {
  fill(k.out, m, [&](int64_t i, int64_t j) {
    Total total;
    for (const auto& [table, ids] : k.lookups) {
      if (table && m[ids](i) >= 0) total.add(m[table](std::lround(m[ids](i)), j));
    }
    return total.cell();
  });
}

void compute(const EmbeddingBackward& k, Mirror& m) {
  const Matrix grad_out = m[k.grad_out], ids = m[k.ids], grad_table = m[k.grad_table];
  std::vector<std::vector<int64_t>> rows_of(k.grad_table.rows);
  for (int64_t i = 0; i < k.ids.rows; ++i) {
    if (ids(i) >= 0 && ids(i) != k.padding_id) rows_of[std::lround(ids(i))].push_back(i);
  }
  fill(k.grad_table, m, [&](int64_t id, int64_t j) {
    Total total = starting_from(grad_table, k.accumulate, id, j);
    for (const int64_t i : rows_of[id]) total.add(grad_out(i, j));
    return total.cell();
  });
}

void compute(const Dropout& k, Mirror& m) {
  const Matrix x = m[k.x], residual = m[k.residual], row_keys = m[k.mask.row_keys];
  fill(k.out, m, [&](int64_t i, int64_t j) {
    Total total = starting_from(residual, static_cast<bool>(k.residual), i, j);
    total.add(x(i, j) * keep_factor(k.mask, row_keys, i, j));
    return total.cell();
  });
}

void compute(const Norm& k, Mirror& m) {
  if (k.sum) compute(Dropout{k.x, k.residual, k.mask, k.sum}, m);
  const Matrix sum = m[k.sum ? k.sum : k.x], weight = m[k.weight], bias = m[k.bias];
  const Matrix out = m[k.out], moments = m[k.moments];
  const int64_t width = k.x.cols;
  for (int64_t i = 0; i < k.x.rows; ++i) {
    const auto x = [&](int64_t j) { return round_to((k.sum ? k.sum : k.x).dtype, sum(i, j)); };
    Total mean;
    for (int64_t j = 0; j < width && k.centred; ++j) mean.add(x(j) / width);
    double variance = 0;
    for (int64_t j = 0; j < width; ++j) variance += std::pow(x(j) - mean.value, 2) / width;
    const double scale = 1 / std::sqrt(variance + k.epsilon);
    moments.at(i, 0) = mean.cell();
    moments.at(i, 1) = {scale, fp32_slack * scale * (1 + mean.size * scale / 16)};
    for (int64_t j = 0; j < width; ++j) {
      const double size = (std::abs(x(j)) + mean.size) * scale * std::abs(weight(0, j));
      const double shift = k.bias ? bias(0, j) : 0;
      out.at(i, j) = {(x(j) - mean.value) * scale * weight(0, j) + shift,
                      fp32_slack * (size + std::abs(shift))};
    }
  }
}

void compute(const NormBackward& k, Mirror& m) {
  const Matrix grad_out = m[k.grad_out], grad_sum = m[k.grad_sum], sum = m[k.sum];
  const Matrix moments = m[k.moments], weight = m[k.weight], row_keys = m[k.mask.row_keys];
  const Matrix grad_residual = m[k.grad_residual], grad_x = m[k.grad_x];
  const int64_t width = k.sum.cols;
  const auto normalised = [&](int64_t i, int64_t j) {
    return (sum(i, j) - moments(i, 0)) * moments(i, 1);
  };
  for (int64_t i = 0; i < k.sum.rows; ++i) {
    Total mean, product;
    for (int64_t j = 0; j < width; ++j) {
      if (k.centred) mean.add(grad_out(i, j) * weight(0, j) / width);
      product.add(grad_out(i, j) * weight(0, j) * normalised(i, j) / width);
    }
    for (int64_t j = 0; j < width; ++j) {
      Total grad = starting_from(grad_sum, static_cast<bool>(k.grad_sum), i, j);
      grad.add(moments(i, 1) * grad_out(i, j) * weight(0, j));
      grad.value -= moments(i, 1) * (mean.value + normalised(i, j) * product.value);
      grad.size += moments(i, 1) * (mean.size + std::abs(normalised(i, j)) * product.size);
      grad_residual.at(i, j) = grad.cell();
      const double keep = keep_factor(k.mask, row_keys, i, j);
      // A back end may scale the rounded gradient, and a subnormal one is off by a fixed amount.
      const double subnormal = k.grad_x.dtype == DType::f16 ? 0x1p-25 : 0;
      if (k.grad_x) grad_x.at(i, j) = {grad.value * keep, (grad.cell().slack + subnormal) * keep};
    }
  }
  sum_rows(k.grad_weight, k.sum.rows, m,
           [&](int64_t i, int64_t j) { return one_term(grad_out(i, j) * normalised(i, j)); });
  sum_rows(k.grad_bias, k.sum.rows, m,
           [&](int64_t i, int64_t j) { return one_term(grad_out(i, j)); });
  sum_rows_of(k.grad_x ? k.grad_x : k.grad_residual, k.grad_x_bias, m);
}

// Every nonlinearity is x times a gate between 0 and 1.
struct Gate {
  double value = 0;
  double slope = 0;
};

Gate gate(Nonlinearity function, double x) {
  using std::numbers::pi;
  if (function == Nonlinearity::relu) return {x > 0 ? 1.0 : 0.0, 0};
  if (function == Nonlinearity::silu) {
    const double sigmoid = 1 / (1 + std::exp(-x));
    return {sigmoid, sigmoid * (1 - sigmoid)};
  }
  if (function == Nonlinearity::gelu_erf) {
    return {std::erfc(-x / std::sqrt(2)) / 2, std::exp(-x * x / 2) / std::sqrt(2 * pi)};
  }
  const double tanh = std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x));
  return {(1 + tanh) / 2, (1 - tanh * tanh) / 2 * std::sqrt(2 / pi) * (1 + 3 * 0.044715 * x * x)};
}

void compute(const Activation& k, Mirror& m) {
  const Matrix x = m[k.x], row_keys = m[k.mask.row_keys];
  fill(k.out, m, [&](int64_t i, int64_t j) {
    const double most =
        x(i, j) * (k.gated() ? x(i, k.out.cols + j) : 1) * keep_factor(k.mask, row_keys, i, j);
    return Cell{most * gate(k.function, x(i, j)).value, fp32_slack * std::abs(most)};
  });
}

void compute(const ActivationBackward& k, Mirror& m) {
  const Matrix x = m[k.x], grad_out = m[k.grad_out], row_keys = m[k.mask.row_keys];
  const int64_t width = k.grad_out.cols;
  fill(k.grad_x, m, [&](int64_t i, int64_t col) {
    const int64_t j = col % width;
    const auto [value, slope] = gate(k.function, x(i, j));
    double grad = grad_out(i, j) * keep_factor(k.mask, row_keys, i, j);
    if (col >= width) return Cell{grad * x(i, j) * value, fp32_slack * std::abs(grad * x(i, j))};
    if (k.gated()) grad *= x(i, width + j);
    return Cell{grad * (value + x(i, j) * slope),
                fp32_slack * std::abs(grad) * (1 + std::abs(x(i, j)))};
  });
  sum_rows_of(k.grad_x, k.grad_x_bias, m);
}

void compute(const Sinusoids& k, Mirror& m) {
  const Matrix positions = m[k.positions], frequencies = m[k.frequencies];
  const int64_t count = k.frequencies.cols;
  fill(k.out, m, [&](int64_t i, int64_t j) {
    const double angle = round_to(DType::f32, positions(i) * frequencies(0, j % count));
    return Cell{j < count ? std::sin(angle) : std::cos(angle), fp32_slack};
  });
}

// One head of one row, copied so that its place may be overwritten.
struct Head {
  Head(const Rotary& k, Mirror& m, const Tensor& from, int64_t row, int64_t head) {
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
    const int64_t half = std::ssize(values) / 2;
    Total total = one_term(values[j] * sinusoids(row, half + j % half));
    total.add(direction * sinusoids(row, j % half) *
              (j < half ? -values[j + half] : values[j - half]));
    return total;
  }

  std::vector<double> values;
};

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

void compute(const Attention& k, Mirror& m) { attention(k, m); }
void compute(const AttentionBackward& k, Mirror& m) { attention_backward(k, m); }

void compute(const AddBias& k, Mirror& m) {
  const Matrix x = m[k.x], bias = m[k.bias];
  fill(k.out, m, [&](int64_t i, int64_t j) {
    Total total;
    total.add(x(i, j));
    total.add(bias(0, j));
    return total.cell();
  });
}

// For an entry of a query's bias.
bool types_differ(const RelativeBias& k, Mirror& m, int64_t row, int64_t entry) {
  const int64_t place = std::lround(m[k.places](row));
  const int64_t key = std::clamp<int64_t>(place + entry - k.reach, 0, k.types.rows - 1);
  return m[k.types](key) != m[k.types](place);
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

void compute(const CrossEntropy& k, Mirror& m) {
  const Matrix logits = m[k.logits], labels = m[k.labels], losses = m[k.losses];
  for (int64_t i = 0; i < k.logits.rows; ++i) {
    double largest = -infinity;
    for (int64_t j = 0; j < k.classes; ++j) largest = std::max(largest, logits(i, j));
    double total = 0;
    for (int64_t j = 0; j < k.classes; ++j) total += std::exp(logits(i, j) - largest);
    const double log_total = largest + std::log(total);
    const int64_t label = std::lround(labels(i));
    const double loss = log_total - logits(i, label);
    losses.at(i) = {loss, fp32_slack * (1 + std::abs(largest) + loss)};
    if (k.hits) {
      int64_t best = 0;
      while (logits(i, best) < largest) ++best;
      m[k.hits].at(i) = {best == label ? 1.0 : 0.0, 0};
    }
    for (int64_t j = 0; j < k.logits.cols && k.write_gradient; ++j) {
      if (j >= k.classes) {
        logits.at(i, j) = {0, 0};
        continue;
      }
      // An error in the exponent is a relative error in the probability.
      const double probability = std::exp(logits(i, j) - log_total);
      const double exponents = 1 + std::abs(largest) + std::min(log_total - logits(i, j), 88.0);
      const double size = probability * exponents + (j == label ? 1 : 0x1p-100);
      logits.at(i, j) = {k.grad_scale * (probability - (j == label ? 1 : 0)),
                         fp32_slack * k.grad_scale * size};
    }
  }
}

void compute(const BinaryCrossEntropy& k, Mirror& m) {
  const Matrix logits = m[k.logits], labels = m[k.labels], losses = m[k.losses];
  for (int64_t i = 0; i < k.logits.rows; ++i) {
    const double yes = 1 / (1 + std::exp(-logits(i))), no = 1 / (1 + std::exp(logits(i)));
    const double loss = -std::log(labels(i) == 1 ? yes : no);
    losses.at(i) = {loss, fp32_slack * (1 + loss)};
    if (!k.write_gradient) continue;
    const double grad = k.grad_scale * (labels(i) == 1 ? -no : yes);
    logits.at(i) = {grad, fp32_slack * (std::abs(grad) + 0x1p-100)};
    for (int64_t j = 1; j < k.logits.cols; ++j) logits.at(i, j) = {0, 0};
  }
}

void compute(const Sum& k, Mirror& m) {
  const Matrix x = m[k.x];
  Total total = starting_from(m[k.total], true, 0, 0);
  for (int64_t i = 0; i < k.x.count(); ++i) {
    total.add(std::pow(k.scale * x(0, i), k.squares ? 2 : 1));
  }
  m[k.total].at(0) = total.cell();
}

void compute(const Accumulate& k, Mirror& m) {
  const Matrix x = m[k.x], old = m[k.total];
  fill(k.total, m, [&](int64_t, int64_t j) {
    double term = k.scale * x(0, j);
    if (k.exact_below > 0) {
      term = std::nearbyint(term / Accumulate::quantum) * Accumulate::quantum;
      if (!(std::abs(term) < k.exact_below)) term = std::nan("");  // stands for either infinity
    }
    Total total = starting_from(old, k.accumulate, 0, j);
    total.add(term);
    if (k.total.dtype == DType::f32) return total.cell();
    return Cell{total.value, k.exact_below > 0 ? 0 : 0x1p-51 * total.size};
  });
}

// How a block's sum splits in two depends on its last bits. So this is exact for small whole
// numbers of 2^-10, whose blocks add up without rounding, and the cases give it no others.
void compute(const ExactSquares& k, Mirror& m) {
  const Matrix x = m[k.x], total = m[k.total];
  double coarse_total = total(0, 0), fine_total = total(0, 1);
  for (int64_t first = 0; first < k.x.cols; first += ExactSquares::block) {
    double sum = 0;
    for (int64_t j = first; j < first + ExactSquares::block; ++j) sum += x(0, j) * x(0, j);
    const double coarse = std::nearbyint(sum / ExactSquares::coarse) * ExactSquares::coarse;
    coarse_total += sum < ExactSquares::limit ? coarse : infinity;
    fine_total += sum < ExactSquares::limit ? sum - coarse : 0;
  }
  total.at(0, 0) = {coarse_total, 0};
  total.at(0, 1) = {fine_total, std::isfinite(coarse_total) ? 0 : infinity};
}

void compute(const AdamW& k, Mirror& m) {
  const double norm = std::sqrt(m[k.grad_squares](0, 0) + m[k.grad_squares](0, 1));
  if (!std::isfinite(norm)) return;
  const double clipping = k.clip > 0 ? std::min(1.0, k.clip / (norm + 1e-6)) : 1;
  const Matrix weights = m[k.weights], grads = m[k.grads], working = m[k.working];
  const Matrix first = m[k.first_moment], second = m[k.second_moment];
  for (int64_t j = 0; j < k.weights.cols; ++j) {
    const double grad = grads(0, j) * k.unscale * clipping;
    Total mean, square;
    mean.add(k.beta1 * first(0, j));
    mean.add((1 - k.beta1) * grad);
    square.add(k.beta2 * second(0, j));
    square.add((1 - k.beta2) * grad * grad);
    const double rate = k.learning_rate / (1 - std::pow(k.beta1, k.update)) /
                        (std::sqrt(square.value / (1 - std::pow(k.beta2, k.update))) + k.epsilon);
    const double decay = j < k.decayed ? k.learning_rate * k.weight_decay : 0;
    first.at(0, j) = mean.cell();
    second.at(0, j) = square.cell();
    weights.at(0, j) = {weights(0, j) * (1 - decay) - rate * mean.value,
                        fp32_slack * (std::abs(weights(0, j)) + rate * mean.size)};
    if (k.working) working.at(0, j) = weights.at(0, j);
  }
}

void compute(const MuonMomentum& k, Mirror& m) {
  const double norm = std::sqrt(m[k.grad_squares](0, 0) + m[k.grad_squares](0, 1));
  const double clipping = k.clip > 0 ? std::min(1.0, k.clip / (norm + 1e-6)) : 1;
  const Matrix grads = m[k.grads], momentum = m[k.momentum], direction = m[k.direction];
  for (int64_t j = 0; j < k.grads.cols; ++j) {
    Total mean, ahead;
    if (std::isfinite(norm)) {
      const double grad = grads(0, j) * k.unscale * clipping;
      mean.add(k.beta * momentum(0, j));
      mean.add((1 - k.beta) * grad);
      ahead.add(k.beta * k.beta * momentum(0, j));
      ahead.add((1 + k.beta) * (1 - k.beta) * grad);
      momentum.at(0, j) = mean.cell();
    }
    direction.at(0, j) = ahead.cell();
  }
}

void compute(const Normalize& k, Mirror& m) {
  const Matrix x = m[k.x], out = m[k.out];
  for (int64_t i = 0; i < k.x.rows; ++i) {
    double squares = 0;
    for (int64_t j = 0; j < k.x.cols; ++j) squares += x(i, j) * x(i, j);
    for (int64_t j = 0; j < k.x.cols; ++j) {
      const double value = x(i, j) / std::max<double>(std::sqrt(squares), k.epsilon);
      out.at(i, j) = {value, fp32_slack * std::abs(value)};
    }
  }
}

void compute(const MuonStep& k, Mirror& m) {
  if (!std::isfinite(m[k.grad_squares](0, 0) + m[k.grad_squares](0, 1))) return;
  const Matrix weights = m[k.weights], step = m[k.step], working = m[k.working];
  for (int64_t j = 0; j < k.weights.cols; ++j) {
    Total weight;
    weight.add(weights(0, j) * (1 - k.learning_rate * k.weight_decay));
    weight.add(-k.learning_rate * step(0, j));
    weights.at(0, j) = weight.cell();
    if (k.working) working.at(0, j) = weights.at(0, j);
  }
}

}  // namespace

double keep_factor(const DropoutMask& mask, const Matrix& row_keys, int64_t row, int64_t column,
                   int64_t head) {
  if (!mask.active()) return 1;
  const uint32_t stream = dropout::stream(std::lround(row_keys(row)), mask.site, head);
  return dropout::keeps(stream, column, mask.threshold()) ? mask.keep_scale() : 0;
}

void run(const Kernel& kernel, Mirror& memory, bool real_gpu) {
  if (const auto* matmul = std::get_if<Matmul>(&kernel)) return compute(*matmul, memory, real_gpu);
  std::visit([&](const auto& arguments) { compute(arguments, memory); }, kernel);
}

}  // namespace lockstep::testing::reference
