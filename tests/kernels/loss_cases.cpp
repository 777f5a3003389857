#include <algorithm>

#include "tests/kernels/cases.h"

namespace lockstep::testing {
namespace {

using namespace kernels;

// Few different values, so that the greatest is often tied. Half of the labels have it.
void hits(Rig& rig, DType dtype, int64_t classes, int64_t padding) {
  constexpr int64_t rows = 24;
  const std::vector<int32_t> labels = rig.integers(rows, 0, classes);
  const auto logit = [&](int64_t i) {
    const bool favoured = i % classes == labels[i / classes] && i / classes % 2 == 0;
    return favoured || rig.integers(1, 0, classes)[0] == 0 ? 2.0 : 1.0;
  };
  Tensor logits = rig.tensor(dtype, rows, classes, logit, {.gap = padding});
  logits.cols += padding;
  rig.check(CrossEntropy{logits, rig.column(labels), classes, rig.output(DType::f32, rows, 1),
                         rig.number(1), rig.output(DType::f32, rows, 1, {.offset = 1})});
}

void binary_cross_entropies(Rig& rig, DType dtype) {
  for (const Shape s : {Shape{0, 8}, {40, 1}, {300, 8}}) {
    for (const bool write_gradient : {false, true}) {
      Tensor logits = rig.normal(dtype, s.rows, 1, write_gradient ? 3 : 60, {.gap = s.width - 1});
      logits.cols = s.width;
      rig.check(PointwiseLoss{logits, rig.column(rig.integers(s.rows, padding_label, 2)),
                              rig.output(DType::f32, s.rows, 1),
                              write_gradient ? rig.number(12.5) : Tensor{}});
    }
  }
}

void several_classes(Rig& rig, DType dtype) {
  using enum PointwiseLoss::Kind;
  for (const auto kind : {binary_cross_entropy, squared_error}) {
    for (const int64_t classes : {1, 45}) {
      Tensor logits = rig.normal(dtype, 9, classes, 3, {.gap = 3});
      logits.cols += 3;
      const auto target = [&](int64_t) {
        return kind == squared_error ? rig.random_normal() : rig.integers(1, 0, 2)[0];
      };
      rig.check(PointwiseLoss{logits, rig.column(rig.integers(9, padding_label, 1)),
                              rig.output(DType::f32, 9, 1), rig.number(12.5),
                              rig.tensor(DType::f32, 9, classes, target), kind});
    }
  }
}

// The last pair is padding, and so are the last tokens.
void ranked_pairs(Rig& rig) {
  using enum DType;
  PairwiseLoss k{rig.normal(f32, 160, 1, 5),
                 rig.column({0, 3, 4, 4, 80, 151, 155}),
                 rig.column({0, 0, 0, padding_label}),
                 rig.normal(f32, 4, 1, 10),
                 0.25f,
                 rig.output(f32, 4, 1),
                 rig.output(f32, 4, PairwiseLoss::columns)};
  rig.check(k);
  k.results = {};
  k.grad_scale = rig.number(12.5);
  k.grads = rig.output(f32, 160, 1);
  rig.check(k);
}

// The padding stays NaN.
CrossEntropy cross_entropy(Rig& rig, DType dtype, Shape s, int64_t padding, bool write_gradient,
                           double centre = 0, double deviation = 3) {
  const auto logit = [&](int64_t) { return centre + deviation * rig.random_normal(); };
  Tensor logits = rig.tensor(dtype, s.rows, s.width, logit, {.gap = padding});
  logits.cols += padding;
  return {logits, rig.column(rig.integers(s.rows, 0, s.width)), s.width,
          rig.output(DType::f32, s.rows, 1, {.offset = 1}),
          write_gradient ? rig.number(12.5) : Tensor{}};
}

// Three ranks' parts of one softmax. Logits of 0 and 1 tie within and between them.
void split_cross_entropy(Rig& rig, DType dtype, int64_t classes, int64_t padding, bool ties) {
  constexpr int64_t rows = 9, ranks = 3;
  std::vector<int32_t> ids = rig.integers(rows, 0, ranks * classes);
  ids[4] = padding_label;
  const Tensor labels = rig.column(ids);
  const Tensor summaries = rig.output(DType::f32, ranks * rows, SummariseLogits::columns);
  const auto logit = [&](int64_t) {
    return ties ? rig.integers(1, 0, 2)[0] : 3 * rig.random_normal();
  };
  std::vector<Tensor> parts;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    parts.emplace_back(rig.tensor(dtype, rows, classes, logit, {.gap = padding})).cols += padding;
    rig.check(SummariseLogits{parts.back(), labels, rank * classes, classes,
                              summaries.slice_rows(rank * rows, rows)});
  }
  for (int64_t rank = 0; rank < ranks; ++rank) {
    const Tensor grad_scale =
        rank == 0 ? Tensor{} : rig.normal(DType::f32, rank == 1 ? 1 : rows, 1, 4);
    rig.check(SplitCrossEntropy{{parts[rank], labels, classes, rig.output(DType::f32, rows, 1),
                                 grad_scale, rig.output(DType::f32, rows, 1)},
                                rank * classes,
                                summaries});
  }
}

void add_non_finite_logits(Cases& cases, const std::string& name, double bad) {
  add_typed(cases, "CrossEntropy", name, [=](Rig& rig, DType dtype) {
    const CrossEntropy k = cross_entropy(rig, dtype, {6, 40}, 8, true);
    rig.spoil(k.logits, 1, 0, bad, true);
    rig.spoil(k.logits, 3, 39, bad, true);
    rig.check(k);
  });
}

}  // namespace

