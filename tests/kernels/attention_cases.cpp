#include "tests/kernels/attention_cases.h"

#include <algorithm>
#include <numeric>

#include "tests/kernels/cases.h"

namespace lockstep::testing {
namespace {

using Bias = AttentionSetup::Bias;

std::vector<int32_t> offsets_of(const std::vector<int32_t>& lengths) {
  std::vector<int32_t> offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return offsets;
}

int64_t longest_of(const std::vector<int32_t>& lengths) {
  return lengths.empty() ? 0 : *std::max_element(lengths.begin(), lengths.end());
}

void check_both_passes(Rig& rig, const kernels::AttentionBackward& k) {
  rig.check(k.forward);
  rig.check(k);
}

std::vector<AttentionSetup> setups() {
  return {
      {.name = "no_sequences"},
      {.name = "only_empty_sequences", .queries = {0, 0}, .causal = true},
      {.name = "no_keys_at_all", .queries = {3}, .keys = {0}},
      {.name = "no_queries_at_all", .queries = {0}, .keys = {3}},
      {.name = "short_causal", .queries = {1, 15, 0, 16, 17, 2}, .heads = 2, .causal = true},
      {.name = "short_full", .queries = {17, 0, 1, 16, 15}, .head_size = 64, .heads = 2},
      {.name = "medium_causal", .queries = {63, 64, 65}, .head_size = 64, .causal = true},
      {.name = "medium_full", .queries = {65, 31, 33, 64}},
      {.name = "long_causal", .queries = {129, 127}, .causal = true},
      {.name = "long_full", .queries = {129}, .head_size = 64},
      {.name = "head_128", .queries = {70, 3}, .head_size = 128, .causal = true},
      {.name = "three_blocks", .queries = {261}, .head_size = 64, .causal = true, .dropout = 0.1f},
      {.name = "head_128_biased",
       .queries = {131},
       .head_size = 128,
       .causal = true,
       .bias = Bias::shared,
       .reach = 3},
      {.name = "head_1", .queries = {5, 34}, .head_size = 1, .heads = 3},
      {.name = "head_7", .queries = {35, 4}, .head_size = 7, .heads = 3, .causal = true},
      {.name = "head_80", .queries = {18}, .head_size = 80, .heads = 2, .causal = true},
      {.name = "head_48", .queries = {70, 9}, .head_size = 48, .heads = 2, .dropout = 0.1f},
      {.name = "head_96_grouped",
       .queries = {131},
       .head_size = 96,
       .heads = 2,
       .key_heads = 1,
       .causal = true},
      {.name = "head_8", .queries = {35, 4}, .head_size = 8, .heads = 3, .causal = true},
      {.name = "head_200",
       .queries = {66, 3},
       .head_size = 200,
       .heads = 2,
       .causal = true,
       .bias = Bias::shared,
       .reach = 4},
      {.name = "head_256", .queries = {19}, .head_size = 256},
      {.name = "head_160_grouped",
       .queries = {135, 3},
       .head_size = 160,
       .heads = 2,
       .key_heads = 1,
       .causal = true,
       .window = 70,
       .dropout = 0.1f},
      {.name = "many_heads", .queries = {2}, .head_size = 40, .heads = 19},
      {.name = "only_padding", .padding = 5},
      {.name = "padded",
       .queries = {70, 3, 0, 0},
       .head_size = 64,
       .heads = 2,
       .key_heads = 1,
       .causal = true,
       .prefix = {5, 0, 0, 0},
       .dropout = 0.1f,
       .padding = 140},
      {.name = "padded_cross",
       .queries = {3, 0},
       .keys = {40, 0},
       .bias = Bias::per_query,
       .reach = 2,
       .padding = 21},
      {.name = "cross", .queries = {5, 66, 4, 0}, .keys = {97, 7, 0, 9}, .head_size = 64},
      {.name = "decoding", .queries = {1, 1, 3}, .keys = {200, 64, 66}, .causal = true},
      {.name = "queries_before_any_key", .queries = {70, 5}, .keys = {3, 0}, .causal = true},
      {.name = "dropout_causal", .queries = {101, 6}, .heads = 2, .causal = true, .dropout = 0.1f},
      {.name = "dropout_cross",
       .queries = {18, 3},
       .keys = {67, 1},
       .head_size = 128,
       .dropout = 0.5f},
      {.name = "grouped_keys",
       .queries = {33, 7},
       .heads = 6,
       .key_heads = 2,
       .causal = true,
       .dropout = 0.2f},
      {.name = "prefix",
       .queries = {100, 20, 9, 8, 12},
       .keys = {100, 20, 9, 30, 4},
       .causal = true,
       .prefix = {70, 0, 50, 25, 2}},
      {.name = "window_causal",
       .queries = {270, 9},
       .head_size = 64,
       .causal = true,
       .window = 70,
       .dropout = 0.1f},
      {.name = "window_both_ways", .queries = {5, 210}, .window = 33},
      {.name = "window_of_one", .queries = {35}, .head_size = 128, .window = 1},
      {.name = "window_in_a_cache",
       .queries = {1, 2, 40, 9},
       .keys = {200, 3, 150, 2},
       .causal = true,
       .window = 17,
       .bias = Bias::shared,
       .reach = 5},
      {.name = "shared_bias", .queries = {100, 4}, .heads = 2, .bias = Bias::shared, .reach = 9},
      {.name = "constant_bias", .queries = {6}, .heads = 2, .bias = Bias::shared, .reach = 0},
      {.name = "bias_per_query",
       .queries = {20, 66},
       .keys = {45, 66},
       .head_size = 64,
       .causal = true,
       .bias = Bias::per_query,
       .reach = 70},
      {.name = "sharp_scores", .queries = {130}, .sharpness = 30},
      {.name = "strided",
       .queries = {20, 35},
       .head_size = 64,
       .heads = 2,
       .causal = true,
       .layout = {.gap = 256}},
      {.name = "misaligned", .queries = {20, 35}, .layout = {.gap = 3, .offset = 1}},
      {.name = "everything",
       .queries = {37, 0, 66},
       .keys = {40, 2, 70},
       .heads = 2,
       .key_heads = 1,
       .causal = true,
       .prefix = {11, 1, 0},
       .bias = Bias::per_query,
       .reach = 5,
       .dropout = 0.3f,
       .layout = {.gap = 8}},
  };
}

void check_non_finite(Rig& rig, DType dtype, double bad) {
  const kernels::AttentionBackward k =
      make_attention(rig, dtype, {.queries = {20, 5, 6}, .causal = true});
  rig.check(k.forward);
  rig.spoil(k.grad_out, 7, 3, bad, true);
  rig.check(k);
  rig.spoil(k.forward.v, 4, 1, bad, true);
  rig.spoil(k.forward.q, 24, 2, not_a_number, true);
  rig.spoil(k.forward.k, 25, 0, not_a_number, true);
  rig.check(k.forward);
}

// The rows that no sequence has are NaN.
void check_cached(Rig& rig, DType dtype, AttentionSetup setup) {
  const std::vector<int32_t> counts = setup.keys;
  for (int32_t& room : setup.keys) room += 5;
  kernels::Attention k = make_attention(rig, dtype, setup).forward;
  k.key_counts = rig.column(counts);
  k.longest_key = longest_of(counts);
  const std::vector<int32_t> offsets = offsets_of(setup.keys);
  for (size_t i = 0; i < counts.size(); ++i) {
    for (int64_t row = offsets[i] + counts[i]; row < offsets[i + 1]; ++row) {
      for (const Tensor& cache : {k.k, k.v}) rig.set(cache, row, 0, not_a_number);
    }
  }
  rig.check(k);
}

}  // namespace

kernels::AttentionBackward make_attention(Rig& rig, DType dtype, const AttentionSetup& s) {
  const std::vector<int32_t>& keys = s.keys.empty() ? s.queries : s.keys;
  const int64_t rows = offsets_of(s.queries).back() + s.padding;
  const int64_t key_rows = offsets_of(keys).back() + s.padding;
  const int64_t width = s.heads * s.head_size, key_width = s.key_heads * s.head_size;
  const int64_t bias_width = s.heads * (2 * s.reach + 1);
  const bool biased = s.bias != Bias::none;
  return {.forward = {.q = rig.normal(dtype, rows, width, 1, s.layout),
                      .k = rig.normal(dtype, key_rows, key_width, 1, s.layout),
                      .v = rig.normal(dtype, key_rows, key_width, 1, s.layout),
                      .query_offsets = rig.column(offsets_of(s.queries)),
                      .key_offsets = rig.column(offsets_of(keys)),
                      .longest_query = longest_of(s.queries),
                      .longest_key = longest_of(keys),
                      .head_size = s.head_size,
                      .scale = s.sharpness / std::sqrt(static_cast<float>(s.head_size)),
                      .causal = s.causal,
                      .prefix = s.prefix.empty() ? Tensor{} : rig.column(s.prefix),
                      .window = s.window,
                      .bias = biased ? rig.normal(DType::f32, s.bias == Bias::shared ? 1 : rows,
                                                  bias_width)
                                     : Tensor{},
                      .mask = rig.mask(s.dropout, rows),
                      .out = rig.output(dtype, rows, width),
                      .log_sum_exp = rig.output(DType::f32, rows, s.heads)},
          .grad_out = rig.normal(dtype, rows, width),
          .grad_q = rig.output(dtype, rows, width, s.layout),
          .grad_k = rig.output(dtype, key_rows, key_width, s.layout),
          .grad_v = rig.output(dtype, key_rows, key_width, s.layout),
          .grad_bias = biased ? rig.output(DType::f32, rows, bias_width) : Tensor{}};
}

void add_attention_cases(Cases& cases) {
  for (const AttentionSetup& setup : setups()) {
    add_typed(cases, "Attention", setup.name, [setup](Rig& rig, DType dtype) {
      check_both_passes(rig, make_attention(rig, dtype, setup));
    });
  }
  add_typed(cases, "Attention", "cached", [](Rig& rig, DType dtype) {
    check_cached(rig, dtype,
                 {.queries = {1, 40, 0, 1, 2, 1},
                  .keys = {131, 40, 0, 1, 17, 0},
                  .head_size = 64,
                  .heads = 4,
                  .key_heads = 2,
                  .causal = true});
  });
  add_typed(cases, "Attention", "cached_and_biased", [](Rig& rig, DType dtype) {
    for (const Bias bias : {Bias::shared, Bias::per_query}) {
      check_cached(rig, dtype,
                   {.queries = {1, 2, 1},
                    .keys = {35, 20, 3},
                    .head_size = 24,
                    .heads = 2,
                    .causal = true,
                    .prefix = {4, 20, 0},
                    .bias = bias,
                    .reach = 6});
    }
  });
  add_typed(cases, "Attention", "infinity",
            [](Rig& rig, DType dtype) { check_non_finite(rig, dtype, infinity); });
  add_typed(cases, "Attention", "nan",
            [](Rig& rig, DType dtype) { check_non_finite(rig, dtype, not_a_number); });
  add_typed(cases, "Attention", "shorter_than_prepared", [](Rig& rig, DType dtype) {
    const auto largest = make_attention(rig, dtype, {.queries = {150, 9, 9}, .causal = true});
    rig.prepare(largest.forward);
    rig.prepare(largest);
    auto k = make_attention(rig, dtype, {.queries = {21, 3}, .causal = true});
    check_both_passes(rig, k);
    k.forward.longest_query = k.forward.longest_key = 150;  // they are only bounds
    check_both_passes(rig, k);
  });
  add_case(cases, "Attention", "many_rows", [](Rig& rig) {
    AttentionSetup setup{.queries = std::vector<int32_t>(many_rows), .head_size = 2};
    setup.queries.front() = setup.queries.back() = 2;
    const kernels::AttentionBackward k = make_attention(rig, DType::f32, setup);
    rig.check_once(k.forward);
    rig.check_once(k);
  });
}

}  // namespace lockstep::testing
