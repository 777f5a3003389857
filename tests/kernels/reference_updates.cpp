#include <algorithm>
#include <bit>

#include "core/nf4.h"

#include "tests/kernels/reference_parts.h"

namespace lockstep::testing::reference {

void compute(const Affine& k, Mirror& m) {
  const Matrix x = m[k.x];
  fill(k.out, m, [&](int64_t i, int64_t j) {
    Total total = one_term(k.scale * x(i, j));
    total.add(k.shift);
    return total.cell();
  });
}

// The mirror keeps any word's bits but a NaN's, and the cases have none of those.
void compute(const Dequantize& k, Mirror& m) {
  const Matrix packed = m[k.packed];
  fill(k.out, m, [&](int64_t, int64_t j) {
    const int64_t first = j / nf4::block * nf4::words, within = j % nf4::block;
    const auto word =
        std::bit_cast<uint32_t>(static_cast<float>(packed(0, first + 1 + within / 8)));
    const uint32_t byte = word >> within % 8 / 2 * 8 & 255;
    const double level = nf4::levels().at(within % 2 == 0 ? byte >> 4 : byte & 15);
    return Cell{round_to(DType::f32, level * packed(0, first)), 0};
  });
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
    for (const Matrix& moment : {first, second}) {  // it may round either way
      if (k.first_moment.dtype == DType::bf16)
        moment.at(0, j).slack += 0x1p-8 * std::abs(moment(0, j));
    }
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

}  // namespace lockstep::testing::reference