void add_loss_cases(Cases& cases) {
  add_shaped(cases, "CrossEntropy", [](Rig& rig, DType dtype, Shape s) {
    const Shape few{std::min<int64_t>(s.rows, 9), s.width};
    rig.check(cross_entropy(rig, dtype, few, 0, false));
    rig.check(cross_entropy(rig, dtype, few, 3, true));
    rig.check(cross_entropy(rig, dtype, few, round_up(s.width, 128) - s.width, true));
  });
  add_typed(cases, "PointwiseLoss", "padded_or_not", binary_cross_entropies);
  add_typed(cases, "PointwiseLoss", "several_classes", several_classes);
  add_case(cases, "PairwiseLoss", "ragged", ranked_pairs);
  add_typed(cases, "SplitCrossEntropy", "three_ranks", [](Rig& rig, DType dtype) {
    split_cross_entropy(rig, dtype, 2, 1, true);
    split_cross_entropy(rig, dtype, 1100, 52, false);
  });
  add_typed(cases, "CrossEntropy", "hits", [](Rig& rig, DType dtype) {
    hits(rig, dtype, 5, 0);
    hits(rig, dtype, 1100, 52);
  });
  add_typed(cases, "CrossEntropy", "padding_rows", [](Rig& rig, DType dtype) {
    for (const bool write_gradient : {false, true}) {
      CrossEntropy k = cross_entropy(rig, dtype, {5, 1100}, 52, write_gradient);
      k.hits = rig.output(DType::f32, 5, 1);
      for (const int64_t row : {0, 3, 4}) rig.set(k.labels, row, 0, padding_label);
      rig.set(k.logits, 3, 0, infinity);
      rig.check(k);
    }
  });
  add_typed(cases, "CrossEntropy", "a_weight_for_each_row", [](Rig& rig, DType dtype) {
    CrossEntropy k = cross_entropy(rig, dtype, {7, 1100}, 52, true);
    k.grad_scale = rig.normal(DType::f32, 7, 1, 4);
    rig.check(k);
  });
  add_typed(cases, "CrossEntropy", "far_from_zero", [](Rig& rig, DType dtype) {
    rig.check(cross_entropy(rig, dtype, {4, 100}, 4, true, -200));
    rig.check(cross_entropy(rig, dtype, {4, 100}, 4, true, 200, 60));
  });
  add_typed(cases, "CrossEntropy", "gpt2_vocabulary", [](Rig& rig, DType dtype) {
    rig.check(cross_entropy(rig, dtype, {2, 50257}, 47, true));
  });
  add_case(cases, "CrossEntropy", "many_rows", [](Rig& rig) {
    rig.check_once(cross_entropy(rig, DType::f16, {many_rows, 2}, 0, true));
  });
  add_non_finite_logits(cases, "infinity", infinity);
  add_non_finite_logits(cases, "nan", not_a_number);
}

}  // namespace lockstep::testing
