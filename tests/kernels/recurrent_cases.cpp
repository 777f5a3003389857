#include "tests/kernels/cases.h"

namespace lockstep::testing {
namespace {

using namespace kernels;

// Sequences end to end, and then three rows of padding.
struct PaddedRows {
  std::vector<int32_t> offsets{0};
  std::vector<int32_t> positions;

  explicit PaddedRows(const std::vector<int32_t>& lengths) {
    for (const int32_t length : lengths) {
      offsets.push_back(offsets.back() + length);
      for (int32_t i = 0; i < length; ++i) positions.push_back(i);
    }
    positions.resize(positions.size() + 3, -1);
  }
};

void convolutions(Rig& rig, DType dtype, int64_t channels, int64_t taps) {
  const PaddedRows rows({9, 1, 0, 2, 21});
  const int64_t count = std::ssize(rows.positions);
  CausalConvolution k{rig.normal(dtype, count, channels),
                      rig.normal(dtype, channels, taps),
                      rig.column(rows.positions),
                      {},
                      rig.output(dtype, count, channels)};
  rig.check(k);
  for (const bool adds : {false, true}) {
    rig.check(CausalConvolutionBackward{k,
                                        rig.normal(dtype, count, channels),
                                        rig.output(dtype, count, channels),
                                        {rig.gradient(channels, taps, adds), adds}});
  }
  k.positions = rig.column({8, 1});
  k.places = rig.column({30, 3});
  k.out = rig.output(dtype, 2, channels);
  rig.check(k);
}

struct DeltaSizes {
  int64_t key_heads, heads, key_size, value_size;
};

// The heads' memories last from hundreds of tokens to less than one.
DeltaRule delta_inputs(Rig& rig, DType dtype, const PaddedRows& rows, const DeltaSizes& s) {
  const int64_t count = std::ssize(rows.positions), width = s.heads * s.value_size;
  return {.qkv = rig.normal(dtype, count, 2 * s.key_heads * s.key_size + width),
          .gates = rig.normal(dtype, count, 2 * s.heads, 2),
          .log_rates = rig.tensor(dtype, 1, s.heads, [](int64_t head) { return 2.5 * head - 5; }),
          .step_biases = rig.normal(dtype, 1, s.heads),
          .offsets = rig.column(rows.offsets),
          .key_heads = s.key_heads,
          .key_size = s.key_size,
          .out = rig.output(dtype, count, width)};
}

void delta_rules(Rig& rig, DType dtype, const std::vector<int32_t>& lengths, const DeltaSizes& s) {
  DeltaRule k = delta_inputs(rig, dtype, PaddedRows(lengths), s);
  const int64_t rows = k.out.rows;
  k.states = rig.output(DType::f32, rows / DeltaRule::chunk, s.key_size * k.out.cols);
  rig.check(k);
  rig.check(DeltaRuleBackward{
      k, rig.normal(dtype, rows, k.out.cols), rig.output(dtype, rows, k.qkv.cols),
      rig.output(dtype, rows, k.gates.cols), rig.output(DType::f32, rows, s.heads),
      rig.output(DType::f32, rows, s.heads)});
}

void remembered(Rig& rig, DType dtype) {
  PaddedRows rows({1, 35, 1});
  rows.positions[0] = 7;
  DeltaRule k = delta_inputs(rig, dtype, rows, {1, 2, 5, 8});
  k.memories = rig.normal(DType::f32, 4, 80);
  k.slots = rig.column({2, 0, 3});
  k.positions = rig.column(rows.positions);
  rig.check(k);
}

}  // namespace

void add_recurrent_cases(Cases& cases) {
  add_typed(cases, "CausalConvolution", "four_taps",
            [](Rig& rig, DType dtype) { convolutions(rig, dtype, 264, 4); });
  add_case(cases, "CausalConvolution", "other_taps", [](Rig& rig) {
    for (const int taps : {1, 4, CausalConvolution::most_taps})
      convolutions(rig, DType::f32, taps == 4 ? 261 : 8, taps);
  });
  add_typed(cases, "DeltaRule", "grouped", [](Rig& rig, DType dtype) {
    delta_rules(rig, dtype, {5, 0, 70, 1, 33}, {2, 4, 7, 12});
  });
  add_typed(cases, "DeltaRule", "remembered", remembered);
  add_typed(cases, "DeltaRule", "wide", [](Rig& rig, DType dtype) {
    delta_rules(rig, dtype, {64}, {1, 1, 128, 72});
  });
  add_typed(cases, "DeltaRule", "odd_values", [](Rig& rig, DType dtype) {
    delta_rules(rig, dtype, {34}, {1, 1, 4, 5});
  });
  add_case(cases, "DeltaRule", "no_sequences", [](Rig& rig) {
    delta_rules(rig, DType::f32, {}, {1, 1, 4, 4});
  });
}

}  // namespace lockstep::testing
