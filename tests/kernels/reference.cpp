#include "tests/kernels/reference.h"

#include <algorithm>
#include <numeric>

#include "core/random.h"
#include "tests/kernels/reference_parts.h"

namespace lockstep::testing::reference {
namespace {

void compute(const Zero& k, Mirror& m) {
  fill(k.out, m, [](int64_t, int64_t) { return Cell{0, 0}; });
}

void compute(const Copy& k, Mirror& m) {
  const Matrix x = m[k.x];
  const Matrix out = m[k.out];
  for (int64_t i = 0; i < k.x.rows; ++i) {
    const int64_t place = k.places ? std::lround(m[k.places](i)) : i;
    for (int64_t j = 0; j < k.x.cols; ++j) out.at(place, j) = {round_to(k.out.dtype, x(i, j)), 0};
  }
}

// Tensor cores truncate as they accumulate, so their error grows with the depth. And cuBLASLt may
// round the product before it adds the bias, in a separate epilogue or after splitting the depth.
double slack_on_gpu(const Matmul& k, double slack, double product) {
  if (size_of(k.a.dtype) == 2) slack *= std::max(1.0, static_cast<double>(k.depth()) / 4096);
  return k.bias || k.added() ? slack + unit_roundoff(k.out.dtype) * std::abs(product) : slack;
}

void compute(const Matmul& k, Mirror& m, bool real_gpu) {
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

void compute(const GroupedMatmul& k, Mirror& m, bool real_gpu) {
  k.for_each_group([&](const Kernel& one) { run(one, m, real_gpu); });
}

void compute(const ColumnSum& k, Mirror& m) {
  const Matrix x = m[k.x], out = m[k.out];
  fill(k.out, m, [&](int64_t, int64_t j) {
    Total total = starting_from(out, k.accumulate, 0, j);
    for (int64_t i = 0; i < k.x.rows; ++i) total.add(x(i, j));
    return total.cell();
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

void compute(const Attention& k, Mirror& m) { attention(k, m); }
void compute(const AttentionBackward& k, Mirror& m) { attention_backward(k, m); }

bool clear_if_padding(const auto& k, Mirror& m, int64_t row) {
  if (m[k.labels](row) != padding_label) return false;
  m[k.losses].at(row) = {0, 0};
  if (k.grad_scale) std::fill_n(&m[k.logits].at(row), k.logits.cols, Cell{0, 0});
  return true;
}

// An error in the exponent is a relative error in the probability.
Cell logit_gradient(double logit, bool is_label, double largest, double log_total, double scale) {
  const double probability = std::exp(logit - log_total);
  const double exponents = 1 + std::abs(largest) + std::min(log_total - logit, 88.0);
  const double size = probability * exponents + (is_label ? 1 : 0x1p-100);
  return {scale * (probability - (is_label ? 1 : 0)), fp32_slack * std::abs(scale) * size};
}

void compute(const CrossEntropy& k, Mirror& m) {
  const Matrix logits = m[k.logits], labels = m[k.labels], losses = m[k.losses];
  for (int64_t i = 0; i < k.logits.rows; ++i) {
    const double grad_scale = k.grad_scale ? m[k.grad_scale](k.grad_scale.rows > 1 ? i : 0) : 0;
    if (k.hits) m[k.hits].at(i) = {0, 0};
    if (clear_if_padding(k, m, i)) continue;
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
    for (int64_t j = 0; j < k.logits.cols && k.grad_scale; ++j) {
      logits.at(i, j) =
          j < k.classes ? logit_gradient(logits(i, j), j == label, largest, log_total, grad_scale)
                        : Cell{0, 0};
    }
  }
}

void compute(const SummariseLogits& k, Mirror& m) {
  const Matrix logits = m[k.logits], summary = m[k.summary];
  for (int64_t i = 0; i < k.logits.rows; ++i) {
    int64_t best = 0;
    for (int64_t j = 0; j < k.classes; ++j) best = logits(i, j) > logits(i, best) ? j : best;
    double total = 0;
    for (int64_t j = 0; j < k.classes; ++j) total += std::exp(logits(i, j) - logits(i, best));
    const int64_t label = std::lround(m[k.labels](i)) - k.first_class;
    const bool is_own = label >= 0 && label < k.classes;
    summary.at(i, SummariseLogits::greatest) = {logits(i, best), 0};
    summary.at(i, SummariseLogits::exponentials) = {
        total, fp32_slack * total * (1 + std::abs(logits(i, best)))};
    summary.at(i, SummariseLogits::label_logit) = {is_own ? logits(i, label) : 0, 0};
    summary.at(i, SummariseLogits::label_leads) = {label == best ? 1.0 : 0.0, 0};
  }
}

void compute(const SplitCrossEntropy& split, Mirror& m) {
  using enum SummariseLogits::Column;
  const CrossEntropy& k = split.own;
  const Matrix logits = m[k.logits], parts = m[split.summaries];
  for (int64_t i = 0; i < k.logits.rows; ++i) {
    const double grad_scale = k.grad_scale ? m[k.grad_scale](k.grad_scale.rows > 1 ? i : 0) : 0;
    if (k.hits) m[k.hits].at(i) = {0, 0};
    if (clear_if_padding(k, m, i)) continue;
    int64_t best = i;
    for (int64_t p = i; p < split.summaries.rows; p += k.logits.rows) {
      if (parts(p, greatest) > parts(best, greatest)) best = p;
    }
    const double largest = parts(best, greatest);
    double total = 0, own = 0;
    for (int64_t p = i; p < split.summaries.rows; p += k.logits.rows) {
      total += parts(p, exponentials) * std::exp(parts(p, greatest) - largest);
      own += parts(p, label_logit);
    }
    const double log_total = largest + std::log(total), loss = log_total - own;
    m[k.losses].at(i) = {loss, fp32_slack * (1 + std::abs(largest) + loss)};
    if (k.hits) m[k.hits].at(i) = {parts(best, label_leads), 0};
    const int64_t label = std::lround(m[k.labels](i)) - split.first_class;
    for (int64_t j = 0; j < k.logits.cols && k.grad_scale; ++j) {
      logits.at(i, j) =
          j < k.classes ? logit_gradient(logits(i, j), j == label, largest, log_total, grad_scale)
                        : Cell{0, 0};
    }
  }
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

void compute(const PointwiseLoss& k, Mirror& m) {
  const Matrix logits = m[k.logits], targets = m[k.targets ? k.targets : k.labels];
  const bool squares = k.kind == PointwiseLoss::Kind::squared_error;
  const auto classes = static_cast<double>(k.classes());
  for (int64_t i = 0; i < k.logits.rows; ++i) {
    if (clear_if_padding(k, m, i)) continue;
    double loss = 0;
    for (int64_t j = 0; j < k.classes(); ++j) {
      const double x = logits(i, j), y = targets(i, j), yes = sigmoid(x), no = sigmoid(-x);
      loss += (squares ? (x - y) * (x - y) : -y * std::log(yes) - (1 - y) * std::log(no)) / classes;
      if (!k.grad_scale) continue;
      const double slope = squares ? 2 * (x - y) : (1 - y) * yes - y * no;
      const double grad = m[k.grad_scale](0) * slope / classes;
      logits.at(i, j) = {grad, fp32_slack * (std::abs(grad) + 0x1p-100)};
    }
    m[k.losses].at(i) = {loss, fp32_slack * (1 + loss)};
    for (int64_t j = k.classes(); j < k.logits.cols && k.grad_scale; ++j) logits.at(i, j) = {0, 0};
  }
}

void compute(const PairwiseLoss& k, Mirror& m) {
  for (int64_t i = 0; i < k.labels.rows; ++i) {
    const bool counts = m[k.labels](i) != padding_label;
    const auto start = [&](int64_t side) {
      return counts ? std::lround(m[k.offsets](2 * i + side)) : 0;
    };
    const auto sign = [&](int64_t token) { return token < start(1) ? -1 : 1; };
    double difference = 0;
    for (int64_t t = start(0); t < start(2); ++t) difference += sign(t) * m[k.token_losses](t);
    const double baseline = counts ? m[k.baselines](i) : 0;
    const double margin = k.beta * (difference - baseline);
    const double slack = fp32_slack * (1 + k.beta * (std::abs(difference) + std::abs(baseline)));
    m[k.losses].at(i) = {counts ? -std::log(sigmoid(margin)) : 0, slack};
    if (k.results) {
      m[k.results].at(i, PairwiseLoss::difference) = {difference, 0};
      m[k.results].at(i, PairwiseLoss::margin) = {margin, slack};
    }
    for (int64_t t = start(0); t < start(2) && k.grad_scale; ++t) {
      const double size = m[k.grad_scale](0) * k.beta * sigmoid(-margin);
      m[k.grads].at(t) = {-sign(t) * size, slack * size};
    }
  }
}

void rank_tokens(const ChooseTokens& k, Mirror& m, int64_t row) {
  const Matrix logits = m[k.logits];
  std::vector<int32_t> tokens(k.classes);
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::stable_sort(tokens, {}, [&](int32_t token) { return -logits(row, token); });
  for (int64_t j = 0; j < k.scores.cols; ++j) {
    m[k.tokens].at(row, j) = {static_cast<double>(tokens[j]), 0};
    m[k.scores].at(row, j) = logits.at(row, tokens[j]);
  }
}

int32_t choose_by_sorting(const std::vector<double>& logits, const Sampling& how, double draw) {
  std::vector<int32_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::stable_sort(tokens, {}, [&](int32_t token) { return -logits[token]; });
  if (how.top_k > 0) tokens.resize(std::min(how.top_k, std::ssize(tokens)));
  const double top = logits[tokens[0]];
  if (top == -infinity) return tokens[0];
  std::vector<double> cumulative;
  cumulative.reserve(tokens.size());
  double total = 0;
  for (const int32_t token : tokens) {
    cumulative.push_back(total += std::exp((logits[token] - top) / how.temperature));
  }
  const double nucleus = *std::ranges::lower_bound(cumulative, how.top_p * total);
  return tokens[std::ranges::lower_bound(cumulative, draw * nucleus) - cumulative.begin()];
}

void compute(const ChooseTokens& k, Mirror& m) {
  const Matrix logits = m[k.logits], ends = m[k.adjusted_ends];
  for (int64_t i = 0; i < k.logits.rows; ++i) {
    std::vector<double> row(k.classes);
    for (int64_t j = 0; j < k.classes; ++j) row[j] = logits(i, j);
    if (!std::ranges::all_of(row, [](double logit) { return std::isfinite(logit); })) {
      m[k.tokens].at(i) = {ChooseTokens::not_finite, 0};
      continue;
    }
    if (k.scores) {
      double total = 0;
      for (const double logit : row) total += std::exp(logit);
      for (int64_t j = 0; j < k.classes; ++j) {
        row[j] -= std::log(total);
        logits.at(i, j) = {row[j], fp32_slack * (1 - row[j])};
      }
    }
    const double penalty = m[k.penalties](i);
    for (int64_t at = i > 0 ? std::lround(ends(i - 1)) : 0; at < ends(i); ++at) {
      const int64_t entry = std::lround(m[k.adjusted](at)), token = entry < 0 ? ~entry : entry;
      const double penalised = row[token] < 0 ? row[token] * penalty : row[token] / penalty;
      row[token] = entry < 0 ? -infinity : round_to(DType::f32, penalised);
      logits.at(i, token) = {row[token], k.scores ? logits.at(i, token).slack * 2 : 0};
    }
    if (k.scores) {
      rank_tokens(k, m, i);
      continue;
    }
    m[k.tokens].at(i) = {static_cast<double>(choose_by_sorting(row, k.sampling, m[k.draws](i))), 0};
  }
}

}  // namespace

double keep_factor(const DropoutMask& mask, const Matrix& row_keys, int64_t row, int64_t column,
                   int64_t head) {
  if (!mask.active()) return 1;
  const uint32_t stream =
      dropout::stream(std::lround(row_keys(row)), mask.site, mask.first_head + head);
  return dropout::keeps(stream, mask.first_column + column, mask.threshold()) ? mask.keep_scale()
                                                                              : 0;
}

void run(const Kernel& kernel, Mirror& memory, bool real_gpu) {
  std::visit(
      [&]<class K>(const K& arguments) {
        if constexpr (std::is_same_v<K, GroupedMatmul> || std::is_same_v<K, Matmul>) {
          compute(arguments, memory, real_gpu);
        } else {
          compute(arguments, memory);
        }
      },
      kernel);
}

}  // namespace lockstep::testing::reference
